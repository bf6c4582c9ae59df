"""Plans the next assignments of one work. It only reads; the reconciler stores the plan.

Every cluster that the placement chose should have the latest spec and its share of replicas. `rollout.py` says which
generation it may have for now, and `handover.py` whether it may give up replicas yet. `prerequisites.py`
says whether a cluster that is new to the work may be sent it.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from registry.delivery import rollout
from registry.delivery.cluster_values import values_for
from registry.delivery.explanations import failure_notes
from registry.delivery.finished_jobs import finished_on
from registry.delivery.handover import Handover, has_taken_over
from registry.delivery.prerequisites import Prerequisites
from registry.delivery.records import (
    HELD_BACK,
    NAMED_CLUSTERS,
    AssignmentRecord,
    ContentRecord,
    Hold,
    HoldReason,
    WorkRecord,
    content_key,
)
from registry.delivery.revisions import overrides_for
from registry.delivery.shares import Shares, amount
from registry.delivery.snapshot import Snapshot

ASSIGNMENTS_PER_TRANSACTION = 400
"""So that no transaction holds the write lock for long."""


@dataclass(frozen=True)
class Plan:
    assignments: dict[str, AssignmentRecord]
    """By cluster; those that grow come first."""
    work: WorkRecord
    """With what the next plan must remember, and what the status shows."""
    requeue_at: float
    backlog: Shares
    """The clusters that did not fit into this plan, if they need nothing but their assignment."""


class Planner:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._step = rollout.next_step(snapshot)
        self._assignments: dict[str, AssignmentRecord] = {}
        self._truncated = False
        self._backlog: Shares = {}
        self._held: dict[HoldReason, list[str]] = defaultdict(list)
        self._held["Turn"], self._held["Namesake"] = self._step.without_turn, self._step.behind_namesake
        self._held["Limit"] = self._step.over_limit
        self._prerequisites = Prerequisites(snapshot.indexes, snapshot.work, snapshot.now)
        if unmet := snapshot.unmet_dependencies:
            self._held["Dependency"] = list(unmet)
            self._held["Turn"] = [name for name in self._held["Turn"] if name not in unmet]
            self._step.generations |= {name: snapshot.live[name].generation for name in unmet}

    def plan(self) -> Plan:
        snapshot = self._snapshot
        for name, generation in self._step.generations.items():
            if name not in snapshot.shrinking:
                self._assign(name, generation, snapshot.shares[name])
        handover = Handover(snapshot, self._assignments) if snapshot.shrinking else None
        if handover and not self._truncated:
            for name in sorted(snapshot.shrinking):
                self._shrink(name, handover.hold(name))
        work = self._remember(handover)
        # Clusters that waited only for the rollout to end get their assignments in the next reconcile.
        more = self._truncated or (work.waiting and work.stable != snapshot.work.stable)
        backlog = self._backlog if is_steady(work) and not snapshot.shrinking else {}
        return Plan(self._assignments, work, snapshot.now if more else snapshot.requeue_at, backlog)

    def _shrink(self, name: str, hold: HoldReason | None) -> None:
        snapshot, live = self._snapshot, self._snapshot.live[name]
        if hold:
            self._held[hold].append(name)
        if name in snapshot.shares:
            self._assign(name, self._step.generations[name], live.replicas if hold else snapshot.shares[name])
        elif not hold and self._fits_transaction():
            issued_at = live.next_issue(snapshot.now)
            self._assignments[name] = live.replace(
                action="Remove", issued_at=issued_at, taking_over_since=None, waits_for=None
            )

    def _assign(self, name: str, generation: int, replicas: int | None) -> None:
        """Add an assignment to the plan, unless the cluster has it already or the plan is full."""
        snapshot, work = self._snapshot, self._snapshot.work
        cluster, live, present = snapshot.indexes.clusters[name], snapshot.live.get(name), snapshot.present.get(name)
        content = snapshot.indexes.contents[content_key(snapshot.key, generation)]
        overrides = overrides_for(content.scopes, cluster)
        values = values_for(content, overrides, cluster)
        waits_for = self._waits_for(name, content)
        if waits_for and present and not live:
            # An unsent assignment must not replace a removal, which would leave the objects half deleted.
            self._held["Removal"].append(name)
            return
        wanted = generation, replicas, overrides, values, waits_for
        if live and (live.generation, live.replicas, live.overrides, live.values, live.waits_for) == wanted:
            return
        if generation == work.generation and self._step.gated:
            self._step.ended = False
        if not self._fits_transaction():
            self._backlog[name] = replicas
        else:
            issued_at = present.next_issue(snapshot.now) if present else snapshot.now
            self._assignments[name] = AssignmentRecord(
                cluster=name,
                cluster_id=cluster.id,
                generation=generation,
                privileged=content.privileged,
                replicas=replicas,
                overrides=overrides,
                values=values,
                waits_for=waits_for,
                issued_at=live.issued_at if live and waits_for else issued_at,
                taking_over_since=self._taking_over_since(name, replicas),
                skipped_jobs=live.skipped_jobs if live else self._finished_jobs,
                written_at=self._written_at(live, generation) if live else None,
            )

    def _waits_for(self, name: str, content: ContentRecord) -> str | None:
        """A cluster that has the work's objects never waits: its share and its values must keep up."""
        live, present = self._snapshot.live.get(name), self._snapshot.present.get(name)
        if (live and live.is_sent) or (present and present.withheld):
            return None
        return self._prerequisites.wait(content, name, live.issued_at if live else self._snapshot.now).waits_for

    def _written_at(self, live: AssignmentRecord, generation: int) -> float | None:
        """A cluster that never had the spec that was rolled back must not run its Jobs and hooks again."""
        snapshot = self._snapshot
        if generation == live.generation:
            return live.written_at
        if generation == snapshot.work.generation and snapshot.is_restored(live.generation):
            return live.written_at or snapshot.indexes.contents[content_key(snapshot.key, live.generation)].written_at
        return None

    def _taking_over_since(self, name: str, replicas: int | None) -> float | None:
        snapshot, live = self._snapshot, self._snapshot.live.get(name)
        # Never before the handover began, even if the clock was set back.
        now = max(snapshot.now, snapshot.work.handover_since or 0)
        if live is None:
            return (snapshot.work.unordered_since or now) if snapshot.shrinking else None
        if snapshot.shrinking and amount(replicas) > amount(live.replicas):
            return now
        # During a handover it stays a replacement, since a new assignment may make it unavailable again.
        unfinished = live.taking_over_since and (snapshot.shrinking or not has_taken_over(snapshot, name))
        return live.taking_over_since if unfinished else None

    @cached_property
    def _finished_jobs(self) -> tuple[str, ...]:
        """What a cluster that is new to the work must not run again."""
        snapshot = self._snapshot
        finished = finished_on(snapshot.indexes, snapshot.key, (snapshot.live[name] for name in snapshot.shrinking))
        return tuple(sorted(finished.union(snapshot.work.finished_jobs)))

    def _fits_transaction(self) -> bool:
        self._truncated = len(self._assignments) >= ASSIGNMENTS_PER_TRANSACTION
        return not self._truncated

    def _remember(self, handover: Handover | None) -> WorkRecord:
        snapshot, work, placement = self._snapshot, self._snapshot.work, self._snapshot.placement
        held = {reason: names for reason, names in self._held.items() if names}
        waiting = set[str]().union(*held.values())
        if not (self._truncated or held.keys() - set(HELD_BACK)):
            handover = None
        counted = [replicas for replicas in snapshot.shares.values() if replicas is not None]
        has_cluster = any(each.action == "Apply" for each in (snapshot.present | self._assignments).values())
        step, ended = self._step, self._step.ended and bool(snapshot.shares)
        return work.replace(
            stable=work.generation if ended else work.stable,
            complete=work.complete or (ended and step.gated),
            stage=step.stage,
            unserved=step.unserved,
            stages=tuple(each.replace(generation=work.generation) for each in step.stages) if ended else step.stages,
            placed_at=placement.revision if placement else None,
            placed_in=placement.cluster_sets if placement else work.placed_in,
            wanted_clusters=len(snapshot.shares),
            wanted_replicas=sum(counted) if counted else None,
            waiting=len(waiting),
            holds=tuple(
                Hold(reason=reason, count=len(names), clusters=_first(names)) for reason, names in held.items()
            ),
            failed=len(step.failures),
            failures=step.failures,
            failure_notes=failure_notes(snapshot, step.failures),
            handover_since=handover.since if handover else None,
            unordered_since=handover.unassigned_since if handover else None,
            awaited=_first(handover.awaited or handover.starting) if handover and "Replacement" in held else (),
            dependents=_first(handover.dependents) if handover else (),
            unmet_dependencies=tuple(sorted(set(snapshot.unmet_dependencies.values()))),
            finished_jobs=() if has_cluster else self._finished_jobs,
        )


def is_steady(work: WorkRecord) -> bool:
    """Whether no rollout, handover or deletion is under way, so that no cluster has to wait for another."""
    busy = work.waiting or work.failures or work.handover_since is not None or work.finished_jobs or work.deleted_at
    return work.stable == work.generation and not busy


def _first(names: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(names)[:NAMED_CLUSTERS])
