"""Makes the head of a member's reply safe to send from the registry's origin. Members are not trusted."""

import re
from dataclasses import dataclass
from typing import Self

from registry.schema.gateway import UPGRADE, Headers, reply_headers

_STATUS = re.compile(rb"[2-5][0-9][0-9]")
# Whatever a browser could run, render or apply, and a list of types with one such in it, is none of these.
_DATA_TYPE = re.compile(
    rb"(text/plain|application/(json|yaml|cbor|cbor-seq|vnd\.kubernetes\.protobuf|"
    rb"com\.github\.proto-openapi\.spec\.v[23][.@]v1\.0\+protobuf))(;[ \w.=;/-]*)?"
)
_INERT = [
    (b"content-security-policy", b"sandbox; default-src 'none'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"content-disposition", b"attachment"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-cache, private"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold back the events of a watch.
]


@dataclass(frozen=True)
class ReplyHead:
    status: int
    upgraded: bool
    headers: Headers

    @classmethod
    def from_head(cls, head: Headers) -> Self:
        fields = dict(head)
        if not _STATUS.fullmatch(status := fields.get(b":status", b"")):
            raise ConnectionError("its reply has no valid status")
        return cls(int(status), bool(fields.get(UPGRADE)), reply_headers(head))

    def to_head(self) -> Headers:
        return [(b":status", b"%d" % self.status), (UPGRADE, b"accepted" if self.upgraded else b""), *self.headers]

    @property
    def is_redirect(self) -> bool:
        return self.status // 100 == 3 and self.status != 304

    @property
    def inert_headers(self) -> Headers:
        """With which no browser takes the body for a page, a script or a style."""
        given = dict(self.headers).get(b"content-type", b"")
        content_type = given if _DATA_TYPE.fullmatch(given) else b"application/octet-stream"
        others = [header for header in self.headers if header[0] != b"content-type"]
        return [(b"content-type", content_type), *others, *_INERT]
