"""How OIDC sign-in is configured. Apart from `oidc.py`, so that checking flags loads no cryptography."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from registry.schema.access import Grant
from registry.schema.base import Input

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class RoleBinding(Grant):
    group: str | None = Field(default=None, min_length=1)
    user: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if (self.group is None) == (self.user is None):
            raise ValueError("give either group or user")
        return self


class RoleMap(Input):
    """The first entry that names the user or one of their groups applies. Merging could grant more than any one."""

    roles: list[RoleBinding]


@dataclass(frozen=True)
class OidcOptions:
    issuer: str
    audience: str
    roles: Sequence[RoleBinding]
    username_claim: str = "sub"
    groups_claim: str = "groups"
    certificates: str | None = None
    """The CAs that verify the issuer's TLS certificate, as PEM. Default: the system's."""
    client_secret: str = field(default="", repr=False)
    scopes: Sequence[str] = ()


def is_safe_to_fetch(url: str) -> bool:
    """HTTPS or loopback only: whoever can alter the issuer's keys in transit can sign in as anyone."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
