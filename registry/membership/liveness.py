"""Derives clusters' conditions from their heartbeats, as the node lifecycle controller does for nodes.

The leader calls `check` periodically. It sets and clears Unreachable, clears NotReady once a cluster has been healthy
for half a lease, and sets IdentityConflict while two agents use one key. Only these changes are written to the log.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from registry.fleet.fleet import Fleet
from registry.fleet.follower import MAX_LAG_SECONDS
from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.fleet.view import Change
from registry.identity.agent_tokens import CREDENTIAL
from registry.membership.outage import MassOutageDetector
from registry.schema.base import timestamp
from registry.store.replicas import forget_batches

_PER_TRANSACTION = 200
_CONFLICT = (
    "two live agents hold this cluster's key, as after cloning it from a backup; only the one that started last is "
    "heard. Run 'claims-agent leave --local' on the copy; or revoke the cluster, then give the original a rejoin token"
)


class Liveness:
    def __init__(self, fleet: Fleet, heartbeats: HeartbeatTracker) -> None:
        self._fleet = fleet
        self._heartbeats = heartbeats
        self._lease = heartbeats.lease_seconds
        self._clusters = fleet.table(CLUSTER)
        self._credentials = fleet.table(CREDENTIAL)
        self._groups = self._clusters.group_by(_groups_of)
        self._next_sweep = 0.0
        self._pruned_at = 0.0
        self._checked_dates_since = 0.0
        fleet.feed.subscribe(self._on_changes)

    def outage_detector(self, cluster_set: str | None = None) -> MassOutageDetector:
        """For one set or the whole fleet. It visits every cluster, so build it once a pass, not once an item."""
        clusters = (cluster for cluster in self._clusters.values() if cluster_set in (None, cluster.cluster_set))
        return MassOutageDetector(self._heartbeats, clusters)

    async def check(self) -> None:
        heartbeats = self._heartbeats
        to_check = {*self._overdue(), *self._groups.get("recheck", ()), *heartbeats.seen_superseded}
        to_check.update(
            name for name in self._groups.get("unreachable", ()) if self._is_recent(heartbeats.seen.get(name, 0))
        )
        listening_since = heartbeats.listening_since
        if listening_since != self._checked_dates_since:  # As after each jump of the clock.
            to_check.update(name for name, each in self._clusters.items() if self._redated(each) is not each)
        now = self._fleet.clock.now()
        due = [
            name for name in to_check if name in self._clusters and self._evaluate(name, now) != self._clusters[name]
        ]
        try:
            for start in range(0, len(due), _PER_TRANSACTION):
                await self._fleet.write(partial(self._store_conditions, due[start : start + _PER_TRANSACTION]))
        except BaseException:
            self._next_sweep = 0
            raise
        self._checked_dates_since = listening_since
        await self._prune()

    def _overdue(self) -> list[str]:
        """The members whose lease has expired. The fleet is scanned only when the oldest lease could have."""
        # A sweep that is further off than this was scheduled before the clock was set back, so it is due now.
        if 0 < self._next_sweep - self._heartbeats.observed_until <= self._lease + MAX_LAG_SECONDS:
            return []
        heard = {name: self._heard_at(self._clusters[name]) for name in self._groups.get("reachable", ())}
        oldest = min(heard.values(), default=self._heartbeats.observed_until)
        self._next_sweep = max(oldest, self._heartbeats.listening_since) + self._lease
        return [name for name, heard_at in heard.items() if self._heartbeats.silence(heard_at) > self._lease]

    def _store_conditions(self, names: list[str], tx: Transaction) -> None:
        for name in names:
            if name in self._clusters:
                tx.put(CLUSTER, name, self._evaluate(name, tx.now))

    def _evaluate(self, name: str, now: float) -> ClusterRecord:
        """The cluster's record with the conditions that it should have now."""
        cluster = self._clusters[name]
        if cluster.source != "Agent":
            return cluster
        cluster = self._redated(cluster)
        heard_at = self._heard_at(cluster)
        if cluster.condition("Unreachable"):
            if heard_at > (cluster.heard_at or 0) and self._is_recent(heard_at):
                cluster = cluster.without_condition("Unreachable").replace(heard_at=heard_at)
        elif self._heartbeats.silence(heard_at) > self._lease:
            message = f"no heartbeat for more than {self._lease:g} s"
            cluster = cluster.with_condition("Unreachable", "LeaseExpired", message, now).replace(heard_at=heard_at)
        if cluster.healthy_since and now - cluster.healthy_since >= self._lease / 2:
            cluster = cluster.without_condition("NotReady").replace(healthy_since=None)
        return self._detect_clones(cluster, now)

    def _redated(self, cluster: ClusterRecord) -> ClusterRecord:
        """Times from before the clock was set back would delay every deadline that counts from them."""
        is_future, since = self._heartbeats.is_future, self._heartbeats.listening_since
        if is_future(cluster.heard_at):
            cluster = cluster.replace(heard_at=since)
        if is_future(cluster.healthy_since):
            cluster = cluster.replace(healthy_since=since)
        if cluster.conditions and any(is_future(each.last_transition_time.timestamp()) for each in cluster.conditions):
            conditions = (
                each.replace(last_transition_time=min(each.last_transition_time, timestamp(since)))
                for each in cluster.conditions
            )
            cluster = cluster.replace(conditions=tuple(conditions))
        return cluster

    def _detect_clones(self, cluster: ClusterRecord, now: float) -> ClusterRecord:
        """A restart ends the old epoch at once. If it still heartbeats a lease later, the cluster was cloned."""
        superseded = self._heartbeats.seen_superseded.get(cluster.name, 0)
        both_heard = min(superseded, self._heartbeats.seen.get(cluster.name, 0))
        if self._heartbeats.silence(superseded) > self._lease:
            return cluster.without_condition("IdentityConflict")
        if both_heard > self._credentials[cluster.name].opened_at + self._lease and self._is_recent(both_heard):
            return cluster.with_condition("IdentityConflict", "TwoLiveCopies", _CONFLICT, now)
        return cluster

    def _heard_at(self, cluster: ClusterRecord) -> float:
        heartbeats = self._heartbeats
        return max(
            cluster.heard_at or 0, heartbeats.seen.get(cluster.name, 0), heartbeats.seen_superseded.get(cluster.name, 0)
        )

    def _is_recent(self, heard_at: float) -> bool:
        return self._heartbeats.observed_until - heard_at <= self._lease

    async def _prune(self) -> None:
        """Delete old heartbeat batches. Each heartbeat in them is superseded by now, or in its cluster's record."""
        heartbeats = self._heartbeats
        is_due = abs(heartbeats.observed_until - self._pruned_at) > self._lease / 4
        if heartbeats.silence(0) > 2 * self._lease and is_due:
            self._pruned_at = heartbeats.observed_until
            after = self._fleet.clock.now() + self._lease + MAX_LAG_SECONDS
            before = heartbeats.observed_until - 1.25 * self._lease
            for name in [name for name, heard_at in heartbeats.seen_superseded.items() if heard_at < before]:
                del heartbeats.seen_superseded[name]
            await self._fleet.database.write(lambda connection: forget_batches(connection, before=before, after=after))

    def _on_changes(self, changes: Sequence[Change[Any]]) -> None:
        for change in changes:
            if change.kind is CLUSTER:
                if change.new is None:
                    self._heartbeats.forget(change.key)
                elif change.new.heard_at:
                    self._next_sweep = min(self._next_sweep, self._heard_at(change.new) + self._lease)


def _groups_of(cluster: ClusterRecord) -> list[str]:
    if cluster.source != "Agent":
        return []
    groups = ["unreachable" if cluster.condition("Unreachable") else "reachable"]
    return [*groups, "recheck"] if cluster.healthy_since or cluster.condition("IdentityConflict") else groups
