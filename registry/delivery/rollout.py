"""Which generation of the spec each cluster may have.

Like a Deployment's rolling update, but over clusters, and a stage at a time. A work without stages has just one. In a
stage at most `maxClusters` update at once, and each takes a slot until it reports Available or fails. The next stage
starts when they are done and have soaked, and once it is promoted if it asks for that. More than `maxFailures` failures
halt the rollout. A cluster that waits keeps its generation, and a new one gets the last that passed its stage, so a
move never waits for a rollout. Unreachable clusters are skipped, and catch up when they return.

A failure counts until that cluster recovers with the same generation. It still counts if the cluster loses the work, or
else a spec that takes its cluster down would follow the failover to every other.

A rollback to a generation that was rolled out in full takes turns only on the clusters where the newer one runs well.
"""

import math
from dataclasses import dataclass, field

from registry.delivery.records import AssignmentRecord, Failure, assignment_key
from registry.delivery.shares import is_draining
from registry.delivery.snapshot import Snapshot
from registry.delivery.stages import REST, initial_stages, stage_of
from registry.scheduling.difference import LARGE
from registry.schema.base import timestamp
from registry.schema.rollouts import StageState, StageStatus

_SECONDS_TO_RECONNECT = 60
"""No cluster can report while the registry is down. So for this long afterwards no soak ends, and no time limit causes
a rollback."""


@dataclass
class RolloutStep:
    generations: dict[str, int] = field(default_factory=dict)
    """For each chosen cluster that may have one now."""
    failures: dict[str, Failure] = field(default_factory=dict)
    without_turn: list[str] = field(default_factory=list)
    behind_namesake: list[str] = field(default_factory=list)
    """Clusters that have yet to remove a deleted work of the same name."""
    over_limit: list[str] = field(default_factory=list)
    """Clusters for which the namespace has no assignment left."""
    gated: bool = False
    """Whether a rollout is under way that depends on what the clusters report."""
    ended: bool = True
    unserved: tuple[str, ...] = ()
    stage: int = 0
    stages: tuple[StageStatus, ...] = ()


@dataclass
class _Tally:
    """The chosen clusters of one stage. From `monitored` on, it counts only those that have an agent."""

    clusters: int = 0
    updated: int = 0
    monitored: int = 0
    waiting: int = 0
    """Reachable, and yet to be given the generation."""
    busy: int = 0
    tried: int = 0
    """They have reported on the generation, if only under an earlier assignment."""
    succeeded: int = 0
    available: int = 0
    failed: int = 0
    lacking: list[str] = field(default_factory=list)
    """Those that lack a value, and so keep what they have."""


def next_step(snapshot: Snapshot) -> RolloutStep:
    work, content = snapshot.work, snapshot.content
    step = RolloutStep(stage=work.stage, stages=work.stages)
    eligible = _eligible(snapshot, step)
    paced = work.rollout.max_clusters or content.stages or content.rolls_back or work.paused_by
    step.gated = bool(paced) and work.stable != work.generation
    if step.gated:
        _Rollout(snapshot, step, eligible).advance()
    else:
        step.generations = dict.fromkeys(eligible, work.generation)
    return step


def _eligible(snapshot: Snapshot, step: RolloutStep) -> list[str]:
    """The chosen clusters that can be given an assignment at all."""
    eligible, privileged = [], snapshot.work.rights.privileged
    # A move may borrow the assignments that it is about to give back, or it could never begin.
    left = snapshot.indexes.assignments_left(snapshot.work.namespace, privileged)
    left += len(snapshot.shrinking - snapshot.shares.keys())
    for name in snapshot.shares:
        present = snapshot.present.get(name)
        left -= present is None
        # A removal that was never sent is called off, since what holds it back may need this very work.
        if present and present.final and not (present.withheld and privileged >= present.privileged):
            step.behind_namesake.append(name)
        elif present is None and left < 0:
            step.over_limit.append(name)
        else:
            eligible.append(name)
    return eligible


