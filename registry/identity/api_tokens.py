"""API tokens for people and programs."""

import secrets
from datetime import datetime

from registry.fleet.fleet import Fleet
from registry.fleet.transaction import Transaction
from registry.fleet.view import Kind, Record
from registry.identity.callers import User, limit_to
from registry.identity.sealing import Sealer, SealingKey
from registry.identity.secret_hashes import hash_secret, secret_matches
from registry.schema.access import IssuedToken, Role, Token, TokenRequest
from registry.schema.base import quote, timestamp
from registry.schema.errors import NotFound, Unauthenticated

PREFIX = "crt1."


class TokenRecord(Record):
    id: str
    name: str
    secret_hash: str
    role: Role
    cluster_sets: list[str] | None = None
    namespaces: list[str] | None = None
    created_at: datetime
    expires_at: datetime | None = None
    bootstrap: bool = False
    """The token in `admin.token`. Its secret derives from the sealing key, so that every replica writes the same."""

    def to_wire(self) -> Token:
        return Token.model_validate(self, from_attributes=True)


TOKEN = Kind("Token", TokenRecord)


def rekeyed(token: TokenRecord, key: SealingKey) -> TokenRecord:
    """For a rotation of the sealing key, from which anyone who has it can derive the bootstrap token."""
    return token.replace(secret_hash=hash_secret(_bootstrap_secret(key, token.id))) if token.bootstrap else token


def _bootstrap_secret(key: SealingKey, token_id: str) -> str:
    return key.tag("admin-token", token_id)


class ApiTokens:
    def __init__(self, fleet: Fleet, sealer: Sealer) -> None:
        self._fleet = fleet
        self._sealer = sealer
        self.tokens = fleet.table(TOKEN)

    def authenticate(self, bearer: str) -> User:
        return self.user_of(self.record_of(bearer))

    def record_of(self, bearer: str) -> TokenRecord:
        token_id, _, secret = bearer.removeprefix(PREFIX).partition(".")
        token = self.tokens.get(token_id)
        if token is None or not secret_matches(secret, token.secret_hash):
            raise Unauthenticated("the token is not known: it is mistyped or was deleted")
        return token

    def user_of(self, token: TokenRecord) -> User:
        if token.expires_at and token.expires_at.timestamp() <= self._fleet.clock.now():
            raise Unauthenticated(f"the token expired at {token.expires_at.isoformat()}")
        actor = f"token:{token.name}:{token.id}"
        return User(token.name, actor, token.role, limit_to(token.cluster_sets), limit_to(token.namespaces))

    async def create(self, request: TokenRequest, user: User) -> IssuedToken:
        token_id, secret = secrets.token_hex(8), secrets.token_urlsafe(32)

        def decide(tx: Transaction) -> TokenRecord:
            token = TokenRecord(
                id=token_id,
                secret_hash=hash_secret(secret),
                created_at=timestamp(tx.now),
                expires_at=timestamp(tx.now + request.ttl_seconds + 1) if request.ttl_seconds else None,
                **request.model_dump(by_alias=False, exclude={"ttl_seconds"}),
            )
            tx.put(TOKEN, token_id, token)
            tx.audit(user.actor, "create", request.model_dump_json(exclude_none=True))
            return token

        token = await self._fleet.write(decide)
        return IssuedToken(token=f"{PREFIX}{token_id}.{secret}", **dict(token.to_wire()))

    async def delete(self, token_id: str, user: User) -> None:
        def decide(tx: Transaction) -> None:
            if token_id not in self.tokens:
                raise NotFound(f"there is no token with id {quote(token_id)}")
            tx.delete(TOKEN, token_id)
            tx.audit(user.actor, "delete", self.tokens[token_id].name)

        await self._fleet.write(decide)

    def bootstrap_token(self) -> str | None:
        token = self._bootstrap_record()
        return f"{PREFIX}{token.id}.{_bootstrap_secret(self._sealer.key, token.id)}" if token else None

    async def ensure_bootstrap_token(self, *, replace: bool = False) -> None:
        def decide(tx: Transaction) -> None:
            if old := self._bootstrap_record():
                if not replace:
                    return
                tx.delete(TOKEN, old.id)
            token_id = secrets.token_hex(8)
            token = TokenRecord(
                id=token_id,
                name="admin",
                secret_hash=hash_secret(_bootstrap_secret(self._sealer.key, token_id)),
                role="admin",
                created_at=timestamp(tx.now),
                bootstrap=True,
            )
            tx.put(TOKEN, token_id, token)
            tx.audit("registry", "replace" if old else "create", "the data directory's admin token")

        await self._fleet.write(decide)

    def _bootstrap_record(self) -> TokenRecord | None:
        return next((token for token in self.tokens.values() if token.bootstrap), None)
