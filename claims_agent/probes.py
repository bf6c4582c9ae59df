"""Liveness and readiness probes. A standby counts as ready, or a rolling update would wait for it for ever."""

import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from claims_agent.errors import AgentError

_READY_PHASES = ("standby", "serving")


def serve_probes(address: tuple[str, int], phase: Callable[[], str]) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            now = phase()
            self.send_response({"/healthz": 200, "/readyz": 200 if now in _READY_PHASES else 503}.get(self.path, 404))
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{now}\n".encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise AgentError(f"cannot listen on --health-listen {address[0]}:{address[1]}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
