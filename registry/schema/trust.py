"""How an agent comes to trust a registry: a join token pins a root key, and that key signs which CAs to trust."""

import re
from dataclasses import dataclass, field
from typing import Self

from registry.schema import jose
from registry.schema.base import Model

BUNDLE_TYPE = "cr-bundle+jws"
SUCCESSION_TYPE = "cr-succession+jws"

_JOIN_TOKEN = re.compile(r"crj1\.([0-9a-f]{16})\.([\w-]{43})\.([\w-]{43})", re.ASCII)


@dataclass(frozen=True)
class JoinTokenText:
    id: str
    secret: str = field(repr=False)
    pin: str
    """Thumbprint of the registry's root key."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _JOIN_TOKEN.fullmatch(text.strip())
        if match is None:
            raise ValueError("the join token is malformed: copy all of it, from 'crj1.' on")
        return cls(*match.groups())

    def reveal(self) -> str:
        return f"crj1.{self.id}.{self.secret}.{self.pin}"


class Trust(Model):
    """The CAs that verify the registry's TLS certificate."""

    certificates: list[str]
    """PEM."""
    system_roots: bool
    issued_at: int
    """By the registry's clock. An agent refuses a bundle older than the one it has."""


class Succession(Model):
    """A root key's signed statement of which key replaces it."""

    next_root: jose.Jwk


class Root(Model):
    key: jose.Jwk
    succession: str | None = None
    """Signed by this root, naming the next. The last root has none."""


class TrustBundle(Model):
    roots: list[Root]
    """Every root that the registry has had, oldest first."""
    trust: str
    """Signed by the last root."""

    def verify(self, pin: str) -> tuple[Trust, str]:
        """Follow the chain from the pinned root. Returns the CAs to trust, and the pin of the last root."""
        keys = [jose.import_public_key(root.key) for root in self.roots]
        pins = [key.thumbprint() for key in keys]
        if pin not in pins:
            raise jose.BadSignature("this registry does not hold the pinned root key", code="PinMismatch")
        key = keys[pins.index(pin)]
        for root in self.roots[pins.index(pin) : -1]:
            successor = jose.verify(root.succession or "", key, SUCCESSION_TYPE, Succession)
            key = jose.import_public_key(successor.next_root)
        return jose.verify(self.trust, key, BUNDLE_TYPE, Trust), key.thumbprint()
