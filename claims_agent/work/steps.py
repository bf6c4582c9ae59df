"""Divides a work's objects into the steps of one release: hooks before, the sync waves, and hooks after."""

from dataclasses import dataclass, field

from claims_agent.work import ordering
from claims_agent.work.items import Item
from claims_agent.work.release import AFTER, BEFORE, WAVES, WHEN_AVAILABLE, Position, Release
from registry.schema.work_hooks import POST_SYNC, PRE_SYNC, SYNC, Hook
from registry.schema.work_manifests import dig


@dataclass(frozen=True)
class HookRun:
    """One hook in one phase. A hook may run both before and after."""

    item: Item
    hook: Hook
    phase: str


@dataclass
class Step:
    position: Position
    objects: list[Item] = field(default_factory=list)
    runs: list[HookRun] = field(default_factory=list)
    """They follow the objects, one at a time."""

    @property
    def items(self) -> list[Item]:
        return [*self.objects, *(run.item for run in self.runs)]


def steps_of(items: list[Item], release: Release) -> list[Step]:
    """In order. A work with no hooks or waves has one."""
    steps: dict[Position, Step] = {}

    def at(position: Position) -> Step:
        return steps.setdefault(position, Step(position))

    for item in items:
        if (hook := item.hook) is None:
            at((WAVES, item.wave)).objects.append(item)
            continue
        for phase, position in _positions(hook, release).items():
            if phase in hook.phases:
                at(position).runs.append(HookRun(item, hook, phase))
    for step in steps.values():
        step.runs.sort(key=lambda run: ordering.hook_rank(run.item.entry, run.hook))
    return [steps[position] for position in sorted(steps)]


def _positions(hook: Hook, release: Release) -> dict[str, Position]:
    positions = {f"post-{release.after}": (AFTER, 0)} if release.after else {}
    if release.before:
        positions |= {f"pre-{release.before}": (BEFORE, 0), PRE_SYNC: (BEFORE, 0)}
        positions |= {SYNC: (WAVES, hook.weight), POST_SYNC: (WHEN_AVAILABLE, 0)}
    return positions


def awaited_by(step: Step, earlier: list[Item]) -> str | None:
    """What this step must wait for, of the objects of the steps before it."""
    for item in earlier:
        name = f"{item.entry.kind} {item.entry.name}"
        if item.problem:
            return f"{name} to be applied"
        # Helm runs its hooks once the objects are applied. Some charts need them in order to become available.
        if step.position[0] != AFTER and not _is_settled(item):
            return f"{name} of wave {item.wave} to {'finish' if item.is_job else 'be available'}"
    return None


def _is_settled(item: Item) -> bool:
    if not (item.status and item.status.available.holds):
        return False
    runs_on = item.is_job and not item.is_complete and not dig(item.live, "spec", "suspend")
    return not runs_on or item.wanted.ready_when is not None
