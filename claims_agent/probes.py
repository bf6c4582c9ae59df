"""Serves the probes and the metrics. A standby counts as ready, or a rolling update would wait for it for ever."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from claims_agent import metrics
from claims_agent.errors import AgentError

_READY_PHASES = ("standby", "serving")


def serve_probes(address: tuple[str, int], phase: Callable[[], str]) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            now, path = phase(), self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(metrics.REGISTRY))
            else:
                status = {"/healthz": 200, "/readyz": 200 if now in _READY_PHASES else 503}.get(path, 404)
                self._reply(status, "text/plain", f"{now}\n".encode())

        def _reply(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise AgentError(f"cannot listen on --health-listen {address[0]}:{address[1]}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
