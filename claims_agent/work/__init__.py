"""The feature `work`: applies the works and job pools that the registry assigns to this cluster, and reports status.

    registry -> WorkClient -> WorkController -> WorkReconciler -> Applier -> cluster -> DriftWatcher -> WorkController

On the wire, a work's desired state is an `Order`, its status an `Outcome`, and a condition a `Finding`. Job pools have
their own controller in `jobs/`. docs/applying.md and docs/hooks.md describe the behaviour.
"""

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
    pools.pods.informer.start(context.workers)
    context.workers.repeat("job pool changes", pools.poll)
    context.workers.repeat("job pools", pools.step)
    context.workers.wait()
