"""Plans the next assignments of one work. It only reads; the reconciler stores the plan.

Every cluster that the placement chose should have the latest spec and its share of replicas. Two things delay that.

**Rollout.** Like a Deployment's rolling update, but over clusters: at most `maxClusters` update at once. Each takes a
slot until it reports Available, fails, or times out. More than `maxFailures` failures halt the rollout. A cluster that
is waiting for a slot keeps its generation, and a new one gets the last that rolled out fully (`stable`). Unreachable
clusters are skipped, and get the new spec once the rollout has ended.

**Handover.** When replicas move, the clusters that grow are assigned first. A cluster that is to shrink, and is still
serving, keeps its replicas until those have become available or `handoverSeconds` have passed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, WorkRecord, assignment_key, content_key
from registry.delivery.revisions import overrides_for

ASSIGNMENTS_PER_TRANSACTION = 400
"""So that no transaction holds the write lock for long."""

Shares = dict[str, int | None]


@dataclass
class Plan:
    assignments: dict[str, AssignmentRecord] = field(default_factory=dict)
    """By cluster; those that grow come first."""
    truncated: bool = False
    """More assignments are needed than fit in one transaction."""
    waiting: set[str] = field(default_factory=set)
    """Clusters whose change is held back."""
    failed: int = 0
    rolled_out: bool = True
    requeue_at: float = math.inf
    unassigned_since: float | None = None


def desired_shares(indexes: WorkIndexes, work: WorkRecord) -> Shares:
    """Replicas by cluster. If the placement is missing, or unsatisfied with no decisions, the work stays put."""
    placement = indexes.placements.get(work.placement_key)
    if placement and (placement.status.satisfied or placement.status.decisions):
        shares = placement.shares
    else:
        shares = {each.cluster: each.replicas for _, each in indexes.assignments_of(work.key) if each.action == "Apply"}
    return {
        name: replicas
        for name, replicas in sorted(shares.items())
        if (cluster := indexes.clusters.get(name))
        and cluster.membership == "Member"
        and work.rights.include_set(cluster.cluster_set)
    }


class Planner:
    def __init__(self, indexes: WorkIndexes, work: WorkRecord, shares: Shares, now: float) -> None:
        self._indexes = indexes
        self._work = work
        self._key = work.key
        self._shares = shares
        self._now = now
        self._present = {each.cluster: each for _, each in indexes.assignments_of(work.key)}
        self._live = {name: each for name, each in self._present.items() if each.action == "Apply"}
        self._plan = Plan()

    def plan(self) -> Plan:
        plan, shares = self._plan, self._shares
        shrinking = {name for name, each in self._live.items() if _size(shares, name) < _amount(each.replicas)}
        generations = dict(self._generations())
        for name, generation in generations.items():
            if name not in shrinking:
                self._assign(name, generation, shares[name], taking_over=bool(shrinking))
        unassigned = shares.keys() - self._live.keys() - plan.assignments.keys()
        unassigned_since = (self._work.unordered_since or self._now) if unassigned else None
        held = bool(shrinking) and self._handing_over(unassigned_since)
        for name in sorted(shrinking):
            present = self._live[name]
            if held and self._is_serving(name):
                plan.waiting.add(name)
                if name in generations:
                    self._assign(name, generations[name], present.replicas)
            elif name in generations:
                self._assign(name, generations[name], shares[name])
            elif self._fits_transaction():
                issued_at = present.next_issue(self._now)
                plan.assignments[name] = present.replace(action="Remove", issued_at=issued_at, taking_over_since=None)
        if shrinking and (plan.truncated or shrinking & plan.waiting):
            plan.unassigned_since = unassigned_since
        return plan

    def _generations(self) -> Iterator[tuple[str, int]]:
        """The generation that each chosen cluster may have now. One without a rollout slot gets an earlier one."""
        work, slots = self._work, self._free_slots()
        for name in self._shares:
            present, live = self._present.get(name), self._live.get(name)
            health = self._indexes.clusters[name].health
            if present and present.final:
                self._plan.waiting.add(name)
            elif slots == math.inf or health == "Unmonitored" or (live and live.generation == work.generation):
                yield name, work.generation
            elif slots > 0 and health != "Unreachable":
                slots -= 1
                self._requeue(self._now + work.rollout.timeout_seconds)
                yield name, work.generation
            else:
                self._plan.waiting.add(name)
                self._plan.rolled_out &= health == "Unreachable" and slots > 0
                if earlier := live.generation if live else work.stable:
                    yield name, earlier

    def _free_slots(self) -> float:
        """How many more clusters may start to update. Also notes failures, and whether the rollout has ended."""
        work, rollout = self._work, self._work.rollout
        if rollout.max_clusters is None or work.stable == work.generation:
            return math.inf
        busy = succeeded = 0
        for name, assignment in self._live.items():
            if assignment.generation != work.generation or name not in self._shares:
                continue
            status = self._indexes.current_status(assignment_key(self._key, name), assignment)
            deadline = assignment.issued_at + rollout.timeout_seconds
            if status and (status.degraded or not status.applied):
                self._plan.failed += 1
            elif (status and status.was_available) or self._indexes.clusters[name].health == "Unmonitored":
                succeeded += 1
            elif self._now >= deadline:
                self._plan.failed += 1
            else:
                busy += 1
                self._requeue(deadline)
        halted = self._plan.failed > rollout.max_failures
        self._plan.rolled_out = succeeded > 0 and not halted and not busy
        return 0 if halted else rollout.max_clusters - busy

    def _assign(self, name: str, generation: int, replicas: int | None, *, taking_over: bool = False) -> None:
        """Add an assignment to the plan, unless the cluster has it already or the plan is full."""
        cluster, live = self._indexes.clusters[name], self._live.get(name)
        content = self._indexes.contents[content_key(self._key, generation)]
        overrides = overrides_for(content.scopes, cluster)
        if live and (live.generation, live.replicas, live.overrides) == (generation, replicas, overrides):
            return
        if generation == self._work.generation != self._work.stable and self._work.rollout.max_clusters:
            self._plan.rolled_out = False
        if not self._fits_transaction():
            return
        since = live.taking_over_since if live and not self._became_available(name, live) else None
        if taking_over and live is None:
            since = self._work.unordered_since or self._now
        elif taking_over and live and _amount(replicas) > _amount(live.replicas):
            since = self._now
        self._plan.assignments[name] = AssignmentRecord(
            cluster=name,
            cluster_id=cluster.id,
            generation=generation,
            privileged=content.privileged,
            replicas=replicas,
            overrides=overrides,
            issued_at=self._present[name].next_issue(self._now) if name in self._present else self._now,
            taking_over_since=since,
        )

    def _fits_transaction(self) -> bool:
        self._plan.truncated = len(self._plan.assignments) >= ASSIGNMENTS_PER_TRANSACTION
        return not self._plan.truncated

    def _handing_over(self, unassigned_since: float | None) -> bool:
        """Whether to keep waiting for a growing cluster that is not yet assigned, or not yet available."""
        starts = [
            assignment.taking_over_since
            for name, assignment in (self._live | self._plan.assignments).items()
            if assignment.taking_over_since and name in self._shares and not self._became_available(name, assignment)
        ]
        deadline = max([*starts, unassigned_since or -math.inf]) + self._work.rollout.handover_seconds
        if deadline <= self._now:
            return False
        self._requeue(deadline)
        return True

    def _became_available(self, name: str, assignment: AssignmentRecord) -> bool:
        status = self._indexes.current_status(assignment_key(self._key, name), assignment)
        return bool(status and status.was_available)

    def _is_serving(self, name: str) -> bool:
        progress = self._indexes.progress.get(assignment_key(self._key, name))
        return bool(progress and (progress.available or progress.ready_replicas))

    def _requeue(self, at: float) -> None:
        self._plan.requeue_at = min(self._plan.requeue_at, at)


def _amount(replicas: int | None) -> float:
    """For comparing shares: one without a replica count ranks above zero replicas and below one."""
    return 0.5 if replicas is None else replicas


def _size(shares: Shares, name: str) -> float:
    return _amount(shares[name]) if name in shares else -1
