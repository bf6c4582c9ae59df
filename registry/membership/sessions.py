"""What a member does with its key: open a session, heartbeat, rotate the key, and leave.

An agent opens a session by signing a nonce, and gets a short-lived access token. Three values order its reports:

- The run is an id that the agent picks each time that it becomes the leader in its cluster.
- The epoch is a fencing token. The registry increments it for each new run, and accepts reports only from the current
  one, so a deposed leader or a cloned cluster cannot overwrite newer data. An agent that only renews its token names
  the epoch that it has, and keeps it.
- The sequence numbers the reports within an epoch, so a replayed or delayed report changes nothing.

Each heartbeat reply gives the epoch's `standing`: Current; Superseded, if a newer run is alive; or Vacant, if the newer
run has gone silent, the database was restored or the cluster was moved to another set, in which case the agent may open
a new epoch.
"""

from typing import Literal

from registry.fleet.fleet import Fleet
from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.rate_limits import TokenBuckets
from registry.fleet.records import CLUSTER
from registry.fleet.transaction import Transaction
from registry.identity.agent_tokens import ACCESS_SECONDS, CREDENTIAL, AgentTokens, CredentialRecord
from registry.identity.callers import Agent
from registry.identity.trust import TrustPublisher
from registry.membership.administration import Administration
from registry.membership.joining import admission_of
from registry.schema import agent as protocol
from registry.schema import jose
from registry.schema.errors import Conflict


class Sessions:
    def __init__(
        self,
        fleet: Fleet,
        heartbeats: HeartbeatTracker,
        tokens: AgentTokens,
        trust: TrustPublisher,
        administration: Administration,
        reportable_labels: list[str],
    ) -> None:
        self._fleet = fleet
        self._heartbeats = heartbeats
        self._tokens = tokens
        self._trust = trust
        self._administration = administration
        self._reportable_labels = reportable_labels
        self._clusters = fleet.table(CLUSTER)
        self._credentials = tokens.credentials
        self._heartbeat_seconds = heartbeats.lease_seconds / 4
        self._openings = TokenBuckets(per_second=10, burst=200)

    async def open(self, request: protocol.SessionRequest) -> protocol.Session:
        thumbprint = str(jose.unsafe_peek(request.proof)[0].get("kid"))
        name = self._tokens.holder_of(thumbprint).name
        key = jose.import_public_key(self._credentials[name].public_key)
        statement = jose.verify(request.proof, key, protocol.SESSION_TYPE, protocol.SessionStatement)
        # Checked before the nonce, which is a write, and charged after, so that a replay uses up none of the budget.
        self._openings.spend(name, "sessions for this cluster", 0)
        await self._tokens.spend_nonce(statement.nonce)
        self._openings.charge(name)
        run = statement.run or ""

        def open_epoch(tx: Transaction) -> int:
            credential = self._credentials[self._tokens.holder_of(thumbprint).name]
            opened = credential.replace(epoch=credential.epoch + 1, run=run, opened_at=tx.now, sequence=0)
            return tx.put(CREDENTIAL, name, opened).epoch

        epoch = (statement.epoch or await self._fleet.write(open_epoch)) if run else 0
        return protocol.Session(
            access_token=self._tokens.issue_access(thumbprint, epoch, run),
            expires_in=ACCESS_SECONDS,
            epoch=epoch,
            heartbeat_seconds=self._heartbeat_seconds,
            reportable_labels=self._reportable_labels,
            state_fields=protocol.ADDED_STATE_FIELDS,
            protocol_version=protocol.PROTOCOL_VERSION,
            **dict(admission_of(self._clusters[self._tokens.holder_of(thumbprint).name])),
        )

    async def heartbeat(self, agent: Agent) -> protocol.HeartbeatReply:
        if not agent.run:
            raise Conflict("this session has no run, so it cannot heartbeat", code="EpochSuperseded")
        credential = self._credentials[agent.name]
        if not credential.is_current(agent):
            # Its epoch may have just been opened on another replica.
            await self._fleet.follower.catch_up()
            credential = self._credentials[self._tokens.holder_of(agent.key_thumbprint).name]
        standing = self._standing(agent, credential)
        self._heartbeats.hear(agent.name, superseded=standing == "Superseded")
        return protocol.HeartbeatReply(
            membership="Member" if agent.admitted else "Pending",
            standing=standing,
            sequence=credential.sequence,
            heartbeat_seconds=self._heartbeat_seconds,
            trust_version=self._trust.version,
            identity_version=self._clusters[agent.name].edited,
            protocol_version=protocol.PROTOCOL_VERSION,
            time=self._fleet.clock.now(),
        )

    async def rotate_key(self, agent: Agent, request: protocol.KeyRotationRequest) -> None:
        old_key = jose.import_public_key(self._credentials[agent.name].public_key)
        new_key = jose.import_public_key(request.public_key)
        thumbprint = new_key.thumbprint()
        expected = protocol.RotationStatement(old_thumbprint=agent.key_thumbprint, new_thumbprint=thumbprint)
        # An access token alone must not be enough to take over the identity permanently.
        for proof, key in ((request.old_key_proof, old_key), (request.new_key_proof, new_key)):
            if jose.verify(proof, key, protocol.ROTATION_TYPE, protocol.RotationStatement) != expected:
                raise jose.BadSignature("the proof is for other keys")

        def decide(tx: Transaction) -> None:
            name = self._sole_holder(agent, "rotate its key")
            if thumbprint in self._tokens.name_by_thumbprint:
                raise Conflict("the new key is already in use", code="KeyTaken")
            rotated = self._credentials[name].replace(thumbprint=thumbprint, public_key=jose.public_jwk(new_key))
            tx.put(CREDENTIAL, name, rotated)
            tx.put(CLUSTER, name, self._clusters[name].replace(key_thumbprint=thumbprint))
            tx.audit(agent.actor, "rotate-key", f"key {thumbprint}")

        await self._fleet.write(decide)

    async def leave(self, agent: Agent) -> None:
        def decide(tx: Transaction) -> None:
            self._administration.erase(tx, self._sole_holder(agent, "leave"))
            tx.audit(agent.actor, "leave")

        await self._fleet.write(decide)

    def _standing(self, agent: Agent, credential: CredentialRecord) -> Literal["Current", "Superseded", "Vacant"]:
        if credential.is_current(agent):
            return "Current"
        if not credential.run:
            return "Vacant"
        restored = agent.epoch > credential.epoch
        silence = self._heartbeats.silence(credential.opened_at, self._heartbeats.seen.get(agent.name, 0))
        return "Vacant" if restored or silence > self._heartbeats.lease_seconds else "Superseded"

    def _sole_holder(self, agent: Agent, action: str) -> str:
        """The agent's cluster. Refuses while two clusters share the key, since the action would affect both."""
        name = self._tokens.holder_of(agent.key_thumbprint).name
        if self._clusters[name].condition("IdentityConflict"):
            raise Conflict(
                f"two live clusters hold the key of {name}, so neither may {action}; "
                "run 'claims-agent leave --local' on the copy",
                code="IdentityConflict",
            )
        return name
