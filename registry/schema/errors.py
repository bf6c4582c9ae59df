"""API errors. Each has a permanent code that clients branch on, and reaches them as an RFC 9457 problem document."""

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
    """An error that the API returns, also named `ApiError`. The code defaults to the name of the class."""

    status: ClassVar[int]

    def __init__(self, detail: str, *, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or type(self).__name__


ApiError = Refusal


class Unauthenticated(ApiError):
    status = 401


class Forbidden(ApiError):
    status = 403


class NotFound(ApiError):
    status = 404


class Conflict(ApiError):
    status = 409


class Gone(ApiError):
    status = 410


class PreconditionFailed(ApiError):
    status = 412


class TooLarge(ApiError):
    status = 413


class Invalid(ApiError):
    status = 422


class TooManyRequests(ApiError):
    status = 429


class Unavailable(ApiError):
    status = 503
