"""Workload identity: who gets a token, what it says, and who accepts it."""

import json
import re
from types import SimpleNamespace

import pytest
import typer
from joserfc.jwk import RSAKey

from registry.cli.commands import exchange as exchange_command
from registry.cli.main import run
from registry.client import Client, RegistryError, VerificationError, verify_identity, verify_workload
from registry.fleet.rate_limits import TokenBuckets
from registry.schema import jose
from registry.schema.identity import ATTESTATION_AUDIENCE, RotationRequest
from tests.fixtures.member import SimulatedMember
from tests.fixtures.service_accounts import ServiceAccounts, exchange_form

TOKEN = "/v1/oauth/token"
GOOGLE = "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/fleet/providers/registry"


@pytest.fixture
def api(serve):
    return serve(workload_audience=["vault", "api://*", "sts.amazonaws.com", GOOGLE, "cluster-registry/*"])


@pytest.fixture
def accounts():
    return ServiceAccounts()


@pytest.fixture
def member(api, accounts):
    return api.join("a", {"serviceAccounts": accounts.published}, labels={"env": "prod"})


def outcome(api, token, audience="vault"):
    reply = api.http.post(TOKEN, data=exchange_form(token, audience))
    return "issued" if reply.is_success else "{} {error}: {error_description}".format(reply.status_code, **reply.json())


def test_the_token_names_the_workload_and_passes_for_nothing_else(api, member, accounts):
    reply = api.client().post(TOKEN, data=exchange_form(accounts.token(api, "a")) | {"client_id": "ignored"})
    token = reply.json()["access_token"]
    assert (reply.json()["expires_in"], reply.json()["token_type"]) == (600, "Bearer")
    assert reply.headers["Cache-Control"] == "no-store"

    with Client(api.url) as client:
        document = client.verify_workload(token, api.url, "vault")
        assert (document.sub, document.workload.pod) == ("workload:default:a-id:shop:web", "web-0")
        clusters = api.http.get("/v1/clusters/a/identity?audience=vault").json()["token"]
        for verify, other in ((client.verify_identity, token), (client.verify_workload, clusters)):
            with pytest.raises(VerificationError, match="WrongKind"):
                verify(other, api.url, "vault")
        shared = jose.unsafe_peek(token)[1].keys() & jose.unsafe_peek(clusters)[1].keys()
        assert shared == {"iss", "sub", "aud", "iat", "nbf", "exp", "jti"}
        assert api.client(token).get("/v1/whoami").status_code == 401

        assert client.exchange_token(accounts.token(api, "a", exp=int(api.clock.now()) + 90), "vault").expires_in == 90
        for subject, audience, code in [
            (token, "vault", "invalid_request"),
            (accounts.token(api, "a"), ATTESTATION_AUDIENCE, "invalid_target"),
            (accounts.token(api, "a"), "vault-2", "invalid_target"),
        ]:
            with pytest.raises(RegistryError) as refusal:
                client.exchange_token(subject, audience)
            assert (refusal.value.status, refusal.value.code) == (400, code)


def test_only_a_current_token_of_that_very_member_is_taken(api, member, accounts):
    others, now = ServiceAccounts(RSAKey.generate_key(2048, auto_kid=True)), int(api.clock.now())
    api.join("b", {"serviceAccounts": others.published})
    api.join("c")
    both = [f"{api.url}/v1/clusters/{name}" for name in "ab"]
    assert outcome(api, others.token(api, "b")) == "issued"
    for token, cause in [
        (others.token(api, "a"), "not signed by a key that cluster 'a'"),
        (accounts.token(api, "c"), "not signed by a key that cluster 'c'"),
        (accounts.token(api, "nöne"), "not signed by a key that cluster 'n?ne'"),
        (accounts.token(api, "a").rpartition(".")[0] + ".", "not signed"),
        (accounts.token(api, "a", aud=both), "names 2 clusters"),
        (accounts.token(api, "a", aud=["https://kubernetes.default.svc", {}]), "names 0 clusters"),
        (accounts.token(api, "a", iss="kubernetes/serviceaccount", aud=None, exp=None), "legacy"),
        (accounts.token(api, "a", iss="https://other.example"), "is not that of cluster a"),
        (accounts.token(api, "a", exp=now), "expired"),
        (accounts.token(api, "a", exp=None), "exp: Field required"),
        (accounts.token(api, "a", exp=1e308), "exp: "),
        (accounts.token(api, "a", nbf=now + 120), "not valid yet"),
        (accounts.token(api, "a", iat=now - 26 * 3600), "more than 25 hours ago"),
        (accounts.token(api, "a", sub="system:node:n"), "subject is not the ServiceAccount"),
        (accounts.token(api, "a", namespace="x:b-id:shop"), "not a DNS label"),
        (accounts.token(api, "a", account="web:admin"), "not a DNS subdomain"),
        ("a.b.c", "not a JWT"),
    ]:
        assert re.fullmatch(f"400 invalid_request: .*{re.escape(cause)}.*", outcome(api, token))

    good = exchange_form(accounts.token(api, "a"))
    for request, status, error, cause in [
        ({"json": good}, 400, "invalid_request", "x-www-form-urlencoded"),
        ({"content": b"\xff=%ff&\x00"}, 400, "invalid_request", "grant_type is missing"),
        ({"data": good | {"grant_type": "password"}}, 400, "unsupported_grant_type", "token-exchange"),
        ({"data": good | {"audience": ""}}, 400, "invalid_request", "audience"),
        ({"data": good | {"audience": ["vault", "api://a"]}}, 400, "invalid_request", "given twice"),
        ({"data": good | {"actor_token": "x"}}, 400, "invalid_request", "not supported"),
        ({"data": good | {"subject_token_type": "saml"}}, 400, "invalid_request", "subject_token_type"),
        ({"content": b"a" * 16385}, 413, "invalid_request", "16384 bytes"),
    ]:
        reply = api.http.post(TOKEN, **request)
        assert (reply.status_code, reply.json()["error"], cause in reply.text) == (status, error, True), reply.text


