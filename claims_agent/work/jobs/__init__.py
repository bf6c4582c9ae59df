"""Job pools, as part of the feature `work`. registry/schema/job_protocol.py says why no job starts twice."""

from claims_agent.features import FeatureContext
from claims_agent.work.jobs.controller import JobPoolController


def run(context: FeatureContext) -> None:
    """Starts its workers and returns."""
    foreman = JobPoolController(context)
    foreman.stock.mirror.start(context.workers)
    context.workers.repeat("job news", foreman.listen)
    context.workers.repeat("jobs", foreman.step)
