"""Lets a placement that cannot be met take room from preemptible placements of lower priority.

The search follows kube-scheduler's. It evicts shares in a what-if, lowest priority first, until the placement is met.
It then gives replicas back, highest priority first, wherever the placement stays met. So no evicted replica could have
been spared, and nothing is evicted unless it helps. Every trial is an ordinary reconcile, and so obeys every rule.

The preemptor reserves the room in the same transaction, so nobody else can take it while the victims' pods still run.
Each victim is reconciled there too. To delivery that is a move like any other, with a handover.

A job pool takes part, on either side, in the form of a placement (`job_shares.py`).
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from registry.fleet.transaction import Transaction
from registry.scheduling.causes import Preemptor
from registry.scheduling.engine_call import placed
from registry.scheduling.eviction import Evictions, without
from registry.scheduling.failover import NOWHERE_TO_GO
from registry.scheduling.history import PREEMPTING, note_change
from registry.scheduling.job_shares import JobShares, holder_id
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.records import PLACEMENT, PlacementRecord, Preemption, describe_move
from registry.scheduling.reservations import FleetState, WhatIf
from registry.scheduling.rivals import rivals_of
from registry.schema.standing import DEGRADED

MAX_EVICTED_SHARES = 128
"""Each costs a few trials, during which no other write is decided."""
MAX_SEARCH_SECONDS = 0.5
"""Of CPU time. After that no more replicas are given back, since a trial on thousands of clusters is slow."""


class _Share(NamedTuple):
    victim: PlacementRecord
    cluster: str
    replicas: int


class _Progress(NamedTuple):
    """How near a placement is to what it asks for. Greater is nearer."""

    served: bool
    satisfied: bool
    partly_placed: int


def may_preempt(state: FleetState, record: PlacementRecord) -> bool:
    return not _is_served(record) and record.rules.reserves and state.preemptible.any_below(record.priority)


def _is_served(record: PlacementRecord) -> bool:
    """Met, and not merely by a share on a failed cluster that it is due to leave."""
    degraded = record.status.condition(DEGRADED)
    return record.status.satisfied and not (degraded and degraded.reason == NOWHERE_TO_GO)


def _progress(record: PlacementRecord) -> _Progress:
    """Being met is all that counts, unless the placement takes what it can get."""
    status = record.status
    partial = placed(status.decisions) if record.rules.allow_partial and not status.satisfied else 0
    return _Progress(_is_served(record), status.satisfied, partial)


def preempt_in(
    tx: Transaction, reconciler: PlacementReconciler, record: PlacementRecord, actor: str
) -> PlacementRecord:
    """Preempt for a placement that this transaction has just reconciled, store the outcome, and return it."""
    if not may_preempt(reconciler.state, record):
        return record
    tx.apply_staged()
    if changed := preempt(reconciler, record, tx.now, tx.revision):
        note_change(tx, reconciler.state, record, tx.put(PLACEMENT, record.key, changed[0]), PREEMPTING)
        tx.audit(actor, "reschedule", describe_move(record, changed[0]))
        store_victims(
            tx, reconciler.state, changed[1:], actor, Preemptor(record.key, record.namespace, record.priority)
        )
    return tx.get(PLACEMENT, record.key) or record


def store_victims(
    tx: Transaction, state: FleetState, victims: Sequence[PlacementRecord], actor: str, winner: Preemptor
) -> None:
    for new in victims:
        if isinstance(new, JobShares):
            assert state.preemptible.job_pools
            state.preemptible.job_pools.evict(tx, new, actor, winner)
        else:
            old = tx.get(PLACEMENT, new.key)
            note_change(tx, state, old, tx.put(PLACEMENT, new.key, new), winner.cause)
            tx.audit(actor, "preempt", f"{describe_move(old, new)}, for {winner.name}")
    tx.apply_staged()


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
    if not isinstance(record, JobShares):
        after.placements[record.key] = changed[0]  # A victim may have affinity to it.
    lowered = []
    for victim in reversed(victims):
        counts = search.evictions.counts.get(holder_id(victim), {})
        if evicted := {name: count for name, count in counts.items() if count}:
            lowered.append(_evicted_from(victim, evicted, record.priority, now))
            after.replace(victim, lowered[-1])
    for victim in lowered:
        if not isinstance(victim, JobShares):
            changed.append(reconciler.on(after).reconcile(victim, now, revision + len(changed)))
            after.replace(victim, changed[-1])
            after.placements[victim.key] = changed[-1]
    return changed + [victim for victim in lowered if isinstance(victim, JobShares)]


def clusters_awaited(
    reconciler: PlacementReconciler, record: PlacementRecord, pools: Sequence[JobShares], asking: JobShares, now: float
) -> list[str] | None:
    """Where a waiting placement would grow if the jobs of these pools ended, and those of `asking` would be in its way.

    None if it would get no further.
    """
    search = _Search(reconciler, record, pools, now, record.revision)
    search.evict(search.shares)
    outcome, before = search.outcome(), record.shares
    if _progress(outcome) <= _progress(record):
        return None
    grown = (name for name, share in outcome.shares.items() if (share or 0) > (before.get(name) or 0))
    return [name for name in grown if search.is_rival(asking, name)]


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
    if isinstance(victim, JobShares):
        lowered = lowered.replace(before=victim.replace(before=None))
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
        self.is_rival = rivals_of(reconciler.state, record, now)
        self.shares = _candidates(victims, self.is_rival)

    def outcome(self) -> PlacementRecord:
        return self._reconciler.reconcile(self._record, self._now, self._revision)

    def evict(self, shares: Sequence[_Share]) -> None:
        by_victim: defaultdict[str, list[_Share]] = defaultdict(list)
        for share in shares:
            by_victim[holder_id(share.victim)].append(share)
        for own in by_victim.values():
            self.evictions.set(own[0].victim, {share.cluster: share.replicas for share in own})

    def run(self) -> bool:
        """Leave the evictions at the least that does the most good. False if none does any."""
        taken, deadline = 0, time.thread_time() + MAX_SEARCH_SECONDS
        best = without_evicting = _progress(self._record)
        while taken < len(self.shares) and not best.served:
            more = self.shares[taken : 2 * taken + 1]
            self.evict(more)
            taken += len(more)
            best = _progress(self.outcome())
        if best <= without_evicting:
            return False
        for share in reversed(self.shares[:taken]):
            if time.thread_time() > deadline:
                break
            self._reprieve(share, best, deadline)
        return True

    def _reprieve(self, share: _Share, goal: _Progress, deadline: float) -> None:
        def suffices(count: int) -> bool:
            if time.thread_time() > deadline:
                return False  # Which leaves the least count that is known to suffice.
            self.evictions.set(share.victim, {share.cluster: count})
            return _progress(self.outcome()) >= goal

        if suffices(0):
            return
        # What is left must still be a share that the victim allows. Otherwise it goes whole.
        rules = share.victim.rules
        least_left = share.replicas if rules.division == "Duplicate" else rules.min_replicas_per_cluster
        most, count = share.replicas - least_left, share.replicas
        if most > 0 and suffices(most):
            count = 1 + bisect_left(range(1, most), True, key=suffices)
        self.evictions.set(share.victim, {share.cluster: count})


def _candidates(victims: Sequence[PlacementRecord], is_rival: Callable[[PlacementRecord, str], bool]) -> list[_Share]:
    """The victims' shares that may be in the placement's way. Large ones come first, so that few are needed."""
    shares = (
        _Share(victim, each.cluster, each.replicas)
        for victim in victims
        for each in victim.status.decisions
        if each.replicas and is_rival(victim, each.cluster)
    )
    return sorted(islice(shares, MAX_EVICTED_SHARES), key=lambda share: (share.victim.priority, -share.replicas))
