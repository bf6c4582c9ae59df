"""Computes a standing placement's next record from its present one. It stores nothing: the caller does.

It queries the engine with the present decisions as `current`, so that only what must move does. To that it adds
the namespace's quota, failover, and keeping the last decisions while no better answer exists. The `revision` that it is
given is the one just before the record would be stored.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from registry.placement.eligibility import Closed
from registry.placement.engine import place
from registry.placement.index.columns import FleetReader
from registry.placement.references import References
from registry.placement.taints import is_drained, untolerated_taints
from registry.scheduling import difference
from registry.scheduling.conditions import explain_evictions
from registry.scheduling.engine_call import EngineCall, is_no_worse, placed, query_of
from registry.scheduling.failover import NOWHERE_TO_GO, PAUSED, PENDING, FailoverPolicy
from registry.scheduling.quota_limit import within_quota
from registry.scheduling.records import PlacementRecord
from registry.scheduling.references import references_of
from registry.scheduling.reservations import FleetState, WhatIf
from registry.scheduling.resize import Shares, engine_inputs
from registry.scheduling.unschedulable import closed_to, move_unschedulable, still_avoided, stuck_shares
from registry.schema.base import abbreviate, timestamp
from registry.schema.clusters import Condition
from registry.schema.placement import CurrentShare, Decision, PlacementAnswer
from registry.schema.standing import DECISIONS_KEPT, DEGRADED, PlacementSpec, PlacementStatus

_MAX_SINGLE_FAILOVERS = 8
_KEPT = "it keeps its last decisions meanwhile"
_BEHIND = "ClustersBehind"
_WHY_NOT_LEFT = {
    PENDING: "failover waits for afterSeconds",
    PAUSED: "failover is paused while most of the fleet is silent",
    NOWHERE_TO_GO: "no other cluster can take over",
}

PREEMPTED_SECONDS = 3600
"""How long a placement that is met again still says that it was preempted."""


class PlacementReconciler:
    def __init__(self, state: FleetState, failover: FailoverPolicy) -> None:
        self.state = state
        self._fleet = state.fleet
        self._failover = failover

    def on(self, what_if: WhatIf) -> "PlacementReconciler":
        """A reconciler that decides as this one does, against a what-if."""
        return PlacementReconciler(what_if, self._failover)

    def reconcile(
        self, record: PlacementRecord, now: float, revision: int, *, edited: bool = False, refresh_message: bool = False
    ) -> PlacementRecord:
        """Move only what has to move, and return the same record if nothing that matters has changed.

        `edited` says that the spec is newer than the status. With `refresh_message`, a new message on an unsatisfied
        placement counts as a change too.
        """
        record = _without_expired(record, now)
        deadlines = self._failover.deadlines(record, self._fleet)
        paused = bool(deadlines) and self._failover.paused()
        degraded = record.status.condition(DEGRADED)
        if degraded and degraded.reason == PAUSED and not paused:
            # Members come back one by one, so `afterSeconds` starts again for those that are still silent.
            record = record.replace(failover_resumed_at=now)
            deadlines = self._failover.deadlines(record, self._fleet)
        fleet, shares = engine_inputs(self.state, record, rebalance=False)
        # The engine would drop a Duplicate copy that a taint keeps from growing. Passing it as grown keeps it in place.
        behind = self._unable_to_grow(record.rules, shares)
        shares = shares | dict.fromkeys(behind, record.rules.replicas)
        query_with = self._engine_call(fleet, record, now, revision)
        answer = query_with(shares)
        if deadlines and not paused:
            answer = _fail_over(query_with, shares, self._failover.overdue(deadlines), answer)
        if record.unschedulable:
            record, answer = move_unschedulable(query_with, record, answer, now)
        return self._next_record(record, answer, now, behind, edited=edited, refresh_message=refresh_message)

    def rebalance(self, record: PlacementRecord, now: float, revision: int) -> tuple[PlacementRecord, PlacementAnswer]:
        """Place it as if it were new. If that cannot be done, or would place less, nothing moves."""
        fleet, shares = engine_inputs(self.state, record, rebalance=True)
        as_new = record.replace(avoided={})
        answer = self._engine_call(fleet, as_new, now, revision)(shares)
        if answer.satisfied or placed(answer.decisions) >= max(placed(record.status.decisions), 1):
            record = self._next_record(as_new, answer, now, {})
        return record, answer

    def _engine_call(self, fleet: FleetReader, record: PlacementRecord, now: float, revision: int) -> EngineCall:
        references = references_of(self.state, record.rules, record.team_sets, now)
        return within_quota(partial(_query_engine, fleet, references, record, now, revision), self.state, record)

    def _unable_to_grow(self, rules: PlacementSpec, shares: Shares) -> Shares:
        """Under `Duplicate`: the shares below `replicas` on clusters where a NoSchedule taint forbids more."""
        if rules.division != "Duplicate" or not rules.replicas:
            return {}
        return {
            name: share
            for name, share in shares.items()
            if (share or 0) < rules.replicas and untolerated_taints(self._fleet[name], "NoSchedule", rules.tolerations)
        }

    def _next_record(
        self,
        record: PlacementRecord,
        answer: PlacementAnswer,
        now: float,
        behind: Shares,
        *,
        edited: bool = False,
        refresh_message: bool = False,
    ) -> PlacementRecord:
        """Turn an answer into the next record, or return `record` itself if nothing is worth a write."""
        rules = record.rules
        status = _with_true_shares(PlacementStatus(**vars(answer)), rules, behind)
        if not edited and len(record.status.decisions) >= difference.LARGE:
            status = status.replace(decisions=difference.in_order_of(record.status.decisions, status.decisions))
        conditions = [(DECISIONS_KEPT, _BEHIND, status.message or "")] if status.reason == _BEHIND else []
        kept = [] if answer.satisfied else self._decisions_to_keep(record, now)
        # A partial answer is taken when it was just asked for, or holds no less than staying put would.
        if kept and not (answer.decisions and (edited or placed(answer.decisions) >= placed(kept))):
            message = f"{answer.message}; {_KEPT}"
            status = status.replace(decisions=kept, unplaced_replicas=_unplaced(rules, kept), message=message)
            conditions.append((DECISIONS_KEPT, answer.reason or "", _KEPT))
            new = record.replace(status=status, reserving=record.reserving and rules.reserve)
        else:
            new = record.replace(
                status=status, sized_for=dict(rules.requests), sized_with=rules.pod_rules, reserving=rules.reserves
            )
        degraded_reason = None
        if deadlines := self._failover.deadlines(new, self._fleet):
            degraded_reason = self._why_not_left(deadlines)
            message = f"unhealthy: {abbreviate(sorted(deadlines))}; {_WHY_NOT_LEFT[degraded_reason]}"
            conditions.append((DEGRADED, degraded_reason, message))
        new = _without_regained(new)
        conditions += explain_evictions(new)
        status = status.replace(conditions=[_condition(record.status, *each, now) for each in conditions])
        waits = not status.satisfied or degraded_reason == NOWHERE_TO_GO or bool(stuck_shares(new, new.shares))
        since = answer.revision if record.waiting_since is None else record.waiting_since
        set_of = {name: self._fleet[name].cluster_set for name in new.shares}
        moved = not record.decided or (new.shares, set_of) != (record.shares, record.set_of)
        message_is_stale = refresh_message and not status.satisfied and status.message != record.status.message
        has_changed = edited or message_is_stale or _significant_fields(status) != _significant_fields(record.status)
        new = new.replace(
            set_of=set_of,
            decided=answer.revision + 1 if moved else record.decided,
            status=status if has_changed else record.status,
            waiting_since=since if waits else None,
        )
        return record if new == record else new

    def _why_not_left(self, deadlines: dict[str, float]) -> str:
        if self._failover.paused():
            return PAUSED
        return NOWHERE_TO_GO if self._failover.overdue(deadlines) else PENDING

    def _decisions_to_keep(self, record: PlacementRecord, now: float) -> list[Decision]:
        """Those that may stay while the placement is unsatisfied."""
        return [
            decision
            for decision in record.status.decisions
            if (info := self._fleet.get(decision.cluster))
            and info.membership == "Member"
            and (record.cluster_sets is None or info.cluster_set in record.cluster_sets)
            and not is_drained(info, record.rules.tolerations, now)
        ]


def next_expiry(record: PlacementRecord) -> float | None:
    """When `reconcile` will next forget an avoided cluster or a preemption."""
    preempted = [record.preemption.at + PREEMPTED_SECONDS] if record.preemption and record.status.satisfied else []
    return min([*record.avoided.values(), *preempted], default=None)


def _without_expired(record: PlacementRecord, now: float) -> PlacementRecord:
    if record.avoided and (avoided := still_avoided(record, now)) != record.avoided:
        record = record.replace(avoided=avoided)
    if record.preemption and record.status.satisfied and record.preemption.at + PREEMPTED_SECONDS <= now:
        record = record.replace(preemption=None)
    return record


def _without_regained(record: PlacementRecord) -> PlacementRecord:
    if record.preemption is None:
        return record
    shares = record.shares
    left = {name: share for name, share in record.preemption.shares_left.items() if (shares.get(name) or 0) <= share}
    return record.replace(preemption=record.preemption.replace(shares_left=left))


def _query_engine(
    fleet: FleetReader,
    references: References,
    record: PlacementRecord,
    now: float,
    revision: int,
    shares: Shares,
    closed: Sequence[Closed] = (),
    **changes: Any,
) -> PlacementAnswer:
    current = [CurrentShare(cluster=name, replicas=share) for name, share in shares.items()]
    query = query_of(record, current, **changes)
    if record.avoided:
        closed = [*closed, closed_to(record.avoided)]
    return place(
        fleet,
        query,
        now=datetime.fromtimestamp(now, UTC),
        revision=revision,
        visible_sets=record.cluster_sets,
        references=references,
        closed=closed,
    )


def _fail_over(query_with: EngineCall, shares: Shares, overdue: list[str], staying: PlacementAnswer) -> PlacementAnswer:
    """Leave all the overdue clusters if others can take over all that they hold, or else each that can be replaced."""

    def leaving(names: Sequence[str], best: PlacementAnswer) -> PlacementAnswer | None:
        answer = query_with({name: share for name, share in shares.items() if name not in names})
        return answer if is_no_worse(answer, best) else None

    if overdue and (answer := leaving(overdue, staying)):
        return answer
    left: list[str] = []
    for name in overdue[:_MAX_SINGLE_FAILOVERS] if len(overdue) > 1 else ():
        if answer := leaving([*left, name], staying):
            left.append(name)
            staying = answer
    return staying


def _with_true_shares(status: PlacementStatus, rules: PlacementSpec, behind: Shares) -> PlacementStatus:
    """Put back the true shares of the clusters that were passed to the engine as grown."""
    names = sorted(each.cluster for each in status.decisions if each.cluster in behind)
    if not names:
        return status
    decisions = [replace(each, replicas=behind.get(each.cluster, each.replicas)) for each in status.decisions]
    status = status.replace(decisions=decisions, unplaced_replicas=_unplaced(rules, decisions))
    if not status.satisfied:
        return status
    listed = abbreviate(names)
    message = f"a NoSchedule taint holds {listed} below {rules.replicas} replicas; wait, tolerate it, or rebalance"
    return status.replace(satisfied=False, reason=_BEHIND, message=message)


def _unplaced(rules: PlacementSpec, kept: Sequence[Decision]) -> int:
    shares = [decision.replicas or 0 for decision in kept]
    return max((rules.replicas or 0) - (min(shares) if rules.division == "Duplicate" else sum(shares)), 0)


def _significant_fields(status: PlacementStatus) -> tuple[object, ...]:
    """What is worth a write. The decisions' order, rejection counts and message drift with the fleet."""
    decisions = {decision.cluster: decision for decision in status.decisions}
    return status.satisfied, status.reason, status.unplaced_replicas, status.conditions, status.warnings, decisions


def _condition(old: PlacementStatus, type_: str, reason: str, message: str, now: float) -> Condition:
    before = old.condition(type_)
    since = before.last_transition_time if before else timestamp(now)
    return Condition(type=type_, status="True", reason=reason, message=message, last_transition_time=since)
