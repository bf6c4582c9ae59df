"""How OIDC sign-in is configured. Apart from `oidc.py`, so that checking flags loads no cryptography."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import Field

from registry.schema.access import Grant
from registry.schema.base import Input

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class GroupRole(Grant):
    group: str = Field(min_length=1)


class RoleMap(Input):
    """The first entry that matches one of the user's groups applies. Merging entries could grant more than any one."""

    roles: list[GroupRole]


@dataclass(frozen=True)
class OidcOptions:
    issuer: str
    audience: str
    roles: Sequence[GroupRole]
    username_claim: str = "sub"
    groups_claim: str = "groups"
    certificates: str | None = None
    """The CAs that verify the issuer's TLS certificate, as PEM. Default: the system's."""


def is_safe_to_fetch(url: str) -> bool:
    """HTTPS or loopback only: whoever can alter the issuer's keys in transit can sign in as anyone."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
