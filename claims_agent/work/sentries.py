"""One watch for each kind that works have made, to tell which works' objects were changed or deleted."""

import threading
from collections.abc import Callable, Iterable

from claims_agent.features import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.kube.mirror import Mirror
from claims_agent.work.marks import MANAGED_LABEL, owner_of

_Sighting = tuple[str, str]
"""An object's work and its resourceVersion."""


class Sentries:
    def __init__(self, context: FeatureContext, on_change: Callable[[], object]) -> None:
        self._context = context
        self._on_change = on_change
        self._mirrors: dict[Resource, tuple[Mirror[_Sighting], threading.Event]] = {}
        self._seen: dict[Resource, dict[str, _Sighting]] = {}
        self._expected: dict[Resource, set[str]] = {}

    def post(self, work: str, resources: Iterable[Resource]) -> None:
        """Watch these kinds, of which this work has objects."""
        for resource in resources:
            if resource not in self._mirrors:
                self._start(resource)
            if resource not in self._seen:
                self._expected.setdefault(resource, set()).add(work)

    def stirred(self) -> set[str]:
        """The works with an object that has changed since the last call."""
        works: set[str] = set()
        for resource, (mirror, changed) in self._mirrors.items():
            if changed.is_set():
                changed.clear()
                before, now = self._seen.get(resource, {}), mirror.snapshot()
                self._seen[resource] = now
                works.update(work for _, (work, _) in before.items() ^ now.items())
                # An object that was deleted before the first list shows in no difference.
                works.update(self._expected.pop(resource, ()))
        return works

    def _start(self, resource: Resource) -> None:
        changed = threading.Event()

        def notice() -> None:
            changed.set()
            self._on_change()

        mirror = Mirror(self._context.kube, resource, _sight, notice, label_selector=MANAGED_LABEL, optional=True)
        self._mirrors[resource] = mirror, changed
        mirror.start(self._context.workers)


def _sight(found: Object) -> _Sighting | None:
    work = owner_of(found)
    return (work, found["metadata"]["resourceVersion"]) if work else None
