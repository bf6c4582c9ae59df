"""What a call to the API server can raise."""

from typing import Self

import orjson


class KubeError(Exception):
    """A refusal by the API server or, with `status` 0, no whole reply."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.reason = reason
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"the API server answered {self.status}: {self.message}" if self.status else self.message

    @classmethod
    def from_reply(cls, status: int, body: bytes, retry_after_header: str = "") -> Self:
        """The body is a Status, except from /readyz, from a proxy, and in the 429 of an overloaded server."""
        retry_after = float(retry_after_header) if retry_after_header.isdecimal() else None
        try:
            told = orjson.loads(body)
            retry_after = retry_after or (told.get("details") or {}).get("retryAfterSeconds")
            return cls(status, told["message"], told.get("reason", ""), retry_after)
        except (ValueError, LookupError, TypeError, AttributeError):
            lines = body.decode(errors="replace").splitlines()
            # /readyz lists every check, and marks those that failed.
            failed = [line for line in lines if line.startswith("[-]")]
            return cls(status, " ".join(failed or lines)[:512], retry_after=retry_after)
