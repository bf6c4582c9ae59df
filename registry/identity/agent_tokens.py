"""Authenticates agents: each member's public key, the nonces that it signs, and its short-lived access tokens.

Nonces and access tokens are not stored when issued. They carry a MAC made with the sealing key, so any replica can
check them from memory. Only used nonces are stored, to prevent replay.
"""

import secrets

from pydantic import Field

from registry.fleet.fleet import Fleet
from registry.fleet.records import CLUSTER
from registry.fleet.view import Kind, Record
from registry.identity.callers import Agent
from registry.identity.sealing import Sealer
from registry.schema.base import is_none
from registry.schema.errors import Forbidden, Unauthenticated
from registry.schema.jose import Jwk
from registry.schema.workload_identity import ServiceAccountIssuer
from registry.store.nonces import forget_nonces, spend_nonce

PREFIX = "cra1."
ACCESS_SECONDS = 3600
NONCE_SECONDS = 60


class CredentialRecord(Record):
    """A member's key, epoch and last report number. Apart from the cluster, so that restarts cause no watch event."""

    name: str
    thumbprint: str
    public_key: Jwk
    epoch: int = 0
    run: str = ""
    opened_at: float = 0
    sequence: int = 0
    service_accounts: ServiceAccountIssuer | None = Field(default=None, exclude_if=is_none)
    """From the last report. Here, so that a rejoin or a removal ends these keys along with the member's own."""

    def is_current(self, agent: Agent) -> bool:
        """Whether this agent holds the current key and epoch, so that its reports are accepted."""
        held = agent.key_thumbprint, agent.epoch, agent.run
        return self.epoch > 0 and held == (self.thumbprint, self.epoch, self.run)


CREDENTIAL = Kind("Credential", CredentialRecord)


class StaleCredential(Unauthenticated):
    """An expired access token, or a key that was replaced or has not joined. Honest agents run into these."""


def revoked(name: str) -> Forbidden:
    return Forbidden(f"cluster {name} was revoked; an admin can issue a rejoin token for it", code="Revoked")


class AgentTokens:
    def __init__(self, fleet: Fleet, sealer: Sealer) -> None:
        self._database = fleet.database
        self._clock = fleet.clock
        self._sealer = sealer
        self._clusters = fleet.table(CLUSTER)
        self.credentials = fleet.table(CREDENTIAL)
        self.name_by_thumbprint = self.credentials.lookup_by(lambda credential: credential.thumbprint)

    def issue_nonce(self) -> str:
        return self._sealer.stamp("nonce", f"{int(self._clock.now())}.{secrets.token_hex(12)}")

    async def spend_nonce(self, nonce: str) -> None:
        text, now = self._sealer.read_stamped("nonce", nonce), self._clock.now()
        if text is None or abs(now - int(text.partition(".")[0])) > NONCE_SECONDS:
            raise Unauthenticated("the nonce is not ours or is too old; take a new challenge", code="NonceInvalid")
        if not await self._database.write(lambda connection: spend_nonce(self._database, connection, text, now)):
            raise Unauthenticated("the nonce was already used; take a new challenge", code="NonceInvalid")

    async def forget_old_nonces(self) -> None:
        before = self._clock.earliest() - 5 * NONCE_SECONDS
        await self._database.write(lambda connection: forget_nonces(connection, before=before))

    def issue_access(self, thumbprint: str, epoch: int, run: str) -> str:
        expires = int(self._clock.now()) + ACCESS_SECONDS
        return self._sealer.stamp("access", f"{PREFIX}{thumbprint}.{epoch}.{run}.{expires}")

    def authenticate(self, bearer: str) -> Agent:
        """Check a token in memory and against current membership, so that revocation takes effect at once."""
        text = self._sealer.read_stamped("access", bearer)
        if text is None and self._sealer.was_stamped_earlier("access", bearer):
            raise StaleCredential("the sealing key was rotated; open a new session", code="Unauthenticated")
        if text is None:
            raise Unauthenticated("the access token is not one of ours")
        _, thumbprint, epoch, run, expires = text.split(".")
        # One that was issued while the clock was ahead must not last that much longer.
        if not 0 < int(expires) - self._clock.now() <= 2 * ACCESS_SECONDS:
            raise StaleCredential("the access token has expired; open a new session", code="Unauthenticated")
        return self.holder_of(thumbprint, int(epoch), run)

    def holder_of(self, thumbprint: str, epoch: int = 0, run: str = "") -> Agent:
        """The agent that has this key. Raises if the key is unknown or its cluster was revoked."""
        name = self.name_by_thumbprint.get(thumbprint)
        if name is None:
            raise StaleCredential(
                "no member has this key: it was removed, its key was replaced, "
                "or the registry was restored to a time before it joined",
                code="UnknownMember",
            )
        membership = self._clusters[name].membership
        if membership == "Revoked":
            raise revoked(name)
        return Agent(name, thumbprint, membership == "Member", epoch, run)
