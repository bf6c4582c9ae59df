"""An HTTP CONNECT proxy that itself speaks TLS, and leads to one loopback port only."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def tls_proxy(certificate, key, port):
    """Gives the proxy's URL, and a list of the targets that it is asked for."""
    targets = []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            targets.append(self.path)
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                self.send_response(200)
                self.end_headers()
                other = {self.connection: upstream, upstream: self.connection}
                while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", targets
        finally:
            server.shutdown()
