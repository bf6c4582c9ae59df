"""What the client raises: `RegistryError` for any call that fails, `VerificationError` for a failed check."""

from contextlib import suppress
from typing import Self

import httpx

from registry.schema.base import quote
from registry.schema.errors import Problem


class RegistryError(Exception):
    """The registry, or a proxy in front of it, did not do what was asked. Branch on `status` or `code`."""

    def __init__(self, status: int, code: str, detail: str, retry_after: float | None = None) -> None:
        super().__init__(status, code, detail, retry_after)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later."""
        return self.status in (0, 408, 429) or self.status >= 500


class RegistryUnreachable(RegistryError):
    """No whole reply came, so `status` is 0. A write may still have been carried out."""

    def __init__(self, detail: str) -> None:
        super().__init__(0, "Unreachable", detail)
        self.args = (detail,)

    @classmethod
    def because(cls, error: httpx.RequestError) -> Self:
        url = error.request.url
        return cls(f"cannot reach {url.scheme}://{url.netloc.decode()}: {str(error) or type(error).__name__}")


class VerificationError(Exception):
    """`code` names the check that failed; docs/client.md lists them."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


def raise_for_problem(response: httpx.Response) -> None:
    """Raise unless the reply is a success. A streamed reply that is not must have been read."""
    if response.is_success:
        return
    seconds = response.headers.get("Retry-After", "")
    retry_after = float(seconds) if seconds.isdecimal() else None
    try:
        code, detail = _code_and_detail(response.content)
    except ValueError:
        raise unexpected_reply(response, retry_after) from None
    raise RegistryError(response.status_code, code, detail, retry_after)


def _code_and_detail(content: bytes) -> tuple[str, str]:
    with suppress(ValueError):
        problem = Problem.model_validate_json(content)
        return problem.code, problem.detail
    from registry.schema.workload_identity import OAuthError  # Only the token exchange answers with one.

    error = OAuthError.model_validate_json(content)
    return error.error, error.error_description


def unexpected_reply(response: httpx.Response, retry_after: float | None = None) -> RegistryError:
    """For a reply that did not come from a registry, such as a proxy's error page."""
    said = response.headers.get("Location") if response.is_redirect else " ".join(response.text[:1024].split())
    detail = f"got {response.status_code} {response.reason_phrase} from something other than a registry"
    return RegistryError(
        response.status_code, "UnexpectedReply", f"{detail}: {quote(said)}" if said else detail, retry_after
    )
