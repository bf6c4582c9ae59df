"""Reconciles some of a work's clusters, without visiting the others.

While no rollout or handover is under way and no cluster shrinks, each assignment depends on its own cluster alone. The
planner is then shown just the clusters in question, and plans for them what it would in a full reconcile.
"""

from dataclasses import dataclass, field
from itertools import islice

from registry.delivery.indexes import WorkIndexes
from registry.delivery.planner import ASSIGNMENTS_PER_TRANSACTION, Planner, is_steady
from registry.delivery.reconciler import drop_departed_clusters
from registry.delivery.records import ASSIGNMENT, CONTENT, WORK, WorkRecord, assignment_key
from registry.delivery.shares import Shares
from registry.delivery.snapshot import Snapshot
from registry.delivery.summary import summarized
from registry.fleet.transaction import Transaction
from registry.scheduling.records import PlacementRecord


@dataclass
class Pending:
    """All that has happened to a work's clusters since it was last reconciled."""

    clusters: set[str] = field(default_factory=set)
    """Those that changed."""
    shares: Shares = field(default_factory=dict)
    """Those whose decision changed, each with its latest share."""
    placed_at: int = 0
    """The revision of the placement up to which `shares` has the changes."""
    backlog: Shares = field(default_factory=dict)
    """Those that the last full reconcile had no room for in its transaction."""

    def __bool__(self) -> bool:
        return bool(self.clusters or self.placed_at or self.backlog)

    def follow(self, placement: PlacementRecord) -> None:
        """Add the difference that this version of the placement made."""
        assert placement.difference
        decisions = placement.status.decisions
        self.shares |= dict.fromkeys(placement.difference.removed)
        self.shares |= {name: decisions[n].replicas for name, n in placement.difference.inserted.items()}
        self.placed_at = placement.revision

    def merge(self, earlier: "Pending") -> None:
        self.clusters |= earlier.clusters
        self.shares = earlier.shares | self.shares
        self.placed_at = self.placed_at or earlier.placed_at
        self.backlog = earlier.backlog


def reconcile_some(tx: Transaction, indexes: WorkIndexes, key: str, pending: Pending) -> Pending | None:
    """Returns what is still pending, or None if the work needs a full reconcile."""
    tx.apply_staged()
    work = indexes.works.get(key)
    placement = indexes.placements.get(work.placement_key) if work else None
    if not (work and placement and placement.status.satisfied and is_steady(work)):
        return None
    if key in indexes.removals or indexes.status_counts(key)["withheld", None]:
        return None
    pending = Pending(pending.clusters, dict(pending.shares), pending.placed_at, pending.backlog)
    followed_to = max(pending.placed_at, work.placed_at or 0)
    if pending.shares and pending.placed_at < followed_to:
        return None
    if placement.revision != followed_to:
        # The controller has yet to hear of a change that is in this same commit.
        if not placement.difference or placement.difference.since != followed_to:
            return None
        pending.follow(placement)
    if pending.backlog:
        return _work_off_backlog(tx, indexes, work, pending)
    return Pending() if _follow_changes(tx, indexes, work, placement, pending) else None


def _work_off_backlog(tx: Transaction, indexes: WorkIndexes, work: WorkRecord, pending: Pending) -> Pending | None:
    """The work's totals count these clusters already. Changes to others wait until the backlog is empty."""
    remaining = iter(pending.backlog.items())
    batch = dict(islice(remaining, ASSIGNMENTS_PER_TRANSACTION))
    if not batch.keys().isdisjoint(pending.clusters | pending.shares.keys()):
        return None
    snapshot = Snapshot(indexes, work, tx.now, batch)
    if len(snapshot.shares) < len(batch) or not _assign(tx, snapshot):
        return None
    _store(tx, indexes, work)
    pending.backlog = dict(remaining)
    return pending


def _follow_changes(
    tx: Transaction, indexes: WorkIndexes, work: WorkRecord, placement: PlacementRecord, pending: Pending
) -> bool:
    key, names = work.key, pending.clusters | pending.shares.keys()
    all_assigned = indexes.status_counts(key)["updated", work.generation] == work.wanted_clusters
    if not all_assigned or len(names) > ASSIGNMENTS_PER_TRANSACTION:
        return False
    present = list(indexes.assignments_on(key, names))
    before = {each.cluster: each.replicas for each in present if each.action == "Apply"}
    if any(name in placement.set_of for name in names - before.keys() - pending.shares.keys()):
        return False  # Its share is known only to the placement.
    if any(assignment_key(key, name) in indexes.kept for name in names):
        return False
    drop_departed_clusters(tx, indexes, key, present)
    # Dropping may have noted finished Jobs on the work, for a replacement.
    snapshot = Snapshot(indexes, indexes.works[key], tx.now, dict.fromkeys(names) | before | pending.shares)
    clusters = work.wanted_clusters - len(before) + len(snapshot.shares)
    if not clusters or not _assign(tx, snapshot):
        return False
    replicas = work.wanted_replicas
    if replicas is not None:
        replicas += sum(filter(None, snapshot.shares.values())) - sum(filter(None, before.values()))
    _store(tx, indexes, work.replace(placed_at=placement.revision, wanted_clusters=clusters, wanted_replicas=replicas))
    return True


def _assign(tx: Transaction, snapshot: Snapshot) -> bool:
    """Stage the assignments, unless one of these clusters would have to wait."""
    if snapshot.shrinking:
        return False
    plan = Planner(snapshot).plan()
    if plan.work.waiting:
        return False
    for cluster, assignment in plan.assignments.items():
        tx.put(ASSIGNMENT, assignment_key(snapshot.key, cluster), assignment)
    tx.apply_staged()
    return True


def _store(tx: Transaction, indexes: WorkIndexes, work: WorkRecord) -> None:
    tx.put(WORK, work.key, summarized(indexes, work, tx.now))
    for unused in indexes.unused_contents(work.key):
        tx.delete(CONTENT, unused)
