"""Says in words which clusters of a work failed, which are held back, and why."""

from collections.abc import Sequence

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import NAMED_CLUSTERS, Failure, HoldReason, WorkRecord

FAILURES: dict[Failure, str] = {
    "Degraded": "is degraded",
    "NotApplied": "could not apply it",
    "TimedOut": "was not available in time",
    "NotReady": "became NotReady",
    "Unreachable": "became unreachable",
}
_HOLDS: dict[HoldReason, str] = {
    "Turn": "held back: {clusters}",
    "Namesake": "a deleted work of this name has yet to leave {clusters}",
    "Replacement": "it stays on {clusters} until the whole share is available on {awaited}",
    "LastCopy": "it stays on {clusters}, since it runs on no chosen cluster",
    "Dependents": "it stays on {clusters} until the works that need it have left",
    "RemovalTurn": "waiting for a turn to be removed from {clusters}",
    "Limit": "not given to {clusters}, since the namespace has reached its limit of assignments",
}


class Explainer:
    def __init__(self, indexes: WorkIndexes, work: WorkRecord) -> None:
        self._clusters = indexes.clusters
        self._work = work

    def failures(self) -> str:
        failures = self._work.failures
        named = [f"{name} {FAILURES[failures[name]]}" for name in self._nameable(sorted(failures))]
        return f"failed: {_listed(named, self._work.failed)}"

    def holds(self) -> str:
        work = self._work
        awaited = ", ".join(self._nameable(work.awaited)) or "its replacements"
        return "; ".join(
            _HOLDS[hold.reason].format(clusters=_listed(self._nameable(hold.clusters), hold.count), awaited=awaited)
            for hold in work.holds
        )

    def _nameable(self, names: Sequence[str]) -> list[str]:
        """The first few that everyone who sees the work may see. Its conditions are the same for all of them."""
        limits = [sets for sets in (self._work.placed_in, self._work.rights.cluster_sets) if sets is not None]
        return [
            name
            for name in names[:NAMED_CLUSTERS]
            if all((cluster := self._clusters.get(name)) and cluster.cluster_set in sets for sets in limits)
        ]


def _listed(named: list[str], count: int) -> str:
    if not named:
        return f"{count} of the clusters"
    return ", ".join(named) + (f" and {count - len(named)} more" if count > len(named) else "")
