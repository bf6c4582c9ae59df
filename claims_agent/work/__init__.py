"""The feature `work`: apply what the registry orders, keep it so, and say how it fares. docs/delivery.md has more."""

from claims_agent.features import FeatureContext
from claims_agent.work import jobs
from claims_agent.work.client import WorkClient
from claims_agent.work.controller import WorkController


def run(context: FeatureContext) -> None:
    courier = WorkClient(context)
    steward = WorkController(context, courier.send)
    context.workers.repeat("work orders", lambda: steward.take(courier.fetch()))
    context.workers.repeat("work outcomes", courier.flush)
    context.workers.repeat("works", steward.step)
    context.workers.start("job pools", lambda: jobs.run(context))
    context.workers.wait()
