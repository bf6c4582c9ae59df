"""Uvicorn's HTTP protocol with limits added, and everything else that relies on uvicorn's internals.

Uvicorn alone lets a client that has not authenticated hold a connection, and fill its buffers, without limit. This
subclass adds read and write timeouts, and caps the size of headers and the number of pipelined requests. A request that
arrives in one piece, as nearly all do, starts no timer. It also counts the connections of each address and
caller (`connections.py`), writes through `PacedTransport`, and lets a route take a connection out of HTTP.

pyproject.toml has an upper bound on uvicorn. Check this module against its source before raising it.
"""

import asyncio
import socket
from functools import lru_cache, partial
from typing import cast

from uvicorn._types import ASGI3Application
from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.middleware.proxy_headers import _TrustedHosts
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.supervisors import Multiprocess

from registry.fleet.rate_limits import ByteBudget
from registry.schema.gateway import Headers
from registry.schema.limits import KIB
from registry.server.connections import Connections
from registry.server.paced_transport import LARGE_PIECE_BYTES, PIECE_BYTES, PacedTransport
from registry.server.upgraded_connection import Upgraded
from registry.web.guard import ON_AUTHENTICATED
from registry.web.responses import PROBLEM_JSON, problem_of
from registry.web.upgrades import HANG_UP, SWITCH_PROTOCOLS

MAX_HEAD_BYTES = 64 * KIB
MAX_PIPELINED = 64
MAX_KEPT_PER_CALLER = 1024
STALL_SECONDS = 30
"""The read and write timeout. A request that gains `MIN_PROGRESS_BYTES` of body in this time gets as long again."""
MIN_PROGRESS_BYTES = 256 * KIB

_FEW_CONNECTIONS = 32
_LINGER_SECONDS = 1
_HEAD_TOO_LARGE = 431, "HeadTooLarge", f"the URL and headers may have at most {MAX_HEAD_BYTES} bytes"


