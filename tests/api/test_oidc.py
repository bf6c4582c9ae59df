"""Signing in through an outside issuer."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey, RSAKey
from structlog.testing import capture_logs

from registry.identity import oidc_options
from registry.schema.errors import Invalid
from registry.server.core_options import core_options
from registry.server.settings import Settings
from testbed.processes import wait_until

ROLES = """
roles:
- {group: platform, role: admin}
- {group: shop, role: scheduler, clusterSets: [default], namespaces: [shop]}
"""


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Documents)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = RSAKey.generate_key(2048, auto_kid=True)
        self.requests = 0
        self.delay = 0
        self.other_keys = []

    def token(self, now, key=None, algorithm="RS256", header=(), **claims):
        defaults = {"iss": self.url, "aud": ["registry"], "sub": "user-1", "exp": int(now) + 60, "groups": ["shop"]}
        present = {name: value for name, value in (defaults | claims).items() if value is not None}
        key = key or self.key
        return jwt.encode({"alg": algorithm, "kid": key.kid or self.key.kid, **dict(header)}, present, key)


class Documents(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        time.sleep(self.server.delay)
        discovery = {"issuer": self.server.url, "jwks_uri": f"{self.server.url}/keys"}
        self.send_response(200)
        self.end_headers()
        keys = {"keys": [*self.server.other_keys, self.server.key.as_dict(private=False)]}
        self.wfile.write(json.dumps(keys if self.path == "/keys" else discovery).encode())


@pytest.fixture
def issuer():
    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def api(serve, issuer, tmp_path):
    (tmp_path / "roles.yaml").write_text(ROLES)
    return serve(oidc_issuer=issuer.url, oidc_audience="registry", oidc_roles_file=tmp_path / "roles.yaml")


def who(api, token):
    return api.client(token).get("/v1/whoami")


def test_a_changed_roles_file_is_read_again_and_a_broken_one_changes_nothing(api, issuer, tmp_path):
    token = issuer.token(api.clock.now())
    with capture_logs() as logs:
        (tmp_path / "roles.yaml").write_text("roles: [")
        wait_until(lambda: any("roles.yaml" in entry.get("cause", "") for entry in logs), "the fault to be logged")
    assert who(api, token).json()["role"] == "scheduler"
    (tmp_path / "roles.yaml").write_text("roles: [{group: shop, role: viewer}]")
    wait_until(lambda: who(api, token).json()["role"] == "viewer", "the new role")


def test_groups_map_to_roles(api, issuer):
    now = api.clock.now()
    assert who(api, issuer.token(now)).json() == {
        "name": "user-1",
        "role": "scheduler",
        "clusterSets": ["default"],
        "namespaces": ["shop"],
    }
    assert who(api, issuer.token(now, groups=["other"])).status_code == 403
    api.client(issuer.token(now, groups=["shop", "platform"])).put("/v1/clustersets/edge")
    assert api.http.get("/v1/audit?name=edge").json()["items"][0]["actor"] == "oidc:user-1"


def test_bad_tokens_are_refused_without_flooding_the_issuer(api, issuer):
    now = api.clock.now()
    api.declare("a")
    tokens = [
        issuer.token(now, aud="other"),
        issuer.token(now, iss="https://other.example"),
        issuer.token(now - 100),
        issuer.token(now, exp=None),
        issuer.token(now, nbf=int(now) + 600),
        issuer.token(now, key=RSAKey.generate_key(2048)),
        issuer.token(now, key=RSAKey.generate_key(2048, auto_kid=True)),
        issuer.token(now, key=OctKey.generate_key(256), algorithm="HS256"),
        issuer.token(now, sub=""),
        "a.b.c",
        "MQ.MQ.MQ",
        "W10.W10.",
        f"eyJhbGciOiJub25lIn0.{issuer.token(now).split('.')[1]}.",
        api.http.get("/v1/clusters/a/identity?audience=registry").json()["token"],
    ]
    assert [who(api, token).status_code for token in tokens] == [401] * len(tokens)
    assert issuer.requests == 2


def test_the_issuers_new_key_is_picked_up(api, issuer):
    old = issuer.token(api.clock.now())
    assert who(api, old).status_code == 200
    issuer.key = RSAKey.generate_key(2048, auto_kid=True)
    api.clock.advance(6)
    assert [who(api, token).status_code for token in (issuer.token(api.clock.now()), old)] == [200, 401]


def test_requests_that_bring_a_new_key_together_all_wait_for_it(api, issuer):
    assert who(api, issuer.token(api.clock.now())).status_code == 200
    issuer.key, issuer.delay = RSAKey.generate_key(2048, auto_kid=True), 0.3
    api.clock.advance(6)
    clients = [api.client(issuer.token(api.clock.now())) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda client: client.get("/v1/whoami").status_code, clients)) == [200] * 3
    assert issuer.requests == 4


def test_a_header_may_hold_the_issuers_certificate(api, issuer):
    assert who(api, issuer.token(api.clock.now(), header={"x5c": ["A" * 1500]})).status_code == 200


@pytest.mark.filterwarnings("ignore:Key size")
def test_a_key_that_is_unknown_broken_or_short_is_passed_over(api, issuer):
    short = RSAKey.generate_key(1024, auto_kid=True)
    unusable = [{"kty": "AKP"}, {"kty": "EC", "crv": "P-999", "x": "AA", "y": "AA"}, {"kty": "RSA"}, None]
    issuer.other_keys = [*unusable, short.as_dict(private=False)]
    assert [who(api, issuer.token(api.clock.now(), key)).status_code for key in (issuer.key, short)] == [200, 401]


def test_keys_are_not_fetched_over_a_network_in_the_clear(api, issuer, monkeypatch):
    # From here on, the address in its jwks_uri does not count as this machine's.
    monkeypatch.setattr(oidc_options, "_LOOPBACK", ("localhost",))
    assert who(api, issuer.token(api.clock.now())).json()["code"] == "IssuerUnavailable"
    assert issuer.requests == 1


def options_from(tmp_path, roles=None, issuer="https://login.example.com"):
    (path := tmp_path / "roles.yaml").write_bytes(ROLES.encode() if roles is None else roles)
    settings = Settings(data_dir=tmp_path, oidc_issuer=issuer, oidc_audience="registry", oidc_roles_file=path)
    return core_options(settings).oidc


@pytest.mark.parametrize(
    "issuer", ["http://login.example.com", "https://a.example#b", "https://a.example?", "a.example"]
)
def test_an_issuer_is_a_plain_https_url(tmp_path, issuer):
    with pytest.raises(ValueError, match=r"https"):
        options_from(tmp_path, issuer=issuer)


def test_the_roles_file_as_people_save_it(tmp_path):
    for saved in (ROLES.replace("\n", "\r\n").encode("utf-8-sig"), ROLES.encode("utf-16"), f"---{ROLES}---".encode()):
        assert options_from(tmp_path, saved) == options_from(tmp_path)
    for text, cause in [(b"", "found 0"), (b"roles: [{group: 1001, role: admin}]", r"roles\[0\].group: .* quotes")]:
        with pytest.raises(Invalid, match=f"roles.yaml: .*{cause}"):
            options_from(tmp_path, text)
