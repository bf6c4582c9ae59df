"""Passes requests from the tunnel to the agent's own API server, as the caller that the registry names.

The registry chooses only the method, path, body and a few harmless headers. The address and the credential are the
agent's, and `ProxiedRequest` builds the impersonated names, so even a stolen registry cannot act as a `system:` user.
"""

from collections.abc import AsyncIterator

import httpx

from claims_agent.kube.transport import ApiServerClient, Transport
from registry.client.tunnel.byte_streams import UpgradedResponse, copy, in_background, until_first_ends
from registry.client.tunnel.multiplexer import Stream
from registry.schema.errors import Invalid, Refusal, Unavailable
from registry.schema.gateway import UPGRADE, BadGateway, ProxiedRequest, reply_headers

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=30)
_TIMEOUTS = httpx.Timeout(None, connect=5).as_dict()  # A watch may be silent for as long as it likes.


class ApiServerProxy:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._pools: dict[ApiServerClient, httpx.AsyncHTTPTransport] = {}
        """One for each configuration that was loaded, since streams go on over the connections of an earlier one."""

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    async def serve(self, stream: Stream) -> None:
        try:
            response = await self._send(ProxiedRequest.from_head(stream.head), stream)
        except Refusal as refusal:
            await stream.refuse(refusal)
            return
        try:
            await _answer(stream, response)
        except httpx.TransportError as error:
            raise ConnectionError(str(error)) from None
        finally:
            await response.aclose()

    async def _send(self, request: ProxiedRequest, stream: Stream) -> httpx.Response:
        client = self._transport.client
        server = httpx.URL(client.host)
        headers = [(name.encode(), value.encode()) for name, value in client.credentials().items()]
        headers += request.impersonation + request.headers
        if request.upgrade:
            headers += [(b"connection", b"Upgrade"), (b"upgrade", request.upgrade)]
        try:
            sent = httpx.Request(
                request.method,
                server.copy_with(raw_path=server.raw_path.rstrip(b"/") + request.target),
                headers=headers,
                content=None if request.upgrade or stream.is_exhausted else _body_of(stream),
                extensions={"timeout": _TIMEOUTS, "sni_hostname": client.configuration.tls_server_name},
            )
            # A transport, unlike a client, follows no redirect and keeps no cookie.
            response = await self._pool_for(client).handle_async_request(sent)
        except httpx.InvalidURL as error:
            raise Invalid(str(error)) from None
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise BadGateway(f"the agent cannot reach its API server: {cause}", code="ApiServerUnreachable") from None
        if response.status_code == httpx.codes.UNAUTHORIZED:
            # Passed on, this would say that the caller's token is bad. The agent's other calls reload the credential.
            await response.aclose()
            raise Unavailable("the API server refused the agent's own credential", code="ServiceUnavailable")
        return response

    def _pool_for(self, client: ApiServerClient) -> httpx.AsyncHTTPTransport:
        if client not in self._pools:
            given = client.configuration
            proxy = httpx.Proxy(given.proxy, headers=given.proxy_headers) if given.proxy else None
            self._pools[client] = httpx.AsyncHTTPTransport(client.tls(), trust_env=False, limits=_LIMITS, proxy=proxy)
        return self._pools[client]


async def _body_of(stream: Stream) -> AsyncIterator[bytes]:
    while data := await stream.read():
        yield data


async def _answer(stream: Stream, response: httpx.Response) -> None:
    headers = reply_headers(response.headers.raw)
    if response.status_code == httpx.codes.SWITCHING_PROTOCOLS:
        await stream.write_head([(b":status", b"200"), (UPGRADE, b"accepted"), *headers])
        connection = UpgradedResponse(response)
        await until_first_ends(copy(connection, stream), in_background(copy(stream, connection)))
    else:
        await stream.write_head([(b":status", b"%d" % response.status_code), *headers])
        async for data in response.aiter_raw():
            await stream.write(data)
    await stream.write_end()
