"""Join tokens: hashed at rest, expiring, counted and revocable."""

import math
import secrets

from registry.fleet.fleet import Fleet
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.identity.secret_hashes import hash_secret, secret_matches
from registry.identity.trust import TrustPublisher
from registry.membership.administration import Administration
from registry.membership.cluster_sets import require_usable_set
from registry.membership.edits import refuse_reserved
from registry.membership.records import JOIN_TOKEN, JoinTokenRecord
from registry.schema.access import IssuedJoinToken, JoinTokenRequest
from registry.schema.base import quote, timestamp
from registry.schema.errors import Invalid, NotFound, Unauthenticated
from registry.schema.trust import JoinTokenText

# Long enough that an agent is told that its token expired, not that it is unknown.
_KEPT_AFTER_EXPIRY_SECONDS = 7 * 86400
_REMEDY = "ask an admin for a new one"


class JoinTokens:
    def __init__(self, fleet: Fleet, administration: Administration, trust: TrustPublisher, public_url: str) -> None:
        self._fleet = fleet
        self._administration = administration
        self._trust = trust
        self._public_url = public_url
        self.tokens = fleet.table(JOIN_TOKEN)

    async def create(self, request: JoinTokenRequest, user: User) -> IssuedJoinToken:
        refuse_reserved("labels", request.labels)
        token_id, secret = secrets.token_hex(8), secrets.token_urlsafe(32)

        def decide(tx: Transaction) -> JoinTokenRecord:
            cluster_set = self._set_to_rejoin(request, request.rejoin, user) if request.rejoin else request.cluster_set
            require_usable_set(tx, user, cluster_set, "clusterSet")
            token = JoinTokenRecord(
                id=token_id,
                secret_hash=hash_secret(secret),
                cluster_set=cluster_set,
                labels=request.labels,
                auto_approve=request.auto_approve,
                uses_left=request.uses,
                rejoin=request.rejoin,
                expires_at=timestamp(math.ceil(tx.now + request.ttl_seconds)),
                created_by=user.name,
            )
            tx.put(JOIN_TOKEN, token_id, token)
            tx.audit(user.actor, "create", token.to_wire().model_dump_json(exclude={"id"}, exclude_none=True))
            return token

        token = await self._fleet.write(decide)
        text = JoinTokenText(token_id, secret, self._trust.pin)
        return IssuedJoinToken(token=text.reveal(), registry=self._public_url, **dict(token.to_wire()))

    async def revoke(self, token_id: str, user: User) -> None:
        def decide(tx: Transaction) -> None:
            if token_id not in self.tokens or not user.sees_set(self.tokens[token_id].cluster_set):
                raise NotFound(f"there is no join token with id {quote(token_id)}")
            tx.delete(JOIN_TOKEN, token_id)
            tx.audit(user.actor, "revoke")

        await self._fleet.write(decide)

    def usable(self, text: JoinTokenText) -> JoinTokenRecord:
        token = self.tokens.get(text.id)
        if token is None or not secret_matches(text.secret, token.secret_hash):
            raise Unauthenticated(f"the join token is not known or was revoked; {_REMEDY}", code="JoinTokenInvalid")
        if token.expires_at.timestamp() <= self._fleet.clock.now():
            when = token.expires_at.isoformat()
            raise Unauthenticated(f"the join token expired at {when}; {_REMEDY}", code="JoinTokenExpired")
        if token.uses_left < 1:
            raise Unauthenticated(f"the join token has been used up; {_REMEDY}", code="JoinTokenSpent")
        return token

    async def prune(self) -> None:
        def decide(tx: Transaction) -> None:
            now = self._fleet.clock.earliest()
            for token in self.tokens.values():
                if now - token.expires_at.timestamp() > _KEPT_AFTER_EXPIRY_SECONDS:
                    tx.delete(JOIN_TOKEN, token.id)

        await self._fleet.write(decide)

    def _set_to_rejoin(self, request: JoinTokenRequest, name: str, user: User) -> str:
        cluster_set = self._administration.get(name, user).cluster_set
        if "cluster_set" in request.model_fields_set and request.cluster_set != cluster_set:
            raise Invalid(f"clusterSet: {name} is in {cluster_set}; to change sets it must leave and join again")
        if request.uses != 1:
            raise Invalid("uses: a rejoin token works once")
        return cluster_set
