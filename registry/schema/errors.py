"""Refusals. Each has a permanent code that clients branch on, and reaches them as an RFC 9457 problem document."""

from typing import ClassVar

from registry.schema.base import Model


class Problem(Model):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """Permanent; docs/api.md lists the codes."""
    detail: str
    """Names the field and the cause."""


class Refusal(Exception):
    """The code is the class's name unless a more particular one is given."""

    status: ClassVar[int]

    def __init__(self, detail: str, *, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or type(self).__name__


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Gone(Refusal):
    status = 410


class PreconditionFailed(Refusal):
    status = 412


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class TooManyRequests(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503
