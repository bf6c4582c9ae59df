"""The registry's own keys, and their rotation.

There is a series of keys for each purpose: `signing` signs identity tokens, `ca` signs the TLS certificate, and `root`
signs the trust bundle and is what join tokens pin. Private keys are stored encrypted with the sealing key.

A key is prepared (published, so that verifiers learn it before it is used), then active, then retired (still published,
so that what it signed stays valid), then deleted. The active key is determined by the time alone, so all replicas
switch together without a write. Roots are never deleted: each signs its successor, so an agent that pinned an old one
can follow the chain to the newest.
"""

import base64
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from joserfc.jwk import ECKey, RSAKey

from registry.fleet.fleet import Fleet
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import require_upgraded
from registry.fleet.view import Kind, Record
from registry.identity.certificates import create_ca
from registry.identity.sealing import Sealer
from registry.schema import jose
from registry.schema.base import timestamp
from registry.schema.identity import MAX_IDENTITY_SECONDS, AuthorityKey, KeyPurpose, SigningAlgorithm
from registry.schema.trust import SUCCESSION_TYPE, Succession

HOUR = 3600
DAY = 24 * HOUR
YEAR = 365 * DAY
_EARLIEST_TRUE_TIME = 55 * YEAR
"""About 2025. A clock that shows less has been reset, so no key is dated back to it: the CA would have expired."""


@dataclass(frozen=True)
class Schedule:
    lifetime: float
    """A successor is prepared when a third of this is left."""
    lead_time: float
    """How long a key is published before it is used."""
    retention: float
    """How long it stays published after its successor took over."""


SCHEDULES: dict[KeyPurpose, Schedule] = {
    "signing": Schedule(45 * DAY, lead_time=HOUR, retention=2 * MAX_IDENTITY_SECONDS),
    "ca": Schedule(10 * YEAR, lead_time=30 * DAY, retention=DAY),
    "root": Schedule(10 * YEAR, lead_time=0, retention=float("inf")),
}


class KeyRecord(Record):
    id: str
    purpose: KeyPurpose
    generation: int
    public_key: jose.Jwk
    sealed_private_key: str | None
    """None for a root that has a successor: its private key is destroyed."""
    activates_at: float
    expires_at: float
    certificate: str | None = None
    succession: str | None = None

    @property
    def algorithm(self) -> SigningAlgorithm:
        return "RS256" if self.public_key["kty"] == "RSA" else "ES256"


KEY = Kind("AuthorityKey", KeyRecord)


def key_context(key_id: str) -> str:
    return f"key/{key_id}"