class LimitedHttpProtocol(HttpToolsProtocol):
    _request_complete = False
    _unparsed = 0
    """Bytes read since the last piece of a body or end of a request: headers, or the framing of chunks."""
    _progress = 0
    _actor = ""
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _deferred: tuple[RequestResponseCycle, ASGI3Application] | None = None
    """A request that starts once the client has taken the reply before it."""
    _upgraded: Upgraded | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport
        self._paced = PacedTransport(transport, self.loop, self._on_drained)
        self.transport = cast(asyncio.Transport, self._paced)
        self.app_state = self.app_state | {ON_AUTHENTICATED: self._on_authenticated, HANG_UP: self._hang_up}
        self._start_read_timer()
        self._counted = _connections_of(self.config)
        self._counted.opened(transport, self.client[0] if self.client else "")

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()
        self._counted.closed(self._socket)
        self._paced.discard()
        if self._upgraded:
            self._upgraded.incoming.feed_eof()
        super().connection_lost(exc)
        # A timer or a cycle of references would keep the connection's TLS buffers long after it has gone.
        self._unset_keepalive_if_required()
        self.app_state, self._deferred = {}, None
        self.pipeline.clear()
        if self.scope:
            for key in (ON_AUTHENTICATED, HANG_UP, SWITCH_PROTOCOLS):
                self.scope["state"].pop(key, None)
        if self.cycle:
            self.cycle.on_response = lambda: None

    def _on_authenticated(self, actor: str, budget: ByteBudget) -> None:
        if actor != self._actor and self in self.connections:
            self._actor = actor
            self._paced.charge_to(actor, budget)
            count = self._counted.authenticated(self._socket, actor)
            self._paced.piece_bytes = LARGE_PIECE_BYTES if count <= _FEW_CONNECTIONS else PIECE_BYTES
            if count > MAX_KEPT_PER_CALLER:
                self.cycle.keep_alive = False

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        if self._paced.is_behind:
            self._deferred, self._paced.awaited = (cycle, app), True
        else:
            super()._start_asgi_task(cycle, app)

    def _switch_protocols(self, scope: object, headers: Headers) -> Upgraded:
        if self.cycle.scope is not scope or scope is not self.scope or self.transport.is_closing():
            self.transport.close()
            raise ConnectionError("the client has gone, or did not wait for the upgrade")
        self.cycle.response_started = self.cycle.response_complete = True
        self._upgraded = Upgraded(self._socket, self._paced, self.flow.drain)
        fields = b"".join(b"%b: %b\r\n" % header for header in headers)
        self.transport.write(b"HTTP/1.1 101 Switching Protocols\r\nconnection: Upgrade\r\n%b\r\n" % fields)
        return self._upgraded

    def _hang_up(self) -> None:
        self.cycle.disconnected = True
        self.transport.close()

    def _unsupported_upgrade_warning(self) -> None:
        """The route decides: it may switch protocols, or answer as if nothing was offered."""

    def data_received(self, data: bytes) -> None:
        if self._upgraded:
            self._upgraded.incoming.feed_data(data)
            return
        self._request_complete = False
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEAD_BYTES:
            self._refuse(*_HEAD_TOO_LARGE)
        elif not (self._request_complete or self._read_timer):
            self._start_read_timer()

    def on_message_begin(self) -> None:
        self._request_complete = False
        self._unset_keepalive_if_required()  # The end of a refused body, in this same read, may have set it.
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # An error raised here stops the parser, so the rest of what was read makes no more requests.
        if len(self.pipeline) >= MAX_PIPELINED:
            self._socket.abort()
            raise ConnectionAbortedError
        if self._unparsed > MAX_HEAD_BYTES and self._head_size() > MAX_HEAD_BYTES:
            self._refuse(*_HEAD_TOO_LARGE)
            raise ConnectionAbortedError
        if self.parser.should_upgrade() and self._has_body():
            # The parser would skip the body, and the request would be carried out as if it were empty.
            self._refuse(400, "BadRequest", "a request with a body cannot offer an Upgrade; use HTTP/1.1 alone")
            raise ConnectionAbortedError
        if self.parser.should_upgrade():
            self.scope["state"][SWITCH_PROTOCOLS] = partial(self._switch_protocols, self.scope)
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        self._progress += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._request_complete, self._unparsed = True, 0
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        super().on_message_complete()
        if self.cycle.response_complete:
            # It was refused early, and the rest of its body has since stopped the timer for idle connections.
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "BadRequest", "this is not a well-formed HTTP/1.1 request")

    def pause_writing(self) -> None:
        super().pause_writing()
        self._paced.paused = self._paced.awaited = True
        self._start_write_timer()

    def resume_writing(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()
        self._paced.resume()

    def _on_drained(self) -> None:
        super().resume_writing()
        if deferred := self._deferred:
            self._deferred = None
            self._start_asgi_task(*deferred)

    def shutdown(self) -> None:
        super().shutdown()
        self._abort_once_sent()

    def _abort_once_sent(self) -> None:
        """Abort once the buffer is empty. A TLS close waits for the client's close_notify; idle clients send none."""

        def check() -> None:
            if self in self.connections:
                if self._socket.is_closing() and not self._socket.get_write_buffer_size():
                    self.loop.call_later(_LINGER_SECONDS, self._socket.abort)
                else:
                    self.loop.call_later(_LINGER_SECONDS / 10, check)

        check()

    def _has_body(self) -> bool:
        fields = dict(self.headers)
        return b"transfer-encoding" in fields or int(fields.get(b"content-length", 0)) > 0

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + len(": \r\n") for name, value in self.headers)

    def _start_read_timer(self) -> None:
        def check() -> None:
            if self._progress >= MIN_PROGRESS_BYTES or self.flow.read_paused:
                self._start_read_timer()
            elif self.scope is None:
                self.transport.close()  # No request began, as when a browser preconnects.
            else:
                self._refuse(408, "RequestTimeout", f"the request made too little progress in {STALL_SECONDS} s")

        self._progress = 0
        self._read_timer = self.loop.call_later(STALL_SECONDS, check)

    def _start_write_timer(self) -> None:
        unsent = self._socket.get_write_buffer_size()

        def check() -> None:
            if self._socket.get_write_buffer_size() < unsent:
                self._start_write_timer()
            else:
                self._socket.abort()  # Closing would wait for the reader too.

        self._write_timer = self.loop.call_later(STALL_SECONDS, check)

    def _refuse(self, status: int, code: str, detail: str) -> None:
        """Send an error and close the connection. If another response has already begun, only close it."""
        cycle = self.cycle
        is_this_request = cycle is not None and cycle.scope is self.scope
        may_answer = not cycle.response_started if is_this_request else cycle is None or cycle.response_complete
        if may_answer and not self.pipeline:
            problem = problem_of(status, code, detail)
            body = problem.encode()
            head = (
                f"HTTP/1.1 {status} {problem.title}\r\ncontent-type: {PROBLEM_JSON}\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.close()


@lru_cache(maxsize=1)
def _connections_of(config: Config) -> Connections:
    proxies = _TrustedHosts(config.forwarded_allow_ips if config.proxy_headers else [])
    return Connections(lambda address: address in proxies)


def run_workers(config: Config, listener: socket.socket) -> bool:
    """Serve in several processes until they are stopped. Returns False if one failed to start."""
    supervisor = _Supervisor(config, [listener])
    supervisor.run()
    return all(process.exitcode != STARTUP_FAILURE for process in supervisor.processes)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # While any process holds the socket, new clients would wait on it and not turn to another replica.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
