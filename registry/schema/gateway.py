"""What the registry and an agent say to each other through the gateway's tunnel. docs/protocol.md describes it.

Neither trusts the other's headers, so both ends pass a request through `ProxiedRequest`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, get_args
from urllib.parse import unquote

import orjson

from registry.schema.access import Role
from registry.schema.base import quote
from registry.schema.errors import Forbidden, Invalid, Refusal
from registry.schema.limits import KIB
from registry.schema.names import is_dns_label

TUNNEL_PATH = "/v1/agent/gateway"
MAX_STREAMS_PER_CLUSTER = 512
MAX_REPLY_HEAD_BYTES = 16 * KIB
NAME_PREFIX = "cluster-registry:"
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")

UPGRADE = b"gateway-upgrade"
"""HTTP/2 has no `Upgrade` and no status 101. In a request this offers a protocol, and in a 200 it accepts it."""

Headers = list[tuple[bytes, bytes]]

_UPGRADES = (b"websocket", b"spdy/3.1")
_SUBPROTOCOLS = b"sec-websocket-protocol"
_BEARER_SUBPROTOCOL = b"bearer.authorization.k8s.io"
# A list of what passes, since an API server may be set to take an identity from a header of any name.
_REQUEST_HEADERS = {
    *(b"accept", b"accept-encoding", b"content-type", b"content-encoding", b"user-agent"),
    *(b"if-match", b"if-none-match", b"if-modified-since", b"kubectl-command", b"kubectl-session"),
    *(b"x-stream-protocol-version", b"sec-websocket-key", b"sec-websocket-version", b"sec-websocket-extensions"),
    _SUBPROTOCOLS,
}
_REPLY_HEADERS = {
    *(b"content-type", b"content-encoding", b"etag", b"last-modified", b"retry-after", b"warning", b"audit-id"),
    *(b"x-stream-protocol-version", b"x-accepted-stream-protocol-versions"),
    *(b"sec-websocket-accept", b"sec-websocket-extensions", _SUBPROTOCOLS),
}
_MAX_HEADERS = 64
_HEADER_VALUE = re.compile(rb"[!-~\x80-\xff]([\t -~\x80-\xff]*[!-~\x80-\xff])?")
_TARGET = re.compile(rb"/(?!/)[!\"$-~]*")


class BadGateway(Refusal):
    status = 502


def proxy_path(cluster: str) -> str:
    return f"/v1/clusters/{cluster}/proxy"


@dataclass(frozen=True)
class ProxiedRequest:
    """The head of a request to a member's API server. It cannot be made with a name that the agent must not take."""

    method: str
    target: bytes
    """The path and query, as they were sent."""
    headers: Headers
    upgrade: bytes
    user: str
    role: str
    namespaces: tuple[str, ...]

    def __post_init__(self) -> None:
        # An API server behind a path prefix, as Rancher's are, must not be left through `..`.
        if self.method not in METHODS or not _TARGET.fullmatch(self.target) or {".", ".."} & set(self.path.split("/")):
            raise Invalid(f"{quote(self.method)} {quote(self.target.decode('latin-1'))} is no Kubernetes request")
        # Spaces at the end of a header are dropped, which would turn one name into another.
        if not self.user.isprintable() or not self.user or self.user.endswith(" "):
            raise Forbidden(f"the name {quote(self.user)} cannot be given to Kubernetes as it is")
        if self.role not in get_args(Role) or not all(map(is_dns_label, self.namespaces)):
            raise Forbidden("the role or a namespace is not one that a token can have")
        object.__setattr__(self, "headers", _without_credentials(self.headers))
        object.__setattr__(self, "upgrade", self.upgrade if self.upgrade.lower() in _UPGRADES else b"")

    @property
    def path(self) -> str:
        """As the API server reads it, with no escapes."""
        return unquote(self.target.partition(b"?")[0])

    @property
    def impersonation(self) -> Headers:
        """The headers by which the API server learns who is calling. Each name has the prefix, whatever was sent."""
        groups = [f"role:{self.role}", *(f"namespace:{namespace}" for namespace in self.namespaces)]
        names = [(b"impersonate-user", self.user), *((b"impersonate-group", group) for group in groups)]
        return [(header, (NAME_PREFIX + name).encode()) for header, name in names]

    def to_head(self) -> Headers:
        return [
            (b":method", self.method.encode()),
            (b":scheme", b"https"),
            (b":authority", b"kubernetes"),
            (b":path", self.target),
            (b"gateway-user", self.user.encode()),
            (b"gateway-role", self.role.encode()),
            (b"gateway-namespaces", ",".join(self.namespaces).encode()),
            (UPGRADE, self.upgrade),
            *self.headers,
        ]

    @classmethod
    def from_head(cls, head: Headers) -> Self:
        fields = dict(head)

        def text(name: bytes) -> str:
            return fields.get(name, b"").decode(errors="surrogateescape")

        return cls(
            method=text(b":method"),
            target=fields.get(b":path", b""),
            headers=head,
            upgrade=fields.get(UPGRADE, b""),
            user=text(b"gateway-user"),
            role=text(b"gateway-role"),
            namespaces=tuple(filter(None, text(b"gateway-namespaces").split(","))),
        )


def reply_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Those of a member's reply that a Kubernetes client needs. None sets a cookie or names another place."""
    kept, size = [], 0
    for name, value in _only(_REPLY_HEADERS, headers):
        # An admission webhook can add many long warnings.
        if size + len(name) + len(value) <= MAX_REPLY_HEAD_BYTES // 2:
            kept.append((name, value))
            size += len(name) + len(value)
    return kept


def failure_reply(status: int, reason: str, message: str) -> tuple[Headers, bytes]:
    """The head and body of a Kubernetes `Status`. Kubernetes keeps 422 for objects, so a bad request is a 400."""
    status = 400 if status == 422 else status
    head = [(b":status", b"%d" % status), (b"content-type", b"application/json")]
    failure = {"status": "Failure", "message": message, "reason": reason, "code": status}
    retry = [(b"retry-after", b"1")] if status in (429, 503) else []
    return head + retry, orjson.dumps({"apiVersion": "v1", "kind": "Status", "metadata": {}} | failure)


def _only(names: set[bytes], headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    kept = [(name.lower(), value) for name, value in headers if name.lower() in names]
    return [(name, value) for name, value in kept[:_MAX_HEADERS] if _HEADER_VALUE.fullmatch(value)]


def _without_credentials(headers: Headers) -> Headers:
    kept = []
    for name, value in _only(_REQUEST_HEADERS, headers):
        if name == _SUBPROTOCOLS:  # Browsers can set no header on a WebSocket, so Kubernetes takes a token here.
            value = b", ".join(each.strip() for each in value.split(b",") if _BEARER_SUBPROTOCOL not in each.lower())
        if value.strip():
            kept.append((name, value.strip()))
    return kept
