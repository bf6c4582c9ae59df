"""Removes the exports of clusters that are no longer members, and expires the endpoints of those gone silent.

Expiry is only a mark on an export. The slices stay, so a source that comes back is in use again at once.
"""

from functools import partial

from registry.core import Core
from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import CredentialRecord
from registry.services.catalog import Catalog, one_turn
from registry.services.records import EXPORT, PUBLISHER

EXPIRY_LEASES = 2


class ExportController:
    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core = core
        self._clusters = core.cluster_index.clusters
        self._catalog = catalog
        self._lease = core.heartbeats.lease_seconds
        self._live_exports = catalog.exports.group_by(lambda each: [] if each.expired else [each.cluster])
        self._expired_exports = catalog.exports.group_by(lambda each: [each.cluster] if each.expired else [])
        self._last_shared: dict[str, float] = {}
        """When each lost member's silence was last that of most of its set."""

    async def check(self) -> None:
        publishers = self._catalog.publishers
        departed = [name for name, _ in publishers.items() if self._has_departed(name)]
        lost = {name: publishers[name].cluster_set for name in self._live_exports if self._is_lost(name)}
        back = [name for name in self._expired_exports if self._is_back(name)]
        steps = [
            *(partial(self._remove, name) for name in departed),
            *(partial(self._expire, name) for name in lost.keys() - self._spared(lost)),
            *(partial(self._restore, name) for name in back),
        ]
        for step in steps:
            while await self._core.fleet.write(step):
                pass

    def _has_departed(self, name: str) -> bool:
        publisher = self._catalog.publishers.get(name)
        return publisher is not None and not publisher.belongs_to(self._clusters.get(name))

    def _credential(self, name: str) -> CredentialRecord | None:
        """Of a publisher that is still a member."""
        is_member = name in self._catalog.publishers and not self._has_departed(name)
        return self._core.agent_tokens.credentials.get(name) if is_member else None

    def _has_published(self, credential: CredentialRecord) -> bool:
        """An agent that was restarted without the feature still heartbeats, but nobody keeps its endpoints true."""
        publisher = self._catalog.publishers[credential.name]
        return (publisher.epoch, publisher.run) == (credential.epoch, credential.run)

    def _is_lost(self, name: str) -> bool:
        if not (credential := self._credential(name)):
            return False
        cluster, silence, limit = self._clusters[name], self._core.heartbeats.silence, EXPIRY_LEASES * self._lease
        if cluster.condition("Unreachable"):
            return silence(cluster.heard_at or 0) > limit
        return not self._has_published(credential) and silence(credential.opened_at) > limit

    def _is_back(self, name: str) -> bool:
        credential = self._credential(name)
        return bool(
            credential and self._has_published(credential) and not self._clusters[name].condition("Unreachable")
        )

    def _spared(self, lost: dict[str, str]) -> set[str]:
        """While most of the set is silent with them, and for a lease more, since not all will return at once."""
        now = self._core.fleet.clock.now()
        silences = {cluster_set: self._core.liveness.outage_detector(cluster_set) for cluster_set in set(lost.values())}
        self._last_shared = {name: at for name, at in self._last_shared.items() if now - at <= self._lease}
        self._last_shared |= {name: now for name, cluster_set in lost.items() if silences[cluster_set].is_shared(name)}
        return set(self._last_shared)

    # Each of these rechecks its premise, does one transaction's worth, and says whether to go on.

    def _remove(self, name: str, tx: Transaction) -> bool:
        if not self._has_departed(name):
            return False
        keys = one_turn(self._catalog.exports_of.get(name, ()), self._catalog.cost_of_withdrawal)
        for key in keys:
            self._catalog.withdraw(tx, key)
        self._catalog.merge_again(tx, keys)
        if not keys:
            tx.delete(PUBLISHER, name)
        return bool(keys)

    def _expire(self, name: str, tx: Transaction) -> bool:
        return self._is_lost(name) and self._mark(tx, self._live_exports.get(name, set()), expired=True)

    def _restore(self, name: str, tx: Transaction) -> bool:
        return self._is_back(name) and self._mark(tx, self._expired_exports.get(name, set()), expired=False)

    def _mark(self, tx: Transaction, export_keys: set[str], *, expired: bool) -> bool:
        keys = one_turn(export_keys, self._catalog.cost_of_merge)
        for key in keys:
            tx.put(EXPORT, key, self._catalog.exports[key].replace(expired=expired))
        self._catalog.merge_again(tx, keys)
        return bool(keys)
