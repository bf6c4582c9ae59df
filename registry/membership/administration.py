"""What admins do to a cluster: edit, move, approve, revoke, remove."""

from collections.abc import Callable

from registry.fleet.dry_run import DryRun
from registry.fleet.fleet import Fleet
from registry.fleet.origins import ORIGIN, forget_origin
from registry.fleet.preconditions import check_if_match
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import check_added_fields
from registry.identity.agent_tokens import CREDENTIAL
from registry.identity.callers import User
from registry.membership.cluster_sets import require_usable_set
from registry.membership.edits import apply_patch, describe_edit
from registry.membership.records import JOIN_TOKEN, SIGNED_REPORT
from registry.schema.base import quote
from registry.schema.claims import CLUSTER_SET_CLAIM
from registry.schema.clusters import ClusterPatch
from registry.schema.errors import Conflict, NotFound
from registry.schema.names import DEFAULT_CLUSTER_SET


def store_edit(tx: Transaction, old: ClusterRecord, new: ClusterRecord, actor: str, action: str) -> ClusterRecord:
    """Store and audit an edit, and advance the ETag. An edit that changes nothing is not stored."""
    if new == old:
        return old
    stored = tx.put(CLUSTER, new.name, new.replace(edited=tx.revision + 1))
    tx.audit(actor, action, describe_edit(old, new))
    return stored


class Administration:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._clusters = fleet.table(CLUSTER)
        fleet.table(ORIGIN)  # Every deletion reads it.
        self._rejoin_tokens = fleet.table(JOIN_TOKEN).group_by(lambda token: [token.rejoin] if token.rejoin else [])

    def get(self, name: str, user: User) -> ClusterRecord:
        """A cluster that the caller may not see is answered exactly as one that does not exist."""
        cluster = self._clusters.get(name)
        if cluster is None or not user.sees_set(cluster.cluster_set):
            raise NotFound(f"there is no cluster {quote(name)}")
        return cluster

    async def patch(
        self, name: str, patch: ClusterPatch, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> ClusterRecord:
        def change(tx: Transaction, cluster: ClusterRecord) -> ClusterRecord:
            check_added_fields(tx, patch)
            if "cluster_set" in patch.model_fields_set:
                cluster = self.move(tx, cluster, patch.cluster_set or DEFAULT_CLUSTER_SET, user)
            return apply_patch(cluster, patch, tx.now)

        return await self._edit(name, user, if_match, "patch", change, dry_run)

    def move(self, tx: Transaction, cluster: ClusterRecord, cluster_set: str, user: User) -> ClusterRecord:
        if cluster_set == cluster.cluster_set:
            return cluster
        require_usable_set(tx, user, cluster_set, "clusterSet")
        self._end_rejoin_tokens(tx, cluster.name)
        if credential := tx.get(CREDENTIAL, cluster.name):
            # With no run holding the epoch, the agent opens a new session. It learns its set from that, and starts
            # its features again, so that it exports to the new set and lists its imports anew.
            tx.put(CREDENTIAL, cluster.name, credential.replace(run=""))
        claims = (
            cluster.claims | {CLUSTER_SET_CLAIM: cluster_set} if CLUSTER_SET_CLAIM in cluster.claims else cluster.claims
        )
        return cluster.replace(cluster_set=cluster_set, claims=claims)

    async def approve(
        self, name: str, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> ClusterRecord:
        def admit(_: Transaction, cluster: ClusterRecord) -> ClusterRecord:
            if cluster.membership == "Revoked" and cluster.source == "Agent":
                raise Conflict(f"cluster {name} was revoked, and its key with it; issue a rejoin token", code="Revoked")
            return cluster.replace(membership="Member", pending_join=None)

        return await self._edit(name, user, if_match, "approve", admit, dry_run)

    async def revoke(self, name: str, user: User, if_match: str | None, dry_run: DryRun | None = None) -> ClusterRecord:
        def mark_revoked(tx: Transaction, cluster: ClusterRecord) -> ClusterRecord:
            if cluster.membership != "Revoked":
                self._end_rejoin_tokens(tx, name)
            return cluster.replace(membership="Revoked")

        return await self._edit(name, user, if_match, "revoke", mark_revoked, dry_run)

    async def remove(self, name: str, user: User, if_match: str | None, dry_run: DryRun | None = None) -> None:
        def decide(tx: Transaction) -> None:
            check_if_match(if_match, self.get(name, user).edited)
            self.erase(tx, name)
            tx.audit(user.actor, "remove")

        await (dry_run or self._fleet).write(decide)

    def erase(self, tx: Transaction, name: str) -> None:
        """Delete a cluster with its credential, its last report and its rejoin tokens."""
        self._end_rejoin_tokens(tx, name)
        tx.put_blob(SIGNED_REPORT, name, None)
        tx.delete(CREDENTIAL, name)
        forget_origin(tx, "Cluster", name)
        tx.delete(CLUSTER, name)

    def _end_rejoin_tokens(self, tx: Transaction, name: str) -> None:
        for token_id in self._rejoin_tokens.get(name, ()):
            tx.delete(JOIN_TOKEN, token_id)

    async def _edit(
        self,
        name: str,
        user: User,
        if_match: str | None,
        action: str,
        change: Callable[[Transaction, ClusterRecord], ClusterRecord],
        dry_run: DryRun | None,
    ) -> ClusterRecord:
        def decide(tx: Transaction) -> ClusterRecord:
            cluster = self.get(name, user)
            check_if_match(if_match, cluster.edited)
            return store_edit(tx, cluster, change(tx, cluster), user.actor, action)

        return await (dry_run or self._fleet).write(decide)
