"""The trust bundle: the CAs that agents should trust for the registry's TLS, signed by the root key."""

import hashlib
from collections.abc import Sequence

from registry.fleet.fleet import Fleet
from registry.identity.keyring import KEY, Keyring
from registry.schema import jose
from registry.schema.trust import BUNDLE_TYPE, Root, Trust, TrustBundle


class TrustPublisher:
    def __init__(
        self, fleet: Fleet, keyring: Keyring, external_certificates: Sequence[str], system_roots: bool
    ) -> None:
        self._clock = fleet.clock
        self._keyring = keyring
        self._external_certificates = external_certificates
        self._system_roots = system_roots
        self._version: str | None = None
        self._signed: tuple[tuple[str, int], TrustBundle] | None = None
        fleet.table(KEY).index(lambda *_: setattr(self, "_version", None))

    def set_external_certificates(self, certificates: Sequence[str]) -> None:
        self._external_certificates, self._version = certificates, None

    @property
    def pin(self) -> str:
        """The root key's thumbprint, which join tokens carry."""
        return self._keyring.active("root").id

    @property
    def certificates(self) -> list[str]:
        own = [key.certificate for key in self._keyring.published("ca") if key.certificate]
        return [*own, *self._external_certificates]

    @property
    def version(self) -> str:
        """A digest of the bundle and the signing keys. Heartbeat replies carry it, so agents know when to refetch."""
        if self._version is None:
            signing = [key.id for key in self._keyring.published("signing")]
            content = f"{self.pin}{self._system_roots}{self.certificates}{signing}"
            self._version = hashlib.sha256(content.encode()).hexdigest()[:16]
        return self._version

    def bundle(self) -> TrustBundle:
        """The route needs no authentication, so the bundle is cached and signed at most once a second."""
        issued_at = int(self._clock.steady())
        if self._signed is None or self._signed[0] != (self.version, issued_at):
            roots = self._keyring.published("root")
            trust = Trust(certificates=self.certificates, system_roots=self._system_roots, issued_at=issued_at)
            bundle = TrustBundle(
                roots=[Root(key=root.public_key, succession=root.succession) for root in roots],
                trust=jose.sign(trust, self._keyring.private_key(roots[-1]), BUNDLE_TYPE),
            )
            self._signed = (self.version, issued_at), bundle
        return self._signed[1]
