"""One watch for each kind of which works have objects, to tell which works' objects were changed or deleted."""

from collections.abc import Callable

from claims_agent.features import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.kube.informer import Informer
from claims_agent.work.ownership import MANAGED_LABEL, owner_of
from claims_agent.workers import StopSignal, Workers

_Sighting = tuple[str, str]
"""An object's work and its resourceVersion."""


class _Sentry:
    def __init__(self, context: FeatureContext, resource: Resource, on_change: Callable[[], object]) -> None:
        self.works: set[str] = set()
        self.stop = StopSignal(context.stop)
        self._on_change = on_change
        self._changed = False
        self._seen: dict[str, _Sighting] | None = None
        self._mirror = Informer(
            context.kube, resource, _sight, self._notice, label_selector=MANAGED_LABEL, optional=True
        )
        self._mirror.start(Workers(self.stop))

    def stirred(self) -> set[str]:
        if not self._changed:
            return set()
        self._changed = False
        before, self._seen = self._seen, self._mirror.snapshot()
        if before is None:
            return self.works  # An object that was deleted before the first list shows in no difference.
        return {work for _, (work, _) in before.items() ^ self._seen.items()}

    def _notice(self) -> None:
        self._changed = True
        self._on_change()


class DriftWatcher:
    def __init__(self, context: FeatureContext, on_change: Callable[[], object]) -> None:
        self._context = context
        self._on_change = on_change
        self._sentries: dict[Resource, _Sentry] = {}

    def post(self, work: str, resources: set[Resource]) -> None:
        """This work now has objects of these kinds, and of no others."""
        for resource in resources - self._sentries.keys():
            self._sentries[resource] = _Sentry(self._context, resource, self._on_change)
        for resource, sentry in list(self._sentries.items()):
            (sentry.works.add if resource in resources else sentry.works.discard)(work)
            if not sentry.works:
                self._sentries.pop(resource).stop.set()

    def stirred(self) -> set[str]:
        """The works with an object that has changed since the last call."""
        return {work for sentry in self._sentries.values() for work in sentry.stirred()}


def _sight(found: Object) -> _Sighting | None:
    work = owner_of(found)
    return (work, found["metadata"]["resourceVersion"]) if work else None
