"""The agent's errors. `AgentError` and `Stopped` end a worker; `KubeError` is retried (see `workers.retry`)."""

from typing import Self

import orjson


class AgentError(Exception):
    """A failure that retrying cannot fix. The message is one line that gives the cause and the remedy."""


class Stopped(Exception):
    """Raised in a worker when its stop signal is set."""


class KubeError(Exception):
    """An error response from the API server. `status` is 0 if no complete response arrived."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.reason = reason
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"the API server answered {self.status}: {self.message}" if self.status else self.message

    @property
    def transient(self) -> bool:
        """Whether the API server is unavailable, overloaded or rejecting the agent's token, whatever was asked."""
        return self.status in (0, 401, 429)

    @classmethod
    def from_reply(cls, status: int, body: bytes, retry_after_header: str = "") -> Self:
        """Parse an error response. The body is a Status, except from /readyz, from a proxy, and in some 429s."""
        retry_after = float(retry_after_header) if retry_after_header.isdecimal() else None
        try:
            parsed = orjson.loads(body)
            retry_after = retry_after or (parsed.get("details") or {}).get("retryAfterSeconds")
            return cls(status, parsed["message"], parsed.get("reason", ""), retry_after)
        except (ValueError, LookupError, TypeError, AttributeError):
            lines = body.decode(errors="replace").splitlines()
            # /readyz lists every check, and marks those that failed.
            failed = [line for line in lines if line.startswith("[-]")]
            return cls(status, " ".join(failed or lines)[:512], retry_after=retry_after)
