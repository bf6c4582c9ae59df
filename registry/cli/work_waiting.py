"""Waits for a work's rollout, and says how each stage is getting on."""

import time
from contextlib import suppress
from enum import StrEnum

from registry.cli.terminal import note, progress
from registry.cli.waiting import poll
from registry.cli.work_output import causes, condition, stage_detail
from registry.client import works
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.errors import Conflict
from registry.schema.work_hooks import HOOK_FAILED
from registry.schema.works import ClusterWorkStatus, Rollout, Work

DEFAULT_WAIT_SECONDS = 600

_SECONDS_BETWEEN_COUNTS = 2
_SAMPLE = 20
"""How many failed clusters are searched for a failed hook at each poll."""


class Goal(StrEnum):
    APPLIED = "Applied"
    AVAILABLE = "Available"
    APPROVAL = "Approval"
    """Available, or as far as it goes without a person."""


class _StageLog:
    """A line on stderr for each change of a stage, which reads as well in a CI log as at a terminal."""

    def __init__(self) -> None:
        self._shown: dict[tuple[int, str], tuple[str, int]] = {}
        self._shown_at = 0.0
        self._paused_by: str | None = None

    def update(self, work: Work) -> None:
        rollout = work.status.rollout
        if rollout.paused_by and rollout.paused_by != self._paused_by and rollout.outcome != "Complete":
            note(f"paused by {rollout.paused_by}; `works resume` lets it go on")
        self._paused_by = rollout.paused_by
        if rollout.stage is None and not self._shown:
            return
        for stage in rollout.stages:
            state, available = self._shown.get((work.generation, stage.name), ("Pending", stage.available))
            counted = available != stage.available and time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_COUNTS
            if state != stage.state or counted:
                self._shown[work.generation, stage.name] = stage.state, stage.available
                self._shown_at = time.monotonic()
                line = f"stage {stage.name}: {stage.state}, available on {stage.available} of {stage.clusters} clusters"
                note("; ".join(filter(None, (line, stage_detail(work, stage)))))


def wait_for(
    client: Client, namespace: str, name: str, goal: Goal, seconds: int | None, generation: int | None = None
) -> Work:
    """`generation` is the one that the caller wrote, if it did: any later rollback then ends the wait."""
    call, log = works.get_work(namespace, name, clusters=False), _StageLog()
    wanted = Goal.APPLIED if goal is Goal.APPLIED else Goal.AVAILABLE
    with progress(f"Clusters where {name} is {wanted.lower()}") as advance:
        shown = 0
        for work in poll(lambda: client.send(call), seconds):
            reached, progressing = (condition(work.status.conditions, each) for each in (wanted, "Progressing"))
            if work.deleted_at:
                raise Conflict(f"work {namespace}/{name} is being deleted")
            if generation and work.generation < generation:
                continue  # This replica has yet to see the write.
            _refuse_rollback(work, generation)
            generation = generation or work.generation
            log.update(work)
            # Available everywhere is not the end, since the last stage may still fail in its soak.
            on_trial = wanted is Goal.AVAILABLE and work.status.rollout.stage and not awaits_approval(work)
            if reached.status == "True" and not on_trial:
                return work
            if goal is Goal.APPROVAL and awaits_approval(work):
                return work
            if progressing.reason == "RolloutHalted":
                raise failure(client, work, f"the rollout halted: {progressing.message}")
            if _has_failed_hook(client, work):
                raise failure(client, work, "a hook failed, and runs again only after a change of spec")
            done = getattr(work.status.summary, wanted.lower())
            advance(done - shown)
            shown = done
    messages = "; ".join(dict.fromkeys(filter(None, (reached.message, progressing.message))))
    raise failure(client, work, f"work {namespace}/{name} is not {wanted.lower()} after {seconds} s: {messages}")


def awaits_approval(work: Work) -> bool:
    return any(stage.state == "AwaitingApproval" for stage in work.status.rollout.stages)


def _has_failed_hook(client: Client, work: Work) -> bool:
    """Only for a rollout that cannot halt. Any other decides for itself what a failure means."""
    if not work.status.summary.degraded:
        return False
    rollout = Rollout.model_validate(work.spec.get("rollout", {}))
    if rollout.stages or rollout.max_clusters or rollout.on_failure == "Rollback":
        return False
    with suppress(RegistryError):  # The wait outlasts an outage.
        failed = client.send(works.list_work_clusters(work.namespace, work.name, only="Failed").where(limit=_SAMPLE))
        manifests = (each for cluster in failed.items for each in cluster.manifest_conditions)
        return any(condition(each.conditions, "Applied").reason == HOOK_FAILED for each in manifests)
    return False


def _refuse_rollback(work: Work, generation: int | None) -> None:
    """What becomes available after a rollback is not what was being waited for."""
    rollback = work.status.rollout.rollback
    if rollback is None or not (work.generation != generation if generation else rollback.automatic):
        return
    how = "failed, and was rolled back" if rollback.automatic else "was rolled back"
    reasons = "".join(f"{each.message}; " for each in rollback.failures)
    raise Conflict(
        f"generation {rollback.from_generation} {how} to {rollback.to_generation}; "
        f"{reasons}see `cluster-registry works history {work.name} -n {work.namespace}`"
    )


def failure(client: Client, work: Work, what: str) -> Conflict:
    """With what the clusters say, if the registry can still be asked."""
    clusters: list[ClusterWorkStatus] = []
    with suppress(RegistryError):
        clusters = client.get_work(work.namespace, work.name).status.clusters
    return Conflict(f"{what}; {causes(clusters)}see `cluster-registry works describe {work.name} -n {work.namespace}`")
