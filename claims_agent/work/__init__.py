"""The feature `work`: apply what the registry orders, keep it so, and say how it fares. docs/delivery.md has more."""

from claims_agent.feature_context import FeatureContext
from claims_agent.work.client import WorkClient
from claims_agent.work.controller import WorkController
from claims_agent.work.jobs.controller import JobPoolController


def run(context: FeatureContext) -> None:
    client = WorkClient(context)
    works = WorkController(context, client.queue_status)
    context.workers.repeat("work desired state", lambda: works.update(client.fetch()))
    context.workers.repeat("work status", client.flush)
    context.workers.repeat("works", works.step)

    pools = JobPoolController(context)
    pools.cache.informer.start(context.workers)
    context.workers.repeat("job pool changes", pools.poll)
    context.workers.repeat("job pools", pools.step)
    context.workers.wait()