class _Rollout:
    def __init__(self, snapshot: Snapshot, step: RolloutStep, eligible: list[str]) -> None:
        work = self._work = snapshot.work
        self._snapshot, self._step, self._eligible = snapshot, step, eligible
        self._rules = snapshot.content.stages or (REST,)
        self._stages = list(work.stages or initial_stages(self._rules, work, {}))
        self._current, self._last = work.stage, len(self._rules) - 1
        self._stage_of = {name: stage_of(self._rules, snapshot.indexes.clusters[name]) for name in snapshot.shares}
        self._tallies = [_Tally() for _ in self._rules]
        self._restoring = work.stable is not None and snapshot.is_restored(work.stable)
        """Whether this is a rollback to a spec that is known to run."""
        self._listening_since = snapshot.indexes.heartbeats.listening_since
        self._halted = False

    def advance(self) -> None:
        self._observe()
        self._judge_missing_values()
        self._guard_emptied_stage()
        self._step.ended = self._pass_stages()
        self._give_turns()
        if self._snapshot.content.stages:
            if len(self._eligible) < LARGE:  # A large placement says itself which of its decisions are new.
                self._step.unserved = tuple(name for name in self._eligible if name not in self._step.generations)
            self._step.stage = self._current
            self._step.stages = tuple(map(self._status, range(len(self._stages))))

    def _observe(self) -> None:
        """Note the failures, and count each stage's clusters."""
        snapshot, work = self._snapshot, self._work
        self._step.failures = dict(work.failures)
        for name, assignment in snapshot.live.items():
            # A cluster with no agent runs nothing, so it proves nothing about the spec.
            if assignment.generation == work.generation and snapshot.health(name) != "Unmonitored":
                self._observe_updated(name, assignment)
        for name, number in self._stage_of.items():
            tally = self._tallies[number]
            tally.clusters += 1
            tally.monitored += snapshot.health(name) != "Unmonitored"
            tally.failed += name in self._step.failures
        for name in self._eligible:
            waits = not self._is_updated(name) and snapshot.health(name) in ("Ready", "NotReady")
            self._tallies[self._stage_of[name]].waiting += waits

    def _observe_updated(self, name: str, assignment: AssignmentRecord) -> None:
        snapshot, failures = self._snapshot, self._step.failures
        number, status = self._stage_of.get(name), snapshot.status(name)
        tally = _Tally() if number is None else self._tallies[number]
        progress = snapshot.indexes.progress.get(assignment_key(snapshot.key, name))
        tally.tried += bool(progress and progress.generation == assignment.generation)
        tally.available += bool(status and status.available and snapshot.health(name) != "Unreachable")
        if assignment.written_at or (self._restoring and snapshot.health(name) != "Ready"):
            # The rollback changed nothing here, or the cluster is down. Neither may hold up the repair of the others.
            failures.pop(name, None)
            tally.succeeded += 1
        elif assignment.waits_for:
            # It was sent nothing, so the spec is not to blame for its health. Its time starts when it is sent.
            tally.busy += snapshot.health(name) != "Unreachable"
        elif status and status.is_unrendered and (assignment.values is None or None in assignment.values):
            failures.pop(name, None)
            tally.lacking.append(name)
        elif failure := _failure(snapshot, assignment):
            failures[name] = failure
        elif status and status.was_available:
            if status.available:
                failures.pop(name, None)
            elif number is not None and self._stages[number].soak_until:
                failures[name] = "Unavailable"
            tally.succeeded += name not in failures
        elif number is not None and name not in failures:
            deadline = assignment.issued_at + self._work.rollout.timeout_seconds
            if snapshot.content.rolls_back and assignment.issued_at < self._listening_since:
                deadline = max(deadline, self._listening_since + _SECONDS_TO_RECONNECT)
            if snapshot.now >= deadline:
                failures[name] = "TimedOut"
            else:
                tally.busy += 1
                snapshot.requeue(deadline)

    def _judge_missing_values(self) -> None:
        """A missing value fails its cluster alone, unless no other is left to show that the spec runs."""
        shown = any(each.succeeded or each.busy for each in self._tallies)
        for tally in self._tallies:
            if shown or tally.waiting:
                tally.monitored -= len(tally.lacking)
            else:
                self._step.failures |= dict.fromkeys(tally.lacking, "NotApplied")
                tally.failed += len(tally.lacking)

    def _guard_emptied_stage(self) -> None:
        """A stage that loses its last cluster has shown nothing, so a person must approve the next."""
        number = self._current
        emptied = self._stages[number].updated and not self._tallies[number].monitored
        if emptied and not self._work.rollback and any(each.clusters for each in self._tallies[number + 1 :]):
            self._update(number + 1, approval=True)

    def _pass_stages(self) -> bool:
        """Go past each stage that is done. Returns whether that was all of them."""
        while True:
            number, tally = self._current, self._tallies[self._current]
            # `maxFailures` is sized for the fleet, and must not wave through a spec that failed on the only canary.
            all_failed = number < self._last and tally.failed and not (tally.succeeded or tally.busy or tally.waiting)
            self._halted = bool(all_failed) or len(self._step.failures) > self._work.rollout.max_failures
            if self._halted or not tally.tried:
                self._update(number, soak_until=None)
            if self._halted or not self._is_updated_up_to(number) or not self._has_soaked(number):
                return False
            if tally.succeeded:
                self._update(number, generation=self._work.generation, soak_until=None)
            if number == self._last:
                return True
            self._current += 1

    def _is_updated_up_to(self, number: int) -> bool:
        """Also in the earlier stages, which clusters may have joined since."""
        tally = self._tallies[number]
        if not self._has_started(number) or any(each.busy or each.waiting for each in self._tallies[: number + 1]):
            return False
        if number == self._last:
            return any(each.succeeded for each in self._tallies)
        if tally.monitored:
            return tally.succeeded > 0 or self._work.rollback is not None
        # An empty stage is skipped, but not merely because the placement has yet to choose its clusters.
        return any(each.monitored for each in self._tallies)

    def _has_soaked(self, number: int) -> bool:
        stage, now = self._stages[number], self._snapshot.now
        if not (stage.soak_seconds and self._tallies[number].succeeded):
            return True
        until = max(
            stage.soak_until or timestamp(math.ceil(now) + stage.soak_seconds),
            timestamp(math.ceil(self._listening_since) + min(stage.soak_seconds, _SECONDS_TO_RECONNECT)),
        )
        if now >= until.timestamp():
            return True
        self._update(number, soak_until=until)
        self._snapshot.requeue(until.timestamp())
        return False

    def _has_started(self, number: int) -> bool:
        stage = self._stages[number]
        return number <= self._current and (not stage.approval or stage.approved_by is not None)

    def _give_turns(self) -> None:
        snapshot, step, work = self._snapshot, self._step, self._work
        slots = list(map(self._free_slots, range(len(self._stages))))
        for name in self._eligible:
            number, health = self._stage_of[name], snapshot.health(name)
            if self._needs_no_turn(name):
                step.generations[name] = work.generation
            elif slots[number] > 0 and health != "Unreachable" and name not in snapshot.unmet_dependencies:
                slots[number] -= 1
                snapshot.requeue(snapshot.now + work.rollout.timeout_seconds)
                step.generations[name] = work.generation
            elif generation := self._while_waiting(name):
                step.generations[name] = generation
        step.generations |= self._first_replacements()
        for name in self._eligible:
            if step.generations.get(name) == work.generation:
                self._tallies[self._stage_of[name]].updated += 1
            else:
                step.without_turn.append(name)

    def _free_slots(self, number: int) -> float:
        if self._halted or self._work.paused_by or not self._has_started(number):
            return 0
        most = self._rules[number].max_clusters or self._work.rollout.max_clusters or math.inf
        return most - self._tallies[number].busy

    def _needs_no_turn(self, name: str) -> bool:
        snapshot, live, number = self._snapshot, self._snapshot.live.get(name), self._stage_of[name]
        if live and live.waits_for and self._halted and self._work.stable and not self._work.rollback:
            return False  # It has yet to be sent the spec that is failing, and gets the earlier one instead.
        if self._is_updated(name):
            # One that was relabelled into a stage that has not started goes back to that stage's generation.
            return self._has_started(number) or bool(self._work.rollback) or not self._stages[number].generation
        if snapshot.health(name) == "Unmonitored":
            return self._has_started(number)
        if live and snapshot.is_restored(live.generation):
            return True
        return self._restoring and not (live and self._runs_well(live))

    def _while_waiting(self, name: str) -> int | None:
        if (live := self._snapshot.live.get(name)) and not self._is_updated(name):
            return live.generation
        passed = self._stages[self._stage_of[name]].generation
        return self._work.stable if self._halted and passed == self._work.generation else passed

    def _first_replacements(self) -> dict[str, int]:
        """In a first rollout the later stages are on no generation, yet a failover or drain must not wait for them.

        So for each cluster that is lost, one of theirs gets what it ran. The newly chosen come first.
        """
        snapshot, failures, placement = self._snapshot, self._step.failures, self._snapshot.placement
        if self._work.stable or not snapshot.shrinking:
            return {}
        # One outage is forgiven while an approval is awaited, since that cluster has passed its stage.
        outage = not self._has_started(self._current) and set(failures.values()) <= {"NotReady", "Unreachable"}
        if self._halted and not (outage and len(failures) <= self._work.rollout.max_failures + 1):
            return {}
        lost = [
            snapshot.live[name].generation
            for name in sorted(snapshot.shrinking)
            if snapshot.has_served(name)
            and (snapshot.health(name) != "Ready" or is_draining(snapshot.indexes.clusters[name], placement))
        ]
        later = [name for name in self._eligible if not self._has_started(self._stage_of[name])]
        bare = [name for name in later if name not in self._step.generations and snapshot.health(name) == "Ready"]
        inserted = placement.difference.inserted if placement and placement.difference else {}
        bare.sort(key=lambda name: (name not in inserted, name in self._work.unserved, self._stage_of[name]))
        replaced = sum(name in self._step.generations for name in later)
        return dict(zip(bare, lost[replaced:], strict=False))

    def _is_updated(self, name: str) -> bool:
        live = self._snapshot.live.get(name)
        return live is not None and live.generation == self._work.generation

    def _runs_well(self, live: AssignmentRecord) -> bool:
        snapshot = self._snapshot
        progress = snapshot.indexes.progress.get(assignment_key(snapshot.key, live.cluster))
        if progress is None or progress.generation not in (None, live.generation):
            return False
        return progress.available and not progress.degraded and snapshot.health(live.cluster) == "Ready"

    def _update(self, number: int, **changes: object) -> None:
        self._stages[number] = self._stages[number].replace(**changes)

    def _status(self, number: int) -> StageStatus:
        tally = self._tallies[number]
        return self._stages[number].replace(
            state=self._state(number),
            clusters=tally.clusters,
            updated=tally.updated,
            available=tally.available,
            failed=tally.failed,
        )

    def _state(self, number: int) -> StageState:
        if self._halted and (self._tallies[number].failed or (number == self._current and self._has_started(number))):
            return "Failed"
        if number < self._current or self._step.ended:
            return "Complete"
        if number > self._current:
            return "Pending"
        if not self._has_started(number):
            return "Pending" if self._halted else "AwaitingApproval"
        if self._stages[number].soak_until:
            return "Soaking"
        return "Paused" if self._work.paused_by else "RollingOut"


def _failure(snapshot: Snapshot, assignment: AssignmentRecord) -> Failure | None:
    cluster, status = snapshot.indexes.clusters[assignment.cluster], snapshot.status(assignment.cluster)
    if status and (status.degraded or status.refused):
        return "NotApplied" if status.refused else "Degraded"
    if cluster.health == "Ready":
        return None
    # The spec is not to blame for a cluster that was unhealthy before it got it.
    since = cluster.health_changed_at
    if cluster.name in snapshot.work.failures or (since and since >= timestamp(assignment.issued_at)):
        return "NotReady" if cluster.health == "NotReady" else "Unreachable"
    return None
