"""Signing in through an outside issuer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc.jwk import OctKey, RSAKey
from structlog.testing import capture_logs

from registry.identity import oidc_options
from registry.identity.oidc_roles import user_of
from registry.schema.errors import Invalid
from registry.server.core_options import core_options
from registry.server.settings import Settings
from testbed.oidc import challenge_of, loopback_issuer
from testbed.processes import wait_until

ROLES = """
roles:
- {group: platform, role: admin}
- {group: shop, role: scheduler, clusterSets: [default], namespaces: [shop]}
- {user: user-2, role: viewer}
"""


@pytest.fixture
def issuer():
    with loopback_issuer() as running:
        yield running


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


def test_a_role_can_go_by_user_and_whoever_has_none_is_told_why(api, issuer, tmp_path):
    now, object_id = api.clock.now(), "0f8fad5b-d9cb-469f-a165-70867728950e"
    assert who(api, issuer.token(now, sub="user-2", groups=None)).json()["role"] == "viewer"
    for claims, status, cause in [
        ({"groups": None, "_claim_names": {"groups": "src1"}}, 403, "group overage"),
        ({"groups": None, "hasgroups": True}, 403, "group overage"),
        ({"groups": None}, 403, "lists no groups in the claim groups"),
        ({"groups": [{}, None, 1]}, 403, "lists no groups"),
        ({"groups": ["/platform"]}, 403, "has the group '/platform', and the roles file has 'platform'"),
        ({"groups": "Shop"}, 403, "has the group 'Shop', and the roles file has 'shop'"),
        ({"groups": [object_id]}, 403, "by its object id"),
        ({"groups": ["user-2", *"abcdef"]}, 403, "no group that has a role ('user-2', 'a', 'b', 'c', 'd' and 2 more)"),
        ({"sub": "USER-2", "groups": None}, 403, "case matters"),
        ({"sub": None}, 401, "in its claim sub"),
        ({"aud": "graph"}, 401, "is for 'graph', not registry"),
        ({"iss": issuer.url + "/"}, 401, f"/', not from the OIDC issuer {issuer.url}"),
        ({"exp": int(now) - 60}, 401, "has expired"),
    ]:
        refusal = who(api, issuer.token(now, **claims)).json()
        assert (refusal["status"], cause in refusal["detail"]) == (status, True), refusal

    nested = replace(options_from(tmp_path), groups_claim="realm_access.roles")
    assert user_of({"sub": "user-1", "realm_access": {"roles": ["platform"]}}, nested).role == "admin"


def test_a_code_is_redeemed_once_with_the_clients_secret_and_only_by_who_asked_for_it(serve, issuer, tmp_path):
    (tmp_path / "roles.yaml").write_text(ROLES)
    (tmp_path / "secret").write_text("s3:cr+t~\r\n", encoding="utf-16")
    files = {"oidc_roles_file": tmp_path / "roles.yaml", "oidc_client_secret_file": tmp_path / "secret"}
    api = serve(oidc_issuer=issuer.url, oidc_audience="registry", oidc_scope=["openid,roles"], **files)
    issuer.client_secret, issuer.redirect_uris, issuer.now = "s3:cr+t~", [api.url], api.clock.now
    browser, verifier = api.client(), "v" * 43
    assert browser.get("/console/sign-in/request").json()["scope"] == "openid roles"

    def new_code(nonce=challenge_of(f"nonce.{verifier}")):  # noqa: B008
        fixed = {"tenant": "a", "response_type": "code", "client_id": "registry", "code_challenge_method": "S256"}
        own = {"redirect_uri": api.url, "state": "s", "nonce": nonce, "code_challenge": challenge_of(verifier)}
        return dict(parse_qsl(urlsplit(issuer.authorize(fixed | own)).query))["code"]

    def redeem(code):
        return browser.post("/console/sign-in", json={"code": code, "codeVerifier": verifier, "redirectUri": api.url})

    reply = redeem(code := new_code())
    assert (who(api, reply.json()["token"]).json()["role"], reply.headers["Cache-Control"]) == ("scheduler", "no-store")
    assert "invalid_grant: The code is unknown or was used" in redeem(code).json()["detail"]
    assert "its nonce is not this one's" in redeem(new_code("another")).json()["detail"]

    def change_discovery(**fields):
        issuer.discovery = fields
        api.clock.advance(601)

    change_discovery(token_endpoint_auth_methods_supported=["client_secret_post"])
    assert redeem(new_code()).status_code == 200
    issuer.client_secret = "replaced"
    assert "invalid_client" in redeem(new_code()).json()["detail"]
    change_discovery(authorization_endpoint="javascript:alert(1)", token_endpoint=None)
    assert [browser.get("/console/sign-in/request").status_code, redeem("code").status_code] == [409, 409]
    assert 429 in (redeem("code").status_code for _ in range(2000))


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
    for text, cause in [
        (b"", "found 0"),
        (b"roles: [{role: admin}]", "either group or user"),
        (b"roles: [{group: 1001, role: admin}]", r"roles\[0\].group: .* quotes"),
    ]:
        with pytest.raises(Invalid, match=f"roles.yaml: .*{cause}"):
            options_from(tmp_path, text)
