"""Checks a sync's additions together against each namespace's limits.

Each write checks them too, but a rehearsal forgets its earlier turns, so the real writes could meet one midway.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from registry.delivery.job_pools.records import POOL
from registry.delivery.records import CONTENT, WORK, WorkRecord, work_of
from registry.fleet.view import Change
from registry.scheduling.records import PLACEMENT
from registry.sync.planning import Features


@dataclass
class _Written:
    """By key, since a record may change several times, and a step may be taken in several turns."""

    placements: dict[str, str | None] = field(default_factory=dict)
    """Each with its expression."""
    works: dict[str, WorkRecord] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    new_pools: set[str] = field(default_factory=set)


class Totals:
    def __init__(self) -> None:
        self._by_namespace: defaultdict[str, _Written] = defaultdict(_Written)

    def add(self, changes: Iterable[Change[Any]]) -> None:
        for change in changes:
            if change.new is None or change.kind not in (PLACEMENT, WORK, CONTENT, POOL):
                continue
            written = self._by_namespace[change.key.partition("/")[0]]
            if change.kind is PLACEMENT:
                written.placements[change.key] = change.new.spec.root.get("expression")
            elif change.kind is WORK:
                written.works[change.key] = change.new
            elif change.kind is CONTENT:
                written.sizes[work_of(change.key)] = change.new.size
            elif change.old is None:
                written.new_pools.add(change.key)

    def check(self, features: Features) -> None:
        for namespace, written in self._by_namespace.items():
            features.placements.check_totals(namespace, written.placements)
            features.works.check_totals(namespace, written.works.values(), written.sizes)
            if written.new_pools:
                features.pools.check_totals(namespace, len(written.new_pools))
