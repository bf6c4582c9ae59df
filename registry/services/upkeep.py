"""Removes the exports of clusters that are no longer members, and expires the endpoints of those gone silent.

Expiry is only a mark on an export. The slices stay, so a source that comes back is in use again at once.
"""

from functools import partial
from itertools import islice

from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import CredentialRecord
from registry.membership.core import Core
from registry.services.catalog import Catalog
from registry.services.records import EXPORT, PUBLISHER

EXPIRY_LEASES = 2

_PER_TRANSACTION = 50


class Upkeep:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._clusters = core.directory.clusters
        self._catalog = catalog = core.feature(Catalog)
        self._lease = core.presence.lease_seconds
        self._live_exports = catalog.exports.group_by(lambda each: [] if each.expired else [each.cluster])
        self._expired_exports = catalog.exports.group_by(lambda each: [each.cluster] if each.expired else [])
        self._last_mostly_silent: dict[str, float] = {}
        core.duties.every(core.presence.flush_seconds / 2, "services", self.check)

    async def check(self) -> None:
        publishers = self._catalog.publishers
        departed = [name for name, _ in publishers.items() if self._has_departed(name)]
        lost = {name: publishers[name].cluster_set for name in self._live_exports if self._is_lost(name)}
        back = [name for name in self._expired_exports if self._is_back(name)]
        spared = {cluster_set for cluster_set in set(lost.values()) if self._is_spared(cluster_set)}
        steps = [
            *(partial(self._remove, name) for name in departed),
            *(partial(self._expire, name) for name, cluster_set in lost.items() if cluster_set not in spared),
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
        cluster, silence, limit = self._clusters[name], self._core.presence.silence, EXPIRY_LEASES * self._lease
        if cluster.condition("Unreachable"):
            return silence(cluster.heard_at or 0) > limit
        return not self._has_published(credential) and silence(credential.opened_at) > limit

    def _is_back(self, name: str) -> bool:
        credential = self._credential(name)
        return bool(
            credential and self._has_published(credential) and not self._clusters[name].condition("Unreachable")
        )

    def _is_spared(self, cluster_set: str) -> bool:
        """While most of the set is silent, and for a lease more, since its members will not all return at once."""
        now = self._core.fleet.clock.now()
        if self._core.liveness.mostly_silent(cluster_set):
            self._last_mostly_silent[cluster_set] = now
        return now - self._last_mostly_silent.get(cluster_set, 0) <= self._lease

    # Each of these rechecks its premise, does one transaction's worth, and says whether to go on.

    def _remove(self, name: str, tx: Transaction) -> bool:
        if not self._has_departed(name):
            return False
        keys = list(islice(self._catalog.exports_of.get(name, ()), _PER_TRANSACTION))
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
        keys = list(islice(export_keys, _PER_TRANSACTION))
        for key in keys:
            tx.put(EXPORT, key, self._catalog.exports[key].replace(expired=expired))
        self._catalog.merge_again(tx, keys)
        return bool(keys)
