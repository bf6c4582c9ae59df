"""What the two clients share about HTTP: where the registry is, whom to trust, and how a watch is asked for."""

import re
import ssl
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import httpx
from pydantic import ValidationError

from registry.client.call import parameters
from registry.client.errors import RegistryError, RegistryUnreachable
from registry.schema.base import describe_invalid, quote
from registry.schema.events import KEEP_ALIVE_SECONDS
from registry.schema.pydantic_internals import PydanticSerializationError

TokenSource = str | Callable[[], str]
"""A token, or a function that is asked before each request, for one that is renewed."""

Authority = str | Path | ssl.SSLContext
"""A PEM file with the CAs to trust, or a whole TLS context."""

TIMEOUT_SECONDS = 60.0
STALL_SECONDS = 3.0 * KEEP_ALIVE_SECONDS


class WatchFilters(TypedDict, total=False):
    kind: str | Sequence[str] | None
    label_selector: str | None
    claim_selector: str | None
    namespace: str | None
    timeout_seconds: int | None


@dataclass(frozen=True)
class Target:
    url: str
    token: TokenSource | None = field(repr=False)
    ca: Authority | None
    timeout: float
    stall_seconds: float

    def http_options(self) -> dict[str, Any]:
        check_url(self.url)
        return {
            "base_url": self.url,
            "auth": None if self.token is None else _Bearer(self.token),
            "verify": self._trust(),
            "timeout": httpx.Timeout(self.timeout, connect=min(self.timeout, 10)),
        }

    def _trust(self) -> ssl.SSLContext | bool:
        if isinstance(self.ca, str | Path):
            return ssl.create_default_context(cafile=self.ca)
        # Plain HTTP has no use for the public CAs, which are slow to load.
        return self.ca or (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if self.url.startswith("http:") else True)

    def watch_options(self, since: int, filters: WatchFilters) -> dict[str, Any]:
        return {
            "method": "GET",
            "url": "/v1/watch",
            "params": parameters(since=since, **filters),
            "timeout": httpx.Timeout(min(self.timeout, 10), read=self.stall_seconds),
        }


def check_url(text: str) -> None:
    try:
        url = httpx.URL(text)
        valid = url.scheme in ("https", "http") and bool(url.host) and (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:
        raise RegistryError(422, "Invalid", f"{quote(text)} is not a registry's URL, such as https://host:8443")


class _Bearer(httpx.Auth):
    def __init__(self, source: TokenSource) -> None:
        self._source = source

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        token = (self._source() if callable(self._source) else self._source).strip()
        # Checked here because the HTTP library would quote a bad header, and so the secret, in its error.
        if not re.fullmatch(r"[!-~]+", token):
            raise RegistryError(401, "Unauthenticated", "the token is empty, or is not one word of ASCII")
        request.headers["Authorization"] = f"Bearer {token}"
        yield request


@contextmanager
def registry_errors() -> Iterator[None]:
    """Turns what the HTTP and parsing libraries raise into `RegistryError`."""
    try:
        yield
    except httpx.RequestError as error:
        raise RegistryUnreachable.because(error) from error
    except httpx.InvalidURL as error:
        raise RegistryError(422, "Invalid", str(error)) from None
    except (UnicodeEncodeError, PydanticSerializationError) as error:
        raise RegistryError(422, "Invalid", f"the request cannot be written as UTF-8 JSON: {error}") from None
    except ValidationError as error:
        detail = f"the reply is not a registry's: {describe_invalid(error)}"
        raise RegistryError(200, "UnexpectedReply", detail) from None


def is_event_stream(response: httpx.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("Content-Type", "")
