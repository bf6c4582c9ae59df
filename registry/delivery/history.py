"""A work's generations: how a new one starts, which earlier ones are remembered, and how one is brought back.

A rollback is a new generation with an earlier one's spec, so generations only grow and agents need no special case.
It keeps the work's present permissions. Those never narrow, so whoever may change a work may have any of its specs.
"""

import math

import orjson

from registry.delivery.dependencies import makes_cycle
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import CONTENT, WORK, ContentRecord, PastGeneration, WorkRecord, content_key
from registry.delivery.rollout import next_step
from registry.delivery.sealing import spec_digest, unseal_text, work_context
from registry.delivery.snapshot import Snapshot
from registry.delivery.stages import initial_stages
from registry.delivery.summary import summarized
from registry.fleet.transaction import Transaction
from registry.schema.rollouts import MAX_HISTORY, RollbackStatus, RolloutOutcome
from registry.schema.works import Rollout

REGISTRY = "registry"
"""The author of an automatic rollback."""

_KEPT_ACROSS_GENERATIONS = ("placed_in", "handover_since", "unordered_since", "finished_jobs", "conditions")


def start_generation(
    tx: Transaction, indexes: WorkIndexes, old: WorkRecord | None, work: WorkRecord, content: ContentRecord, detail: str
) -> None:
    """Stage `work`, which has only what its spec and writer give it, as the successor of `old`."""
    passed: dict[str, int] = {}
    written_at = tx.now
    if old:
        old = _concluded(indexes, old, tx.now)
        outcome: RolloutOutcome = "RolledBack" if work.rollback else old.outcome
        last = _as_past(indexes, old, old.generation, "Superseded" if outcome == "RollingOut" else outcome)
        work = work.replace(
            **{field: getattr(old, field) for field in _KEPT_ACROSS_GENERATIONS},
            history=_trimmed((last, *earlier_generations(indexes, old))),
            stable=work.stable or old.stable,
            paused_by=None if work.rollback else old.paused_by,
        )
        if outcome == "RollingOut" and old.stable != old.generation:
            passed = {stage.name: stage.generation for stage in old.stages if stage.generation}
        # Later than the previous spec's, whatever the clock says: agents prune nothing for a spec that looks older.
        written_at = max(written_at, math.nextafter(last.written_at, math.inf))
    work = work.replace(stages=initial_stages(content.stages, work, passed))
    tx.put(WORK, work.key, summarized(indexes, work, tx.now))
    tx.audit(content.author, "rollback" if work.rollback else "put", detail)
    tx.put(CONTENT, content_key(work.key, work.generation), content.replace(written_at=written_at))


def generations(indexes: WorkIndexes, work: WorkRecord) -> tuple[PastGeneration, ...]:
    """Newest first, from the present one."""
    return _as_past(indexes, work, work.generation, work.outcome), *earlier_generations(indexes, work)


def earlier_generations(indexes: WorkIndexes, work: WorkRecord) -> tuple[PastGeneration, ...]:
    if work.history or work.stable is None or work.stable == work.generation:
        return work.history
    return (_as_past(indexes, work, work.stable, "Complete"),)  # 0.1.0 kept no history, but it did keep this one.


def roll_back(tx: Transaction, indexes: WorkIndexes, old: WorkRecord, target: PastGeneration, author: str) -> None:
    """Stage a new generation with the target's spec, which must still be stored."""
    content = indexes.contents[content_key(old.key, target.generation)]
    spec = orjson.loads(unseal_text(indexes.sealer, content.sealed, work_context(old.key)))
    work = WorkRecord(
        namespace=old.namespace,
        name=old.name,
        placement=spec["placement"],
        rollout=Rollout.model_validate(spec.get("rollout", {})).limits,
        rights=old.rights,
        created_at=old.created_at,
        generation=tx.revision + 1,
        digest=spec_digest(indexes.sealer, spec),
        stable=target.generation if target.complete else None,
        rollback=RollbackStatus(
            from_generation=old.generation,
            to_generation=target.generation,
            automatic=author == REGISTRY,
            failures=list(old.failure_notes),
        ),
    )
    content = content.replace(
        author=author,
        privileged=old.rights.privileged,
        restores=target.generation,
        origin=content.origin or target.generation,
    )
    start_generation(tx, indexes, old, work, content, f"from generation {old.generation} to {target.generation}")


def roll_back_if_failed(tx: Transaction, indexes: WorkIndexes, work: WorkRecord) -> bool:
    """Carry out `onFailure: Rollback`. A rollback that fails is not rolled back in turn, which could go on for ever."""
    if not work.is_halted or work.rollback or work.paused_by:
        return False
    present = indexes.contents[content_key(work.key, work.generation)]
    target = next((each for each in earlier_generations(indexes, work) if each.outcome == "Complete"), None)
    content = indexes.contents.get(content_key(work.key, target.generation)) if target else None
    # What a team wrote is applied with an admin's permissions only if an admin asks for it.
    if not (present.rolls_back and target and content and content.privileged == present.privileged):
        return False
    if makes_cycle(indexes, work.key, content):
        return False
    roll_back(tx, indexes, work, target, REGISTRY)
    return True


def _concluded(indexes: WorkIndexes, work: WorkRecord, now: float) -> WorkRecord:
    """The controller may have yet to see the status that ended the rollout."""
    if work.stable != work.generation and (step := next_step(Snapshot(indexes, work, now))).gated and step.ended:
        work = work.replace(stable=work.generation, complete=True)
    return summarized(indexes, work, now)


def _as_past(indexes: WorkIndexes, work: WorkRecord, generation: int, outcome: RolloutOutcome) -> PastGeneration:
    content = indexes.contents[content_key(work.key, generation)]
    return PastGeneration(
        generation=generation,
        author=content.author,
        written_at=content.written_at,
        outcome=outcome,
        complete=work.rolled_out or outcome == "Complete",
        restores=content.restores,
    )


def _trimmed(history: tuple[PastGeneration, ...]) -> tuple[PastGeneration, ...]:
    """However many attempts fail, the last good generation stays."""
    recent = history[:MAX_HISTORY]
    good = next((each for each in history if each.outcome == "Complete"), None)
    return recent if good is None or good in recent else (*recent, good)