def test_a_member_vouches_only_while_it_is_in_good_standing(api, accounts):
    def result():
        return outcome(api, accounts.token(api, "a"))

    member = api.join("a", {"serviceAccounts": accounts.published}, autoApprove=False)
    assert "is Pending" in result()
    api.http.post("/v1/clusters/a:approve").raise_for_status()
    api.restart()
    assert result() == "issued"

    clone = SimulatedMember(api, "a", key=member.key).open()
    clone.report(serviceAccounts=accounts.published)
    api.pass_time(60, alive=[member, clone])
    assert "may be a clone" in result()
    api.pass_time(60, alive=[clone])
    assert result() == "issued"

    api.http.post("/v1/clusters/a:revoke").raise_for_status()
    assert "is Revoked" in result()
    successor = SimulatedMember(api, "a")
    successor.try_join(api.join_token(rejoin="a")).raise_for_status()
    assert "not signed by a key" in result(), "whoever held the old key chose those keys"
    successor.open().report(serviceAccounts=accounts.published)
    assert result() == "issued"
    successor.report(serviceAccounts=None)
    assert "not signed by a key" in result()


def test_one_callers_limits_lock_out_no_other(api, member, accounts, monkeypatch):
    for bucket in ("_refusals", "_exchanges"):
        monkeypatch.setattr(api.core.token_exchange, bucket, TokenBuckets(per_second=5, burst=1, now=lambda: 0))
    assert [outcome(api, "a.b.c")[:3] for _ in range(3)] == ["400", "400", "429"]
    assert [outcome(api, accounts.token(api, "a"))[:6] for _ in range(3)] == ["issued", "issued", "429 te"]
    assert outcome(api, accounts.token(api, "a", namespace="other")) == "issued"


def test_rs256_takes_over_after_it_was_published_and_stays(api, member, accounts):
    with Client(api.url, api.admin_token) as client:

        def algorithm():
            token = client.exchange_token(accounts.token(api, "a"), "vault").access_token
            keys = client.get_jwks()
            verify_workload(token, api.url, "vault", keys, now=api.clock.now())
            verify_identity(client.get_identity("a", "vault").token, api.url, "vault", keys, now=api.clock.now())
            return jose.unsafe_peek(token)[0]["alg"]

        assert client.rotate_key(RotationRequest(purpose="signing", algorithm="RS256")).state == "Prepared"
        assert client.get_openid_configuration().id_token_signing_alg_values_supported == ["ES256", "RS256"]
        assert client.get_jwks().keys[-1].keys() == {"kty", "n", "e", "kid", "alg", "use"}
        assert algorithm() == "ES256"
        api.restart(down_for=3601)
        assert algorithm() == "RS256"
        client.rotate_key(RotationRequest(purpose="signing", immediately=True))
        assert algorithm() == "RS256"
        client.rotate_key(RotationRequest(purpose="signing", immediately=True, algorithm="ES256"))
        assert algorithm() == "ES256"
    assert api.http.post("/v1/keys:rotate", json={"purpose": "ca", "algorithm": "RS256"}).status_code == 422


def test_the_command_prints_writes_and_renews_and_warns_of_what_a_cloud_would_refuse(
    api, member, accounts, tmp_path, capsys, monkeypatch
):
    subject, written = tmp_path / "subject", tmp_path / "written"
    subject.write_text(accounts.token(api, "a", account="w" * 110) + "\n")

    def command(*arguments, code=0):
        capsys.readouterr()
        assert run([*map(str, arguments), f"--registry={api.url}"]) == code
        return capsys.readouterr()

    def exchange(*arguments, code=0):
        return command("exchange", f"--subject-token-file={subject}", *arguments, code=code)

    assert exchange("--audience=vault", f"--write={written}").err == ""
    assert "workload:default:a-id:shop:w" in command("verify", written, "--audience=vault", "--workload").out
    assert "a workload's, not a cluster's" in command("verify", written, "--audience=vault", code=1).err
    assert "--workload-audience (invalid_target)" in exchange("--audience=other", code=1).err
    for audience, advice in [
        ("api://AzureADTokenExchange", "RS256"),
        ("sts.amazonaws.com", "port"),
        (GOOGLE, "subDigest"),
    ]:
        assert advice in exchange(f"--audience={audience}").err

    seen = []

    def sleep(seconds):
        seen.append((seconds, written.read_text()))
        subject.write_text("a.b.c" if len(seen) == 1 else accounts.token(api, "a"))
        if len(seen) == 3:
            raise typer.Exit

    monkeypatch.setattr(exchange_command, "time", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert "was not renewed" in exchange("--audience=vault", f"--write={written}", "--renew").err
    waits, tokens = zip(*seen, strict=True)
    assert (waits, tokens[0] == tokens[1] != tokens[2]) == ((300, 10, 300), True)

    monkeypatch.setenv("KUBERNETES_EXEC_INFO", json.dumps({"spec": {"cluster": {"config": {"audience": "vault"}}}}))
    credential = json.loads(exchange().out.splitlines()[-1])
    assert jose.unsafe_peek(credential["status"]["token"])[1]["aud"] == "vault"
