"""Says in words which clusters of a work failed, which are held back, and why."""

from collections.abc import Mapping, Sequence

import orjson

from registry.delivery.dependencies import describe_dependency
from registry.delivery.indexes import WAITS_FOR, WorkIndexes
from registry.delivery.records import ADD_ONS, NAMED_CLUSTERS, Failure, HoldReason, WorkRecord
from registry.delivery.snapshot import Snapshot
from registry.delivery.stages import stage_name
from registry.schema.base import time_text
from registry.schema.rollouts import ClusterFailure, RollbackStatus, StageStatus

_MAX_NOTE_LENGTH = 500

FAILURES: dict[Failure, str] = {
    "Degraded": "is degraded",
    "NotApplied": "could not apply the work",
    "Unavailable": "stopped being available during its soak",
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
    "Dependency": "an earlier spec stays on {clusters}",
    "Removal": "it returns to {clusters} once it has finished leaving",
    "Protected": "it stays on {clusters}",
    "RemovalTurn": "waiting for a turn to be removed from {clusters}",
    "Limit": "not given to {clusters}, since the namespace has reached its limit of assignments",
}


class Explainer:
    def __init__(self, indexes: WorkIndexes, work: WorkRecord) -> None:
        self._indexes = indexes
        self._clusters = indexes.clusters
        self._work = work

    def failures(self) -> str:
        failures = self._work.failures
        named = [f"{name} {FAILURES[failures[name]]}" for name in self.nameable(sorted(failures))]
        return f"failed: {_listed(named, self._work.failed)}"

    def holds(self) -> str:
        work = self._work
        awaited = ", ".join(self.nameable(work.awaited)) or "its replacements"
        return "; ".join(
            _HOLDS[hold.reason].format(clusters=_listed(self.nameable(hold.clusters), hold.count), awaited=awaited)
            for hold in work.holds
        )

    def prerequisites(self) -> str:
        """What clusters need before they are sent the latest spec."""
        work, counters = self._work, self._indexes.status_counts(self._work.key)
        awaited = {name.removeprefix(WAITS_FOR) for name, _ in counters if name.startswith(WAITS_FOR)}
        named = [
            "their add-ons" if each == ADD_ONS else describe_dependency(self._indexes, work.key, each)
            for each in sorted(awaited.union(work.unmet_dependencies))[:NAMED_CLUSTERS]
        ]
        return f"clusters wait for {'; for '.join(named)}" if named else ""

    def stage(self, stage: StageStatus) -> str:
        if stage.state == "AwaitingApproval":
            return f"stage {stage.name} awaits approval"
        if stage.soak_until:
            return f"stage {stage.name} soaks until {time_text(stage.soak_until)}"
        return f"stage {stage.name} is available on {stage.available} of {stage.clusters} clusters"

    def rollback(self, rollback: RollbackStatus) -> str:
        how = "failed, and was rolled back" if rollback.automatic else "was rolled back"
        return f"generation {rollback.from_generation} {how} to {rollback.to_generation}"

    def nameable(self, names: Sequence[str]) -> list[str]:
        """The first few that everyone who sees the work may see. Its conditions are the same for all of them."""
        limits = [sets for sets in (self._work.placed_in, self._work.rights.cluster_sets) if sets is not None]
        return [
            name
            for name in names[:NAMED_CLUSTERS]
            if all((cluster := self._clusters.get(name)) and cluster.cluster_set in sets for sets in limits)
        ]


def failure_notes(snapshot: Snapshot, failures: Mapping[str, Failure]) -> tuple[ClusterFailure, ...]:
    """The first few failures in their clusters' words. One that has no status any more keeps its earlier note."""
    if not failures:
        return ()
    earlier, rules, notes = {each.cluster: each for each in snapshot.work.failure_notes}, snapshot.content.stages, []
    for name in Explainer(snapshot.indexes, snapshot.work).nameable(sorted(failures)):
        status, cluster = snapshot.status(name), snapshot.indexes.clusters.get(name)
        if name in earlier and not (status and snapshot.live[name].generation == snapshot.work.generation):
            notes.append(earlier[name])
            continue
        said = {each["type"]: each["message"] for each in orjson.loads(status.conditions)} if status else {}
        order = ("Applied", "Degraded") if failures[name] == "NotApplied" else ("Degraded", "Available", "Applied")
        words = next(filter(None, map(said.get, order)), "")[:_MAX_NOTE_LENGTH]
        notes.append(
            ClusterFailure(
                cluster=name,
                stage=stage_name(rules, cluster) if cluster else None,
                reason=failures[name],
                message=f"{name} {FAILURES[failures[name]]}" + (f": {words}" if words else ""),
            )
        )
    return tuple(notes)


def _listed(named: list[str], count: int) -> str:
    if not named:
        return f"{count} of the clusters"
    return ", ".join(named) + (f" and {count - len(named)} more" if count > len(named) else "")
