"""HTTP to servers on loopback."""

import ssl
from pathlib import Path

import httpx

from testbed.processes import TIMEOUT


def connect(
    url: str, ca_file: Path | None = None, token: str | None = None, *, via: Path | None = None
) -> httpx.Client:
    """`via` is a Unix socket that leads to the server, for one in another network namespace."""
    verify = ssl.create_default_context(cafile=ca_file) if ca_file else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.Client(
        base_url=url,
        transport=httpx.HTTPTransport(verify=verify, uds=str(via) if via else None),
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=TIMEOUT,
        trust_env=False,
    )


def answers(url: str, ca_file: Path | None = None, token: str | None = None, *, via: Path | None = None) -> bool:
    """Whether a GET succeeds. A server that is starting may not have written its CA file yet."""
    try:
        with connect("", ca_file, token, via=via) as client:
            return client.get(url, timeout=10).is_success
    except (OSError, httpx.TransportError):
        return False


def checked(response: httpx.Response) -> httpx.Response:
    """Like `raise_for_status`, with the body in the message."""
    if response.is_error:
        message = f"{response.request.method} {response.url.path}: {response.status_code} {response.text}"
        raise httpx.HTTPStatusError(message, request=response.request, response=response)
    return response
