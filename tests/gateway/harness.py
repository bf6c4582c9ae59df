"""Parts of a gateway on threads of the test's process, for what a real agent or API server would never do."""

import asyncio
import socket
import threading
from contextlib import ExitStack, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import httpx

from registry.client.tunnel import websocket
from registry.client.tunnel.multiplexer import Multiplexer
from registry.schema.gateway import MAX_STREAMS_PER_CLUSTER, TUNNEL_PATH
from registry.server.http_protocol import LimitedHttpProtocol
from tests.fixtures.registry import ServedRegistry


class UpgradingRegistry(ServedRegistry):
    protocol = LimitedHttpProtocol


class Tunnel:
    """A member's end of a tunnel, which gives each stream to `handler`."""

    def __init__(self, registry, member, handler):
        self.ended = threading.Event()
        self._opened = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(registry, member, handler),), daemon=True)
        self._thread.start()
        assert self._opened.wait(60)

    async def _run(self, registry, member, handler):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        self.multiplexer = Multiplexer(MAX_STREAMS_PER_CLUSTER, handler)
        http = httpx.AsyncClient(base_url=registry.url, headers=member.http.headers, verify=False, trust_env=False)
        with suppress(asyncio.CancelledError):
            async with http, websocket.connect(http, TUNNEL_PATH) as connection:
                self._opened.set()
                await self.multiplexer.run(connection)
        self.ended.set()

    def close(self):
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(60)


class LoadBalancer(ThreadingTCPServer):
    """Passes each TCP connection to the first of these loopback ports that takes it."""

    daemon_threads = True

    def __init__(self, *ports):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.ports, self.port = ports, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(BaseRequestHandler):
    def handle(self):
        for port in self.server.ports:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as backend:
                threading.Thread(target=_pump, args=(backend, self.request), daemon=True).start()
                return _pump(self.request, backend)
        return None


def _pump(source, sink):
    with suppress(OSError), ExitStack() as stack:
        stack.callback(sink.shutdown, socket.SHUT_RDWR)
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
