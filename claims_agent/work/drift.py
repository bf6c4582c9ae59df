"""Detects drift, with one informer for each kind of which any work has objects.

The informers cache only each object's work and resourceVersion. One stops when no work has its kind any more.
"""

from collections.abc import Callable

from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.kube.informer import Informer
from claims_agent.work.ownership import MANAGED_LABEL, owner_of
from claims_agent.workers import StopSignal, Workers

_OwnedVersion = tuple[str, str]
"""An object's work and its resourceVersion."""


class _KindWatcher:
    def __init__(self, context: FeatureContext, resource: Resource, on_change: Callable[[], object]) -> None:
        self.works: set[str] = set()
        self.stop = StopSignal(context.stop)
        self._on_change = on_change
        self._changed = False
        self._seen: dict[str, _OwnedVersion] | None = None
        self._informer = Informer(
            context.kube, resource, _owned_version, self._on_event, label_selector=MANAGED_LABEL, optional=True
        )
        self._informer.start(Workers(self.stop))

    def changed(self) -> set[str]:
        if not self._changed:
            return set()
        self._changed = False
        before, self._seen = self._seen, self._informer.snapshot()
        if before is None:
            return self.works  # A deletion before the first list leaves no trace, so report every work.
        return {work for _, (work, _) in before.items() ^ self._seen.items()}

    def _on_event(self) -> None:
        self._changed = True
        self._on_change()


class DriftWatcher:
    def __init__(self, context: FeatureContext, on_change: Callable[[], object]) -> None:
        self._context = context
        self._on_change = on_change
        self._watchers: dict[Resource, _KindWatcher] = {}

    def track(self, work: str, resources: set[Resource]) -> None:
        """Set the kinds that this work has objects of, and start or stop informers to match."""
        for resource in resources - self._watchers.keys():
            self._watchers[resource] = _KindWatcher(self._context, resource, self._on_change)
        for resource, watcher in list(self._watchers.items()):
            (watcher.works.add if resource in resources else watcher.works.discard)(work)
            if not watcher.works:
                self._watchers.pop(resource).stop.set()

    def changed(self) -> set[str]:
        """The works with an object that has changed since the last call."""
        return {work for watcher in self._watchers.values() for work in watcher.changed()}


def _owned_version(live: Object) -> _OwnedVersion | None:
    work = owner_of(live)
    return (work, live["metadata"]["resourceVersion"]) if work else None
