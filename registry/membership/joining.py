"""Joining binds a name, an id and a key. Each is unique, which is checked under the write lock."""

from registry.fleet.cluster_index import ClusterIndex
from registry.fleet.fleet import Fleet
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import CREDENTIAL, AgentTokens, CredentialRecord, revoked
from registry.membership.edits import awaits_agent
from registry.membership.join_tokens import JoinTokens
from registry.membership.records import JOIN_TOKEN, SIGNED_REPORT, JoinTokenRecord
from registry.membership.reporting import awaiting_first_report
from registry.schema import jose
from registry.schema.agent import JOIN_TYPE, Admission, JoinRequest, JoinStatement
from registry.schema.base import timestamp
from registry.schema.clusters import PendingJoin
from registry.schema.errors import Conflict, Invalid, Unauthenticated
from registry.schema.limits import MAX_LABELS
from registry.schema.names import is_dns_label
from registry.schema.trust import JoinTokenText


def admission_of(cluster: ClusterRecord) -> Admission:
    return Admission(name=cluster.name, id=cluster.id, cluster_set=cluster.cluster_set, membership=cluster.membership)


class Joining:
    def __init__(
        self, fleet: Fleet, cluster_index: ClusterIndex, join_tokens: JoinTokens, agent_tokens: AgentTokens
    ) -> None:
        self._fleet = fleet
        self._clusters = cluster_index.clusters
        self._name_by_id = cluster_index.name_by_id
        self._name_by_thumbprint = agent_tokens.name_by_thumbprint
        self._join_tokens = join_tokens

    async def join(self, request: JoinRequest) -> Admission:
        # 1. The caller holds the key, and means to use it with this token.
        try:
            text = JoinTokenText.parse(request.token)
        except ValueError as error:
            raise Unauthenticated(str(error), code="JoinTokenInvalid") from None
        key = jose.import_public_key(request.public_key)
        thumbprint = key.thumbprint()
        statement = jose.verify(request.proof, key, JOIN_TYPE, JoinStatement)
        if statement.token_id != text.id:
            raise jose.BadSignature("the proof was made for another join token")
        # 2. Check the token first, so that an anonymous caller causes no write and cannot probe for taken names.
        if repeated := self._repeated_join(statement, thumbprint):
            return repeated
        self._join_tokens.usable(text)

        def decide(tx: Transaction) -> Admission:
            # 3. Repeat those checks under the write lock.
            if repeated := self._repeated_join(statement, thumbprint):
                return repeated
            token = self._join_tokens.usable(text)
            cluster = self._rejoined(token, statement) if token.rejoin else self._new(tx, token, statement)
            if holder := self._name_by_thumbprint.get(thumbprint):
                raise Conflict(f"this key already belongs to cluster {holder}", code="KeyTaken")
            # 4. Spend the token and bind the key. A rejoin replaces the old key, which stops working.
            name = cluster.name
            tx.put(JOIN_TOKEN, token.id, token.replace(uses_left=token.uses_left - 1))
            tx.put(
                CREDENTIAL, name, CredentialRecord(name=name, thumbprint=thumbprint, public_key=jose.public_jwk(key))
            )
            tx.put_blob(SIGNED_REPORT, name, None)
            cluster = cluster.replace(key_thumbprint=thumbprint, heard_at=tx.now, edited=tx.revision + 1)
            if cluster.membership == "Pending":
                join = PendingJoin(time=timestamp(tx.now), token_id=token.id, token_created_by=token.created_by)
                cluster = cluster.replace(pending_join=join)
            tx.put(CLUSTER, name, awaiting_first_report(cluster, tx.now))
            tx.audit(
                f"join-token:{token.id}", "rejoin" if token.rejoin else "join", f"id {cluster.id}, key {thumbprint}"
            )
            return admission_of(cluster)

        return await self._fleet.write(decide)

    def _repeated_join(self, statement: JoinStatement, thumbprint: str) -> Admission | None:
        """The same answer again for an agent that retries a successful join. It does not use the token."""
        cluster = self._clusters.get(self._name_by_thumbprint.get(thumbprint, ""))
        if cluster is None or cluster.id != statement.id or statement.name not in (None, cluster.name):
            return None
        if cluster.membership == "Revoked":
            raise revoked(cluster.name)
        return admission_of(cluster)

    def _new(self, tx: Transaction, token: JoinTokenRecord, statement: JoinStatement) -> ClusterRecord:
        if awaited := self._awaited(token, statement):
            # Its labels were meant for one cluster, and any holder of this token could give that name or id. So an
            # admin has to approve it, whatever the token says.
            return self._taken_over(awaited, statement, token, token.labels | awaited.labels)
        name = statement.name or statement.id
        if not is_dns_label(name):
            raise Invalid(f"name: the id {name} is not a DNS label, so it cannot be the name too; pass --name")
        self._refuse_taken_id(statement.id, token)
        if name in self._clusters:
            raise Conflict(
                f"the name {name} is taken; pass another with --name, or ask an admin for a rejoin token for it",
                code="NameTaken",
            )
        return ClusterRecord(
            name=name,
            id=statement.id,
            cluster_set=token.cluster_set,
            source="Agent",
            membership="Member" if token.auto_approve else "Pending",
            created_at=timestamp(tx.now),
            edited=0,
            labels=token.labels,
        )

    def _awaited(self, token: JoinTokenRecord, statement: JoinStatement) -> ClusterRecord | None:
        cluster = self._clusters.get(statement.name or self._name_by_id.get(statement.id, statement.id))
        fits = cluster and cluster.cluster_set == token.cluster_set and cluster.id in (cluster.name, statement.id)
        return cluster if cluster and fits and awaits_agent(cluster) else None

    def _rejoined(self, token: JoinTokenRecord, statement: JoinStatement) -> ClusterRecord:
        cluster = self._clusters[token.rejoin or ""]
        # A declared cluster whose id was never given has its name as a placeholder.
        id_is_open = cluster.source == "Declared" and cluster.id == cluster.name
        if (
            statement.name not in (None, cluster.name)
            or (statement.id != cluster.id and not id_is_open)
            or token.cluster_set != cluster.cluster_set
        ):
            raise Conflict(
                f"this token is for cluster {cluster.name} with id {cluster.id} in set {token.cluster_set}, "
                f"not for {statement.name or cluster.name} with id {statement.id}",
                code="RejoinMismatch",
            )
        still_pending = cluster.membership == "Pending" and not (token.auto_approve or awaits_agent(cluster))
        cluster = self._taken_over(cluster, statement, token, cluster.labels | token.labels)
        return cluster.replace(membership="Pending" if still_pending else "Member")

    def _taken_over(
        self, cluster: ClusterRecord, statement: JoinStatement, token: JoinTokenRecord, labels: dict[str, str]
    ) -> ClusterRecord:
        if statement.id != cluster.id:
            self._refuse_taken_id(statement.id, token)
        if len(labels) > MAX_LABELS:
            raise Invalid(f"labels: with the token's, cluster {cluster.name} would have more than {MAX_LABELS}")
        return cluster.replace(id=statement.id, source="Agent", labels=labels)

    def _refuse_taken_id(self, cluster_id: str, token: JoinTokenRecord) -> None:
        if holder := self._name_by_id.get(cluster_id):
            by = f"cluster {holder}" if self._clusters[holder].cluster_set == token.cluster_set else "another set"
            raise Conflict(
                f"the id {cluster_id} is taken by {by}; if this is that cluster and it lost its key, "
                "ask an admin for a rejoin token",
                code="IdTaken",
            )
