"""The gateway's two responses. Each lasts as long as its connection, and so runs outside the guard's count."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from fastapi import Response
from starlette.types import Receive, Scope, Send
from websockets.protocol import Side

from registry.client.tunnel import websocket
from registry.client.tunnel.byte_streams import copy, until_first_ends
from registry.client.tunnel.multiplexer import Stream
from registry.fleet.records import ClusterRecord
from registry.gateway.replies import ReplyHead
from registry.gateway.tunnels import unreachable
from registry.schema.errors import Conflict, Refusal, Unavailable
from registry.schema.gateway import BadGateway, Headers, ProxiedRequest
from registry.web.context import RequestContext
from registry.web.kubernetes.status import status_of
from registry.web.responses import JSON, problem_response, refusal_headers
from registry.web.streams import SLOW_READER_SECONDS
from registry.web.upgrades import HANG_UP, switch_of

RECHECK_SECONDS = 1

_NO_IMPERSONATION = b"warning", b'299 - "--as is ignored: through the gateway you always act as your own token"'


def refusal_for_kubectl(refusal: Refusal) -> Response:
    status, headers = status_of(refusal), refusal_headers(refusal.status)
    if isinstance(refusal, BadGateway | Conflict):  # When discovery fails, kubectl shows warnings but not the body.
        headers["Warning"] = f"299 - {json.dumps(refusal.detail)}"
    return Response(json.dumps(status), status["code"], headers, JSON)


class TunnelResponse(Response):
    """Turns an agent's request into its cluster's tunnel."""

    def __init__(self, context: RequestContext) -> None:
        super().__init__()
        self._context = context
        self._accepted = websocket.accept(context.request.scope["headers"])
        self._switch = switch_of(context.request.scope)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tunnels = self._context.registry.tunnels
        try:
            async with tunnels.registered(self._context.agent) as tunnel:
                with suppress(ConnectionError), closing(self._switch(self._accepted)) as connection:
                    await tunnels.serve(tunnel, websocket.WebSocket(connection, Side.SERVER))
        except Refusal as refusal:
            await problem_response(refusal)(scope, receive, send)


class ProxyResponse(Response):
    """Carries a request to a member and its reply back, each piece only when the last has been taken."""

    def __init__(self, context: RequestContext, cluster: ClusterRecord, request: ProxiedRequest) -> None:
        super().__init__()
        self._context = context
        self._cluster = cluster
        self._request = request
        self._switch = switch_of(context.request.scope) if request.upgrade else None
        self._has_body = bool(context.header(b"transfer-encoding") or context.content_length)
        self._started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._carry(receive, send)
        except Refusal as refusal:
            self._context.registry.metrics.refusals.labels(refusal.code).inc()
            if not self._started:
                await refusal_for_kubectl(refusal)(scope, receive, send)
            elif hang_up := scope["state"].get(HANG_UP):
                hang_up()  # With the body unfinished, so that no caller takes a part for the whole.

    async def _carry(self, receive: Receive, send: Send) -> None:
        name, is_whole = self._cluster.name, not (self._has_body or self._request.upgrade)
        try:
            async with self._context.registry.proxy.stream(name, self._context.user, self._request, end=is_whole) as to:
                await until_first_ends(self._upload(receive, to), self._download(to, send), self._while_allowed())
        except OSError as error:
            raise unreachable(name, str(error) or "it took no more of the request") from None

    async def _while_allowed(self) -> None:
        context, name = self._context, self._cluster.name
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            if not await context.still_authorized():
                raise Unavailable("the request was cut short; ask again")
            context.registry.proxy.reachable_cluster(name, context.user)

    async def _upload(self, receive: Receive, stream: Stream) -> None:
        """Returns when the caller has gone."""
        while (message := await receive())["type"] != "http.disconnect":
            if self._has_body:
                await stream.write(message["body"])
                if not message["more_body"]:
                    await stream.write_end()

    async def _download(self, stream: Stream, send: Send) -> None:
        head = ReplyHead.from_head(await stream.read_head())
        if head.is_redirect or (head.upgraded and not self._switch):
            raise BadGateway(
                f"cluster {self._cluster.name} answered with a redirect or an upgrade, which is not passed on",
                code="ReplyRefused",
            )
        self._started = True
        if head.upgraded and self._switch:
            with closing(self._switch([(b"upgrade", self._request.upgrade), *head.headers])) as connection:
                await until_first_ends(copy(stream, connection), copy(connection, stream))
        else:
            await send({"type": "http.response.start", "status": head.status, "headers": self._headers_for(head)})
            await _send_body(stream.read if head.status not in (204, 304) else _nothing, send)

    def _headers_for(self, head: ReplyHead) -> Headers:
        return head.inert_headers + [_NO_IMPERSONATION] * bool(self._context.header(b"impersonate-user"))


async def _nothing() -> bytes:
    return b""


async def _send_body(read: Callable[[], Awaitable[bytes]], send: Send) -> None:
    while True:
        data = await read()
        async with asyncio.timeout(SLOW_READER_SECONDS):
            await send({"type": "http.response.body", "body": data, "more_body": bool(data)})
        if not data:
            return
