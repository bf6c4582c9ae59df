"""The export controller: removes the exports of former members, and expires those of members that stopped publishing.

It runs periodically in the leader. Expiry only marks an export. Its slices stay, so they are in use again as soon as
the cluster recovers. Nothing expires during a mass outage, which more likely means that the registry is cut off.
"""

from functools import partial

from registry.core import Core
from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import CredentialRecord
from registry.services.indexes import ServiceIndexes
from registry.services.reconciler import ServiceReconciler, take_batch
from registry.services.records import EXPORT, PUBLISHER

EXPIRY_LEASES = 2


class ExportController:
    def __init__(self, core: Core, indexes: ServiceIndexes, reconciler: ServiceReconciler) -> None:
        self._core = core
        self._clusters = core.cluster_index.clusters
        self._indexes = indexes
        self._reconciler = reconciler
        self._lease = core.heartbeats.lease_seconds
        self._live_exports = indexes.exports.group_by(lambda each: [] if each.expired else [each.cluster])
        self._expired_exports = indexes.exports.group_by(lambda each: [each.cluster] if each.expired else [])
        self._outage_seen_at: dict[str, float] = {}
        """When each stale member was last seen to be part of a mass outage."""
        self._has_merged_again = False

    async def check(self) -> None:
        if not self._has_merged_again:
            await self._merge_conflicts_again()
        publishers = self._indexes.publishers
        departed = [name for name, _ in publishers.items() if self._has_departed(name)]
        stale = {name: publishers[name].cluster_set for name in self._live_exports if self._is_stale(name)}
        recovered = [name for name in self._expired_exports if self._has_recovered(name)]
        steps = [
            *(partial(self._remove, name) for name in departed),
            *(partial(self._expire, name) for name in stale.keys() - self._in_mass_outage(stale)),
            *(partial(self._restore, name) for name in recovered),
        ]
        for step in steps:
            while await self._core.fleet.write(step):
                pass

    async def _merge_conflicts_again(self) -> None:
        """An earlier release may have stored less about a conflict. What comes out the same is not written."""
        keys = [f"{key}/{each.exports[0].cluster}" for key, each in self._indexes.services.items() if each.conflicts]
        for key in keys:
            await self._core.fleet.write(partial(self._reconciler.reconcile, export_keys=[key]))
        self._has_merged_again = True

    def _has_departed(self, name: str) -> bool:
        publisher = self._indexes.publishers.get(name)
        return publisher is not None and not publisher.belongs_to(self._clusters.get(name))

    def _credential(self, name: str) -> CredentialRecord | None:
        """The publisher's credential, if it is still a member."""
        is_member = name in self._indexes.publishers and not self._has_departed(name)
        return self._core.agent_tokens.credentials.get(name) if is_member else None

    def _has_published(self, credential: CredentialRecord) -> bool:
        """Whether the agent's current run has published. One restarted without the feature still sends heartbeats."""
        publisher = self._indexes.publishers[credential.name]
        return (publisher.epoch, publisher.run) == (credential.epoch, credential.run)

    def _is_stale(self, name: str) -> bool:
        if not (credential := self._credential(name)):
            return False
        cluster, silence, limit = self._clusters[name], self._core.heartbeats.silence, EXPIRY_LEASES * self._lease
        if cluster.condition("Unreachable"):
            return silence(cluster.heard_at or 0) > limit
        return not self._has_published(credential) and silence(credential.opened_at) > limit

    def _has_recovered(self, name: str) -> bool:
        credential = self._credential(name)
        return bool(
            credential and self._has_published(credential) and not self._clusters[name].condition("Unreachable")
        )

    def _in_mass_outage(self, stale: dict[str, str]) -> set[str]:
        """Clusters that are silent with most of their set, or were within a lease: not all will return at once."""
        now = self._core.fleet.clock.now()
        detectors = {
            cluster_set: self._core.liveness.outage_detector(cluster_set) for cluster_set in set(stale.values())
        }
        self._outage_seen_at = {name: at for name, at in self._outage_seen_at.items() if now - at <= self._lease}
        self._outage_seen_at |= {
            name: now for name, cluster_set in stale.items() if detectors[cluster_set].is_shared(name)
        }
        return set(self._outage_seen_at)

    # Each of these rechecks its condition under the write lock, handles one batch, and returns whether to go on.

    def _remove(self, name: str, tx: Transaction) -> bool:
        if not self._has_departed(name):
            return False
        keys = take_batch(self._indexes.exports_of.get(name, ()), self._reconciler.cost_of_withdrawal)
        for key in keys:
            self._reconciler.withdraw(tx, key)
        self._reconciler.reconcile(tx, keys)
        if not keys:
            tx.delete(PUBLISHER, name)
        return bool(keys)

    def _expire(self, name: str, tx: Transaction) -> bool:
        return self._is_stale(name) and self._mark(tx, self._live_exports.get(name, set()), expired=True)

    def _restore(self, name: str, tx: Transaction) -> bool:
        return self._has_recovered(name) and self._mark(tx, self._expired_exports.get(name, set()), expired=False)

    def _mark(self, tx: Transaction, export_keys: set[str], *, expired: bool) -> bool:
        keys = take_batch(export_keys, self._reconciler.cost_of_merge)
        for key in keys:
            tx.put(EXPORT, key, self._indexes.exports[key].replace(expired=expired))
        self._reconciler.reconcile(tx, keys)
        return bool(keys)
