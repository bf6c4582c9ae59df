"""Holds the engine's answer for a standing placement within its namespace's quota.

As in Kubernetes, a quota stops growth and evicts nothing: a placement may always keep, and move, what it holds.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

from registry.placement.eligibility import Closed
from registry.scheduling.engine_call import EngineCall, placed
from registry.scheduling.quota_usage import QuotaRecord, quota_demand, reserved_by, total_in
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import FleetState
from registry.scheduling.resize import Shares
from registry.schema.placement import Decision, PlacementAnswer
from registry.schema.quantities import format_quantity
from registry.schema.quotas import QUOTA_EXCEEDED


def within_quota(call: EngineCall, state: FleetState, record: PlacementRecord) -> EngineCall:
    quota = state.quota_usage.quota_of(record.namespace)
    return _LimitedCall(call, state, record, quota) if quota and record.rules.reserves else call


class _LimitedCall:
    def __init__(self, call: EngineCall, state: FleetState, record: PlacementRecord, quota: QuotaRecord) -> None:
        self._call = call
        self._fleet = state.fleet
        self._rules = record.rules
        self._quota = quota
        self._duplicate = record.rules.division == "Duplicate"
        sets = record.cluster_sets
        self._covers_all = quota.cluster_sets is None or (sets is not None and all(map(quota.covers, sets)))
        held = total_in(reserved_by(record), quota.cluster_sets)
        self._allowed = {name: left + held[name] for name, left in state.quota_usage.left(quota).items()}

    def __call__(self, shares: Shares, closed: Sequence[Closed] = (), **changes: Any) -> PlacementAnswer:
        answer = self._call(shares, closed, **changes)
        is_over = self._excess(self._demand(answer.decisions)) is not None
        # An unmet answer may hold little or nothing. The quota is still the cause if no answer at all could fit it.
        least = self._least_demand() if self._covers_all and not answer.satisfied else Counter()
        message = self._excess(least) or self._excess(self._demand(answer.decisions))
        if message is None:
            return answer
        if is_over:
            answer = self._reduce(answer, shares, closed, changes)
        return answer if answer.satisfied else answer.replace(reason=QUOTA_EXCEEDED, message=message)

    def _reduce(
        self, answer: PlacementAnswer, shares: Shares, closed: Sequence[Closed], changes: dict[str, Any]
    ) -> PlacementAnswer:
        """Place what the quota allows in its cluster sets, and the rest in other sets if there are any."""
        partial = changes.get("allow_partial", self._rules.allow_partial)
        inside = self._most_inside(answer, shares, closed) if partial or not self._covers_all else []
        if self._covers_all:
            replicas = self._rules.replicas or 0
            unplaced = (0 if inside else replicas) if self._duplicate else replicas - placed(inside)
            return answer.replace(satisfied=False, decisions=inside, unplaced_replicas=unplaced)
        shares = {name: share for name, share in shares.items() if not self._covers(name)}
        shares |= {each.cluster: each.replicas for each in inside}
        full = Closed(QUOTA_EXCEEDED, cluster_sets=self._quota.cluster_sets or ())
        return self._call(shares, [*closed, full], **changes)

    def _most_inside(self, answer: PlacementAnswer, shares: Shares, closed: Sequence[Closed]) -> list[Decision]:
        """The decisions with the most replicas (under `Duplicate`, copies) that stay within the quota."""

        def decisions_for(count: int) -> list[Decision]:
            size = {"max_clusters": count} if self._duplicate else {"replicas": count}
            sets = self._quota.cluster_sets
            if count < (1 if self._duplicate else self._rules.min_replicas_per_cluster):
                return []
            return self._call(shares, closed, allow_partial=True, cluster_sets=sets, **size).decisions

        def is_over(count: int) -> bool:
            return self._excess(self._demand(decisions_for(count))) is not None

        rules = self._rules
        each = quota_demand(rules.requests, {}, [(rules.replicas or 0) if self._duplicate else 1])
        wanted = len(answer.decisions) if self._duplicate else rules.replicas or 0
        most = min([wanted, *(allowed // each[name] for name, allowed in self._allowed.items() if each[name])])
        if rules.overhead:  # How much of it there is depends on how many clusters are chosen.
            most = bisect_left(range(1, most + 1), True, key=is_over)
        return decisions_for(most)

    def _covers(self, cluster: str) -> bool:
        return self._quota.covers(self._fleet[cluster].cluster_set)

    def _demand(self, decisions: Sequence[Decision]) -> Counter[str]:
        shares = [each.replicas or 0 for each in decisions if self._covers(each.cluster)]
        return quota_demand(self._rules.requests, self._rules.overhead, shares)

    def _least_demand(self) -> Counter[str]:
        rules = self._rules
        replicas, clusters = rules.replicas or 0, min(rules.min_clusters, self._fleet.row_count)
        others = [replicas if self._duplicate else 0] * (clusters - 1)
        return quota_demand(rules.requests, rules.overhead, [replicas, *others])

    def _excess(self, demand: Counter[str]) -> str | None:
        """Says which resource is past the quota, if one is."""
        for name, allowed in self._allowed.items():
            if demand[name] > allowed:
                return (
                    f"it needs {format_quantity(demand[name], name)} of {name}, and the quota of namespace "
                    f"{self._quota.namespace} leaves it {format_quantity(allowed, name)}; "
                    "ask for less, or have an admin raise the quota"
                )
        return None
