"""Lets a placement that cannot be met take room from preemptible placements of lower priority.

The search follows kube-scheduler's. It evicts shares in a what-if, lowest priority first, until the placement is met.
It then gives replicas back, highest priority first, wherever the placement stays met. So no evicted replica could have
been spared, and nothing is evicted unless it helps. Every trial is an ordinary reconcile, and so obeys every rule.

The preemptor reserves the room in the same transaction, so nobody else can take it while the victims' pods still run.
Each victim is reconciled there too. To delivery that is a move like any other, with a handover.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from registry.fleet.transaction import Transaction
from registry.placement.engine import admits
from registry.scheduling.engine_call import placed
from registry.scheduling.eviction import Evictions, without
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.records import PLACEMENT, PlacementRecord, Preemption, describe_move
from registry.scheduling.reservations import FleetState, WhatIf

MAX_EVICTED_SHARES = 128
"""Each costs a few trials, during which no other write is decided."""
MAX_SEARCH_SECONDS = 0.5
"""Of CPU time. After that no more replicas are given back, since a trial on thousands of clusters is slow."""


class _Share(NamedTuple):
    victim: PlacementRecord
    cluster: str
    replicas: int


def may_preempt(state: FleetState, record: PlacementRecord) -> bool:
    return not record.status.satisfied and record.rules.reserves and state.preemptible.any_below(record.priority)


def preempt_in(
    tx: Transaction, reconciler: PlacementReconciler, record: PlacementRecord, actor: str
) -> PlacementRecord:
    """Preempt for a placement that this transaction has just reconciled, store the outcome, and return it."""
    if not may_preempt(reconciler.state, record):
        return record
    tx.apply_staged()
    for new in preempt(reconciler, record, tx.now, tx.revision):
        move = describe_move(tx.get(PLACEMENT, new.key), new)
        tx.put(PLACEMENT, new.key, new)
        tx.audit(actor, *(("reschedule", move) if new.key == record.key else ("preempt", f"{move}, for {record.key}")))
    tx.apply_staged()
    return tx.get(PLACEMENT, record.key) or record


def preempt(
    reconciler: PlacementReconciler, record: PlacementRecord, now: float, revision: int
) -> list[PlacementRecord]:
    """The next records of the placement and its victims, in the order to store them. Empty if evicting cannot help.

    `record` must be the version that the reconciler's state holds.
    """
    if not may_preempt(reconciler.state, record):
        return []
    # Evicting a placement that this one follows would move them both, again and again.
    followed = _followed(reconciler.state, record)
    victims = [each for each in reconciler.state.preemptible.below(record.priority) if each.key not in followed]
    search = _Search(reconciler, record, victims, now, revision)
    if not search.run():
        return []
    changed = [search.outcome()]
    # The victims are placed again in the fleet as it is: their evicted pods have not gone yet.
    after = WhatIf(reconciler.state)
    after.replace(record, changed[0])
    lowered = []
    for victim in reversed(victims):
        if evicted := {name: count for name, count in search.evictions.counts.get(victim.key, {}).items() if count}:
            lowered.append(_evicted_from(victim, evicted, record.priority, now))
            after.replace(victim, lowered[-1])
    for victim in lowered:
        changed.append(reconciler.on(after).reconcile(victim, now, revision + len(changed)))
        after.replace(victim, changed[-1])
    return changed


def _followed(state: FleetState, record: PlacementRecord) -> set[str]:
    """The placements that it has affinity or anti-affinity to, directly or not."""
    found, pending = set[str](), [record]
    while pending:
        named = set(pending.pop().rules.placements_named) - found
        found |= named
        pending += filter(None, map(state.placement, named))
    return found


def _evicted_from(victim: PlacementRecord, evicted: dict[str, int], priority: int, now: float) -> PlacementRecord:
    lowered = without(victim, evicted)
    earlier = victim.preemption or Preemption(replicas={}, shares_left={}, priority=priority, at=now)
    preemption = Preemption(
        replicas=earlier.replicas | {name: count + earlier.replicas.get(name, 0) for name, count in evicted.items()},
        shares_left=earlier.shares_left | {name: lowered.shares.get(name) or 0 for name in evicted},
        priority=priority,
        at=now,
    )
    # With `decided` unset, the next reconcile counts as a move even if it finds no other cluster.
    return lowered.replace(preemption=preemption, decided=0)


class _Search:
    def __init__(
        self,
        reconciler: PlacementReconciler,
        record: PlacementRecord,
        victims: Sequence[PlacementRecord],
        now: float,
        revision: int,
    ) -> None:
        self.evictions = Evictions(reconciler.state, record, victims)
        self._reconciler = reconciler.on(self.evictions.what_if)
        self._record, self._now, self._revision = record, now, revision
        self._shares = _candidates(reconciler.state, record, victims)

    def outcome(self) -> PlacementRecord:
        return self._reconciler.reconcile(self._record, self._now, self._revision)

    def run(self) -> bool:
        """Leave the evictions at the least that does the most good. False if none does any."""
        taken, deadline = 0, time.thread_time() + MAX_SEARCH_SECONDS
        best = without_evicting = self._progress(self._record)
        while taken < len(self._shares) and not best[0]:
            for share in self._shares[taken : 2 * taken + 1]:
                self.evictions.set(*share)
                taken += 1
            best = self._progress(self.outcome())
        if best <= without_evicting:
            return False
        for share in reversed(self._shares[:taken]):
            if time.thread_time() > deadline:
                break
            self._reprieve(share, best)
        return True

    def _reprieve(self, share: _Share, goal: tuple[bool, int]) -> None:
        def suffices(count: int) -> bool:
            self.evictions.set(share.victim, share.cluster, count)
            return self._progress(self.outcome()) >= goal

        if suffices(0):
            return
        # What is left must still be a share that the victim allows. Otherwise it goes whole.
        rules = share.victim.rules
        least_left = share.replicas if rules.division == "Duplicate" else rules.min_replicas_per_cluster
        most, count = share.replicas - least_left, share.replicas
        if most > 0 and suffices(most):
            count = 1 + bisect_left(range(1, most), True, key=suffices)
        self.evictions.set(share.victim, share.cluster, count)

    def _progress(self, record: PlacementRecord) -> tuple[bool, int]:
        """Being met is all that counts, unless the placement takes what it can get."""
        status = record.status
        return status.satisfied, placed(status.decisions) if record.rules.allow_partial and not status.satisfied else 0


def _candidates(state: FleetState, record: PlacementRecord, victims: Sequence[PlacementRecord]) -> list[_Share]:
    """The victims' shares on clusters that the placement could use. Large ones come first, so that few are needed."""

    @cache
    def is_usable(cluster: str) -> bool:
        info = state.fleet.get(cluster)
        return info is not None and admits(info, record.rules, visible_sets=record.cluster_sets)

    shares = (
        _Share(victim, each.cluster, each.replicas)
        for victim in victims
        for each in victim.status.decisions
        if each.replicas and is_usable(each.cluster)
    )
    return sorted(islice(shares, MAX_EVICTED_SHARES), key=lambda share: (share.victim.priority, -share.replicas))