class Keyring:
    def __init__(self, fleet: Fleet, sealer: Sealer) -> None:
        self._fleet = fleet
        self._sealer = sealer
        self._keys = fleet.table(KEY)
        self._signer: tuple[str, ECKey | RSAKey] | None = None

    def published(self, purpose: KeyPurpose) -> list[KeyRecord]:
        """Every key of this purpose, oldest first."""
        return sorted((key for key in self._keys.values() if key.purpose == purpose), key=lambda key: key.generation)

    def active(self, purpose: KeyPurpose) -> KeyRecord:
        keys, now = self.published(purpose), self._fleet.clock.now()
        return next((key for key in reversed(keys) if key.activates_at <= now or purpose == "root"), keys[0])

    def private_key(self, key: KeyRecord) -> ECKey:
        """Of a CA or a root."""
        return ECKey.import_key(self._unseal(key))

    def signer(self) -> ECKey | RSAKey:
        """The active signing key. It is kept, since loading an RSA key costs as much as many signatures."""
        key = self.active("signing")
        if self._signer is None or self._signer[0] != key.id:
            self._signer = key.id, (RSAKey if key.algorithm == "RS256" else ECKey).import_key(self._unseal(key))
        return self._signer[1]

    def _unseal(self, key: KeyRecord) -> bytes:
        return self._sealer.unseal(base64.b64decode(key.sealed_private_key or ""), key_context(key.id))

    def describe(self, key: KeyRecord) -> AuthorityKey:
        ahead = key.generation - self.active(key.purpose).generation
        state: Literal["Prepared", "Active", "Retired"] = "Prepared" if ahead > 0 else "Retired" if ahead else "Active"
        return AuthorityKey(
            id=key.id,
            purpose=key.purpose,
            state=state,
            algorithm=key.algorithm,
            activates_at=timestamp(key.activates_at),
            expires_at=timestamp(key.expires_at),
        )

    async def rotate(
        self, purpose: KeyPurpose, *, immediately: bool, actor: str, algorithm: SigningAlgorithm | None = None
    ) -> KeyRecord:
        """Prepare the next key. With `immediately` it is active at once, and older keys but roots are deleted."""

        def decide(tx: Transaction) -> KeyRecord:
            if algorithm == "RS256":
                require_upgraded(tx, algorithm)
            if immediately and purpose != "root":
                for withdrawn in self.published(purpose):
                    tx.delete(KEY, withdrawn.id)
            return self._prepare(tx, purpose, 0 if immediately else SCHEDULES[purpose].lead_time, actor, algorithm)

        return await self._fleet.write(decide)

    async def maintain(self) -> None:
        """Create the keys that are missing or due, and delete those that nothing relies on any more."""

        def decide(tx: Transaction) -> None:
            earliest, latest = self._fleet.clock.earliest(), self._fleet.clock.latest()
            for purpose, schedule in SCHEDULES.items():
                keys = [self._redate(tx, key, latest) for key in self.published(purpose)]
                left = keys[-1].expires_at - earliest if keys else 0
                if left < schedule.lifetime / 3:
                    self._prepare(tx, purpose, max(0, min(schedule.lead_time, left / 2)), "registry")
                for key, successor in pairwise(keys):
                    if earliest - successor.activates_at > schedule.retention:
                        tx.delete(KEY, key.id)

        await self._fleet.write(decide)

    def _redate(self, tx: Transaction, key: KeyRecord, latest: float) -> KeyRecord:
        """Give a key that was made while the clock was ahead the dates that it would get now."""
        ahead = key.expires_at - SCHEDULES[key.purpose].lifetime - latest
        if ahead < HOUR or latest < _EARLIEST_TRUE_TIME:
            return key
        key = key.replace(activates_at=key.activates_at - ahead, expires_at=key.expires_at - ahead)
        if key.certificate:
            certificate = create_ca(self.private_key(key).raw_value, key.id, latest, key.expires_at)  # type: ignore[arg-type]
            key = key.replace(certificate=certificate)
        return tx.put(KEY, key.id, key)

    def _prepare(
        self,
        tx: Transaction,
        purpose: KeyPurpose,
        lead_time: float,
        actor: str,
        algorithm: SigningAlgorithm | None = None,
    ) -> KeyRecord:
        older = self.published(purpose)
        algorithm = algorithm or (older[-1].algorithm if older else "ES256")
        private_key = RSAKey.generate_key(jose.RSA_BITS) if algorithm == "RS256" else jose.generate_key()
        key_id, public_key = private_key.thumbprint(), jose.public_jwk(private_key)
        expires_at = tx.now + SCHEDULES[purpose].lifetime
        if purpose == "root" and older:
            succession = jose.sign(Succession(next_root=public_key), self.private_key(older[-1]), SUCCESSION_TYPE)
            tx.put(KEY, older[-1].id, older[-1].replace(succession=succession, sealed_private_key=None))
        sealed = self._sealer.seal(private_key.as_pem(private=True), key_context(key_id))
        key = KeyRecord(
            id=key_id,
            purpose=purpose,
            generation=older[-1].generation + 1 if older else 1,
            public_key=public_key,
            sealed_private_key=base64.b64encode(sealed).decode(),
            activates_at=tx.now + lead_time,
            expires_at=expires_at,
            certificate=create_ca(private_key.raw_value, key_id, tx.now, expires_at) if purpose == "ca" else None,  # type: ignore[arg-type]
        )
        key = tx.put(KEY, key_id, key)
        tx.audit(actor, "rotate" if older else "create", f"{purpose} key")
        return key
