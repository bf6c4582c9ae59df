"""Works out a placement's next record from its present one. It stores nothing, and gives back the same record when
nothing that matters has changed. The `revision` that it is given is the one just before the record would be stored.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from registry.placement.cluster_info import ClusterInfo
from registry.placement.engine import place, toleration_ends
from registry.placement.index.columns import FleetReader
from registry.scheduling.failover import NOWHERE_TO_GO, PAUSED, PENDING, FailoverGate
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState, WhatIf
from registry.scheduling.resize import Shares, engine_inputs
from registry.schema.base import timestamp
from registry.schema.clusters import Condition
from registry.schema.placement import CurrentShare, Decision, PlacementAnswer, PlacementQuery, PlacementRules
from registry.schema.standing import DECISIONS_KEPT, DEGRADED, PlacementSpec, PlacementStatus
from registry.schema.taints import Effect, Toleration

_ANY_CLUSTER = PlacementQuery()
_RULES = tuple(PlacementRules.model_fields)
_TRIED_SINGLY = 8
_NAMED = 5
_KEPT = "it keeps its last decisions meanwhile"
_BEHIND = "ClustersBehind"
_WHY_NOT_LEFT = {
    PENDING: "failover waits for afterSeconds",
    PAUSED: "failover is paused while most of the fleet is silent",
    NOWHERE_TO_GO: "no other cluster can take over",
}

Ask = Callable[[Shares], PlacementAnswer]


class PlacementReconciler:
    def __init__(self, state: FleetState, gate: FailoverGate) -> None:
        self._state = state
        self._fleet = state.fleet
        self._gate = gate

    def on(self, what_if: WhatIf) -> "PlacementReconciler":
        """A reconciler that decides as this one does, against a what-if."""
        return PlacementReconciler(what_if, self._gate)

    def reconcile(
        self, record: PlacementRecord, now: float, revision: int, *, edited: bool = False, refresh_message: bool = False
    ) -> PlacementRecord:
        """Move only what has to move, and return the same record if nothing that matters has changed.

        `edited` says that the spec is newer than the status. With `refresh_message`, a new message on an unsatisfied
        placement counts as a change too.
        """
        deadlines = self._gate.deadlines(record, self._fleet)
        paused = bool(deadlines) and self._gate.paused()
        degraded = record.status.condition(DEGRADED)
        if degraded and degraded.reason == PAUSED and not paused:
            # Members come back one by one, so those that are a little late get their time again.
            record = record.replace(failover_resumed_at=now)
            deadlines = self._gate.deadlines(record, self._fleet)
        fleet, shares = engine_inputs(self._state, record, rebalance=False)
        # The engine would drop a Duplicate copy that a taint keeps from growing. Passing it as grown keeps it in place.
        behind = self._unable_to_grow(record.rules, shares)
        shares = shares | dict.fromkeys(behind, record.rules.replicas)
        ask = partial(_ask, fleet, record, now, revision)
        answer = ask(shares)
        if deadlines and not paused:
            answer = _fail_over(ask, shares, self._gate.overdue(deadlines), answer)
        return self._conclude(record, answer, now, behind, edited=edited, refresh_message=refresh_message)

    def rebalance(self, record: PlacementRecord, now: float, revision: int) -> tuple[PlacementRecord, PlacementAnswer]:
        """Place it as if it were new. If that cannot be done, or would place less, nothing moves."""
        fleet, shares = engine_inputs(self._state, record, rebalance=True)
        answer = _ask(fleet, record, now, revision, shares)
        if answer.satisfied or _placed(answer.decisions) >= max(_placed(record.status.decisions), 1):
            record = self._conclude(record, answer, now, {})
        return record, answer

    def _unable_to_grow(self, rules: PlacementSpec, shares: Shares) -> Shares:
        if rules.division != "Duplicate" or not rules.replicas:
            return {}
        return {
            name: share
            for name, share in shares.items()
            if (share or 0) < rules.replicas and _has_untolerated(self._fleet[name], "NoSchedule", rules.tolerations)
        }

    def _conclude(
        self,
        record: PlacementRecord,
        answer: PlacementAnswer,
        now: float,
        behind: Shares,
        *,
        edited: bool = False,
        refresh_message: bool = False,
    ) -> PlacementRecord:
        rules = record.rules
        status = _held_back(PlacementStatus(**vars(answer)), rules, behind)
        problems = [(DECISIONS_KEPT, _BEHIND, status.message or "")] if status.reason == _BEHIND else []
        kept = (
            [] if answer.satisfied else [each for each in record.status.decisions if self._may_keep(record, each, now)]
        )
        # A partial answer is taken when it was just asked for, or holds no less than staying put would.
        if kept and not (answer.decisions and (edited or _placed(answer.decisions) >= _placed(kept))):
            message = f"{answer.message}; {_KEPT}"
            status = status.replace(decisions=kept, unplaced_replicas=_unplaced(rules, kept), message=message)
            problems.append((DECISIONS_KEPT, answer.reason or "", _KEPT))
            new = record.replace(status=status, reserving=record.reserving and rules.reserve)
        else:
            new = record.replace(status=status, sized_for=dict(rules.requests), reserving=rules.reserves)
        hindrance = None
        if deadlines := self._gate.deadlines(new, self._fleet):
            hindrance = PAUSED if self._gate.paused() else NOWHERE_TO_GO if self._gate.overdue(deadlines) else PENDING
            problems.append((DEGRADED, hindrance, f"unhealthy: {_some(sorted(deadlines))}; {_WHY_NOT_LEFT[hindrance]}"))
        status = status.replace(conditions=[_condition(record.status, *problem, now) for problem in problems])
        waits = not status.satisfied or hindrance == NOWHERE_TO_GO
        since = answer.revision if record.waiting_since is None else record.waiting_since
        set_of = {name: self._fleet[name].cluster_set for name in new.shares}
        moved = not record.decided or (new.shares, set_of) != (record.shares, record.set_of)
        message_is_stale = refresh_message and not status.satisfied and status.message != record.status.message
        new = new.replace(
            set_of=set_of,
            decided=answer.revision + 1 if moved else record.decided,
            status=status if edited or message_is_stale or _gist(status) != _gist(record.status) else record.status,
            waiting_since=since if waits else None,
        )
        return record if new == record else new

    def _may_keep(self, record: PlacementRecord, decision: Decision, now: float) -> bool:
        info = self._fleet.get(decision.cluster)
        return (
            info is not None
            and info.membership == "Member"
            and (record.cluster_sets is None or info.cluster_set in record.cluster_sets)
            and not is_drained(info, record.rules.tolerations, now)
        )


def _ask(fleet: FleetReader, record: PlacementRecord, now: float, revision: int, shares: Shares) -> PlacementAnswer:
    rules = vars(record.rules)
    current = [CurrentShare(cluster=name, replicas=share) for name, share in shares.items()]
    query = _ANY_CLUSTER.replace(**{field: rules[field] for field in _RULES}, current=current, key=record.key)
    return place(
        fleet, query, now=datetime.fromtimestamp(now, UTC), revision=revision, visible_sets=record.cluster_sets
    )


def _fail_over(ask: Ask, shares: Shares, overdue: list[str], staying: PlacementAnswer) -> PlacementAnswer:
    """Leave all the overdue clusters if others can take over all that they hold, or else each that can be replaced."""

    def leaving(names: Sequence[str], best: PlacementAnswer) -> PlacementAnswer | None:
        answer = ask({name: share for name, share in shares.items() if name not in names})
        no_worse = answer.satisfied >= best.satisfied and _placed(answer.decisions) >= max(_placed(best.decisions), 1)
        return answer if no_worse else None

    if overdue and (answer := leaving(overdue, staying)):
        return answer
    left: list[str] = []
    for name in overdue[:_TRIED_SINGLY] if len(overdue) > 1 else ():
        if answer := leaving([*left, name], staying):
            left.append(name)
            staying = answer
    return staying


def _held_back(status: PlacementStatus, rules: PlacementSpec, behind: Shares) -> PlacementStatus:
    """With the true shares of the clusters that were shown to the engine as grown."""
    names = sorted(each.cluster for each in status.decisions if each.cluster in behind)
    if not names:
        return status
    decisions = [replace(each, replicas=behind.get(each.cluster, each.replicas)) for each in status.decisions]
    status = status.replace(decisions=decisions, unplaced_replicas=_unplaced(rules, decisions))
    if not status.satisfied:
        return status
    message = (
        f"a NoSchedule taint holds {_some(names)} below {rules.replicas} replicas; wait, tolerate it, or rebalance"
    )
    return status.replace(satisfied=False, reason=_BEHIND, message=message)


def _has_untolerated(info: ClusterInfo, effect: Effect, tolerations: Sequence[Toleration]) -> bool:
    taints = (taint for taint in info.taints if taint.effect == effect)
    return not all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)


def is_drained(info: ClusterInfo, tolerations: Sequence[Toleration], now: float) -> bool:
    if _has_untolerated(info, "NoExecute", tolerations):
        return True
    end = toleration_ends(info, tolerations) if info.taints else None
    return end is not None and end.timestamp() <= now


def _placed(decisions: Sequence[Decision]) -> int:
    return sum(decision.replicas or 1 for decision in decisions)


def _unplaced(rules: PlacementSpec, kept: Sequence[Decision]) -> int:
    shares = [decision.replicas or 0 for decision in kept]
    return max((rules.replicas or 0) - (min(shares) if rules.division == "Duplicate" else sum(shares)), 0)


def _gist(status: PlacementStatus) -> tuple[object, ...]:
    """Leaves out the decisions' order, the counts of rejections and the message, which drift with the fleet."""
    decisions = {decision.cluster: decision for decision in status.decisions}
    return status.satisfied, status.reason, status.unplaced_replicas, status.conditions, decisions


def _condition(old: PlacementStatus, type_: str, reason: str, message: str, now: float) -> Condition:
    before = old.condition(type_)
    since = before.last_transition_time if before else timestamp(now)
    return Condition(type=type_, status="True", reason=reason, message=message, last_transition_time=since)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
