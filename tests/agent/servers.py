"""Loopback servers for the faults that real ones cannot be made to show."""

import ipaddress
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def kubeconfig(directory, url, user=None, name="c", **cluster):
    path = directory / f"{name}.kubeconfig"
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": url} | cluster}],
        "users": [{"name": name, "user": user or {"token": "t"}}],
    }
    path.write_text(json.dumps(config))
    return path


def make_tls(directory, name, address="127.0.0.1"):
    """A server context and its CA's file. Like an old cluster's, the certificates have no key identifiers."""
    ca_key, key, now = (
        ec.generate_private_key(ec.SECP256R1()),
        ec.generate_private_key(ec.SECP256R1()),
        datetime.now(UTC),
    )

    def certificate(subject, public_key, extension):
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string(f"CN={name}"),
            x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key,
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=1),
        )
        signed = builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    ca_file, chain = directory / f"{name}.crt", directory / f"{name}-server.pem"
    ca_file.write_bytes(certificate(name, ca_key.public_key(), x509.BasicConstraints(ca=True, path_length=None)))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    chain.write_bytes(certificate("server", key.public_key(), names) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain)
    return context, ca_file


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.answer(self)

    do_POST = do_CONNECT = do_GET

    def reply(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Calls `answer(request)` for each request."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up, as they should."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class InterceptingProxy(Server):
    """Opens each tunnel under its own CA, and passes what comes through to the one registry that it was given."""

    def __init__(self, registry, directory):
        self._tls, self.ca_file = make_tls(directory, "proxy")
        self._upstream = registry.client()
        self.tunnels, self.paths = [], []
        self.lose_reply_to = set()
        super().__init__(self._answer)

    def _answer(self, request):
        if request.command == "CONNECT":
            self.tunnels.append(request.path)
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with self._tls.wrap_socket(request.connection.dup(), server_side=True) as inside:
                Handler(inside, request.client_address, self)
            request.close_connection = True
            return
        self.paths.append(request.path)
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        reply = self._upstream.request(request.command, request.path, content=body, headers=dict(request.headers))
        if request.path in self.lose_reply_to:
            self.lose_reply_to.remove(request.path)
            request.close_connection = True
        else:
            request.reply(reply.content, reply.status_code)
