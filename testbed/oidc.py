"""An OpenID Connect issuer that signs in whoever `person` describes, and checks its client as a real one does."""

import base64
import hashlib
import json
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseServer, ThreadingUnixStreamServer
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from joserfc import jwt
from joserfc.jwk import RSAKey

from registry.identity.certificates import create_ca, issue_server_certificate

CLIENT_ID = "registry"


def challenge_of(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()


class Issuer:
    def __init__(self) -> None:
        self.url = ""
        self.ca = ""
        self.key = RSAKey.generate_key(2048, auto_kid=True)
        self.other_keys: list[Any] = []
        self.discovery: dict[str, Any] = {}
        """Fields that replace the usual ones."""
        self.person: dict[str, Any] | None = {}
        """The claims of whoever signs in next, or None if they decline."""
        self.client_secret = ""
        self.redirect_uris: list[str] = []
        self.now: Callable[[], float] = time.time
        self.delay = 0.0
        self.requests = 0
        self.authorizations: list[dict[str, str]] = []
        self._codes: dict[str, dict[str, str]] = {}

    def token(self, now: float, key: Any = None, algorithm: str = "RS256", header: Any = (), **claims: Any) -> str:
        defaults = {"iss": self.url, "aud": [CLIENT_ID], "sub": "user-1", "exp": int(now) + 60, "groups": ["shop"]}
        present = {name: value for name, value in (defaults | claims).items() if value is not None}
        key = key or self.key
        return jwt.encode({"alg": algorithm, "kid": key.kid or self.key.kid, **dict(header)}, present, key)

    def document(self, path: str) -> dict[str, Any]:
        if path == "/keys":
            return {"keys": [*self.other_keys, self.key.as_dict(private=False)]}
        paths = {"jwks_uri": "keys", "authorization_endpoint": "authorize?tenant=a", "token_endpoint": "token"}
        usual = {"issuer": self.url, "scopes_supported": ["openid", "email", "groups", "phone"]}
        return usual | {name: f"{self.url}/{path}" for name, path in paths.items()} | self.discovery

    def authorize(self, request: dict[str, str]) -> str:
        """Where the browser goes next."""
        self.authorizations.append(request)
        expected = {"tenant": "a", "response_type": "code", "client_id": CLIENT_ID, "code_challenge_method": "S256"}
        reply = {"code": secrets.token_urlsafe()}
        if not (expected.items() <= request.items() and request["redirect_uri"] in self.redirect_uris):
            reply = {"error": "invalid_request"}
        elif self.person is None:
            reply = {"error": "access_denied", "error_description": "The <b>user</b> declined"}
        else:
            self._codes[reply["code"]] = request
        return f"{request['redirect_uri']}?{urlencode(reply | {'state': request['state']})}"

    def redeem(self, form: Mapping[str, str], authorization: str) -> tuple[int, dict[str, str]]:
        basic = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")[2]
        methods = self.discovery.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        secret = unquote_plus(basic) if "client_secret_basic" in methods else form.get("client_secret", "")
        if (form["client_id"], secret) != (CLIENT_ID, self.client_secret):
            return 401, {"error": "invalid_client"}
        request = self._codes.pop(form["code"], {})
        given = {"code_challenge": challenge_of(form["code_verifier"]), "redirect_uri": form["redirect_uri"]}
        if form["grant_type"] != "authorization_code" or not given.items() <= request.items():
            return 400, {"error": "invalid_grant", "error_description": "The code is unknown or was used"}
        claims: dict[str, Any] = {"nonce": request["nonce"]} | (self.person or {})
        return 200, {"id_token": self.token(self.now(), **claims), "access_token": "opaque", "token_type": "Bearer"}


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, issuer: Issuer, *connection: Any) -> None:
        self._issuer = issuer
        super().__init__(*connection)

    def do_GET(self) -> None:
        self._issuer.requests += 1
        time.sleep(self._issuer.delay)
        url = urlsplit(self.path)
        if url.path == "/authorize":
            self._reply(302, {}, Location=self._issuer.authorize(dict(parse_qsl(url.query))))
        else:
            self._reply(200, self._issuer.document(url.path))

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self._reply(*self._issuer.redeem(form, self.headers.get("Authorization", "")))

    def _reply(self, status: int, document: object, **headers: str) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def loopback_issuer() -> Iterator[Issuer]:
    issuer = Issuer()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, issuer))
    issuer.url = f"http://127.0.0.1:{server.server_port}"
    with _serving(server):
        yield issuer


@contextmanager
def tls_issuer(url: str, socket: Path) -> Iterator[Issuer]:
    """With a private CA, on a Unix socket, for a registry in another network namespace. Lead `url` to the socket."""
    issuer, now = Issuer(), time.time()
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer.url, issuer.ca = url, create_ca(ca_key, "issuer", now, now + 86400)
    hosts = [urlsplit(url).hostname or ""]
    certificate = issue_server_certificate(issuer.ca, ca_key, key.public_key(), hosts, now, now + 86400)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (chain := socket.with_suffix(".pem")).write_bytes(certificate.encode() + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(chain)
    server = ThreadingUnixStreamServer(str(socket), partial(_Handler, issuer))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with _serving(server):
        yield issuer


@contextmanager
def _serving(server: BaseServer) -> Iterator[None]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
