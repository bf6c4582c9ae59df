"""The events of a work and its rollouts. They name few clusters, so their number does not grow with the fleet."""

from collections.abc import Iterable, Iterator, Sequence

from registry.delivery.authorization import ClusterSets
from registry.delivery.records import WorkRecord
from registry.schema.rollouts import ClusterFailure, StageStatus
from registry.store.events import EventNote

_Said = tuple[str, str] | tuple[str, str, str]
"""A reason, a message, and the cluster if it is about one."""


def work_events(old: WorkRecord | None, new: WorkRecord | None) -> Iterator[EventNote]:
    if work := new or old:
        for reason, message, *about in _changes(old, new):
            cluster = about[0] if about else ""
            yield EventNote("Work", work.namespace, work.name, reason, message, cluster, cluster_sets=_sets_of(work))


def _sets_of(work: WorkRecord) -> ClusterSets:
    """Where it may run."""
    if work.placed_in is None:
        return work.rights.cluster_sets
    return tuple(filter(work.rights.include_set, work.placed_in))


def _changes(old: WorkRecord | None, new: WorkRecord | None) -> Iterator[_Said]:
    if new is None:
        yield "Deleted", "it was deleted"
        return
    if new.deleted_at:
        if not (old and old.deleted_at):
            yield "Deleting", "it was deleted, and waits for its clusters to confirm"
        return
    same = old if old and old.generation == new.generation else None
    if same is None:
        yield from _start(old, new)
    elif same.paused_by != new.paused_by:
        verb = f"paused by {new.paused_by}" if new.paused_by else "resumed"
        yield "RolloutPaused" if new.paused_by else "RolloutResumed", f"the rollout of {_generation(new)} was {verb}"
    earlier = {stage.name: stage for stage in same.stages} if same else {}
    for stage in new.stages:
        yield from _stage_changes(earlier.get(stage.name) or StageStatus(name=stage.name), stage, _generation(new))
    yield from _outcome(same, new)
    yield from _health(old, new)


def _generation(work: WorkRecord) -> str:
    return f"generation {work.generation}"


def _start(old: WorkRecord | None, new: WorkRecord) -> Iterator[_Said]:
    if (rollback := new.rollback) is None:
        moved = f", in place of {old.placement}" if old and old.placement != new.placement else ""
        yield "RolloutStarted", f"{_generation(new)} was put, for placement {new.placement}{moved}"
        return
    given_up = f"generation {rollback.from_generation}"
    if rollback.automatic and not (old and old.is_halted):  # It halted in this same write.
        yield from _halt(given_up, rollback.failures)
    how = "automatically" if rollback.automatic else "on request"
    message = f"{given_up} was rolled back {how} to the spec of generation {rollback.to_generation}"
    yield "RolledBack", f"{message}, as {_generation(new)}{_failures(rollback.failures)}"


def _stage_changes(old: StageStatus, new: StageStatus, generation: str) -> Iterator[_Said]:
    stage = f"stage {new.name} of {generation}"
    if new.approved_by is not None and old.approved_by is None:
        yield "Promoted", f"{stage} was promoted by {new.approved_by}"
    if new.updated and not old.updated:
        yield "StageStarted", f"{stage} began; clusters in it: {new.clusters}"
    if new.state != old.state and new.state == "AwaitingApproval":
        yield "AwaitingApproval", f"{stage} waits to be promoted"
    elif new.state != old.state and new.state == "Soaking":
        yield "Soaking", f"{stage} is available, and must stay so for {new.soak_seconds} s"


def _outcome(old: WorkRecord | None, new: WorkRecord) -> Iterator[_Said]:
    was_halted = bool(old and old.is_halted)
    if new.is_halted and not was_halted:
        yield from _halt(_generation(new), new.failure_notes)
    elif was_halted and not new.is_halted:
        yield "RolloutResumed", f"the rollout of {_generation(new)} goes on, as its failed clusters recovered"
    # 0.1.0 did not store `complete`, so the first write of an idle work after an upgrade sets it.
    if new.complete and not (old and old.rolled_out):
        # During a move, the clusters that it is leaving still count as available.
        clusters = f"{new.summary.available} of {max(new.summary.clusters, new.summary.updated)} clusters"
        yield "RolloutFinished", f"{_generation(new)} is available on {clusters}"


def _halt(generation: str, failures: Sequence[ClusterFailure]) -> Iterator[_Said]:
    for failure in failures:
        yield "RolloutHalted", f"{generation} halted{_failures([failure])}", failure.cluster
    if not failures:
        yield "RolloutHalted", f"{generation} halted"


def _failures(failures: Iterable[ClusterFailure]) -> str:
    listed = "; ".join(f"{each.cluster}: {each.message or each.reason}" for each in failures)
    return listed and f"; it failed on {listed}"


def _health(old: WorkRecord | None, new: WorkRecord) -> Iterator[_Said]:
    was_degraded = bool(old and old.summary.degraded)
    if new.summary.degraded and not was_degraded:
        yield "Degraded", f"{_generation(new)} is degraded on {new.summary.degraded} of {new.summary.clusters} clusters"
    elif old and was_degraded and not new.summary.degraded and old.generation == new.generation:
        yield "Recovered", f"{_generation(new)} is no longer degraded on any cluster"
