"""The way to the registry: pinning, proxies, private CAs and lost replies."""

import pytest

from registry.client.agent_connection import AgentConnection, Anchor, UntrustedRegistry, advance
from registry.client.agent_proxy import proxy_for
from registry.client.errors import RegistryUnreachable
from registry.schema.limits import MAX_BODY_BYTES
from registry.schema.trust import JoinTokenText
from tests.agent.harness import SECRET, held, until
from tests.agent.servers import InterceptingProxy, Server, make_tls


@pytest.fixture
def proxy(registry, kube, tmp_path, monkeypatch):
    with InterceptingProxy(registry, tmp_path) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", f"127.0.0.1:{kube.port}")
        yield proxy


@pytest.fixture
def anchor(registry):
    return Anchor(pin=JoinTokenText.parse(registry.join_token()).pin)


def test_through_an_intercepting_proxy_lost_replies_do_no_harm_and_idleness_is_only_heartbeats(agents, kube, proxy):
    proxy.lose_reply_to = {"/v1/agent/join", "/v1/agent/session", "/v1/agent/report"}
    agents.join(extra_ca=proxy.ca_file.read_text())
    assert (agents.names(), proxy.lose_reply_to) == (["a"], set())
    assert set(proxy.tunnels) == {f"127.0.0.1:{agents.registry.port}"}

    until(lambda: "attestation.cluster-registry" in held(kube), "the attestation")
    until(lambda: proxy.paths[-5:] == ["/v1/agent/heartbeat"] * 5, "nothing but heartbeats")


def test_an_intercepting_proxy_sees_nothing_unless_its_ca_is_given(registry, proxy, anchor, monkeypatch):
    with pytest.raises(RegistryUnreachable, match="--ca-file"):
        AgentConnection(registry.url, anchor).request("GET", "/v1/agent/challenge")
    assert set(proxy.paths) == {"/v1/trust-bundle"}

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert AgentConnection(registry.url, anchor).request("GET", "/v1/agent/challenge").json()["nonce"]
    assert set(proxy.paths) == {"/v1/trust-bundle"}


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("10.96.0.7", "localhost, 10.96.0.0/12", True),
        ("10.112.0.7", "10.96.0.0/12", False),
        ("[fd00::7]", "fd00::/108", True),
        ("[fd00::7]", "10.0.0.0/8,/", False),
        ("registry.fleet.svc", "10.0.0.0/8,.svc", True),
        ("registry.invalid", "10.0.0.0/8,.svc", False),
        ("registry.invalid", "*", True),
    ],
)
def test_no_proxy_takes_names_and_networks(monkeypatch, host, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(f"https://{host}:8443") is None) == direct


@pytest.mark.parametrize("address", ["socks5://me:hunter2@proxy.invalid", "http://me:hunter2/@proxy.invalid"])
def test_a_proxy_that_cannot_be_used_is_explained_without_its_password(monkeypatch, address):
    monkeypatch.setenv("HTTPS_PROXY", address)
    with pytest.raises(RegistryUnreachable, match="the proxy must be") as error:
        AgentConnection("https://registry.invalid", Anchor(pin="pin"))
    assert "hunter2" not in str(error.value)


def test_a_token_for_another_registry_is_refused_and_changes_nothing(agents, kube):
    token = agents.token()
    assert "not the registry that made this join token" in agents.start(token[:-43] + "A" * 43).refusal()
    assert (kube.api.find(SECRET), held(kube)) == (None, {})


def test_an_older_bundle_is_refused(registry, anchor):
    bundle = registry.http.get("/v1/trust-bundle").content
    now = advance(anchor, bundle)
    with pytest.raises(UntrustedRegistry, match="StaleBundle"):
        advance(now.replace(trust=now.trust.replace(issued_at=now.trust.issued_at + 1)), bundle)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, b"<html>"),
        (200, b" " * (2 * MAX_BODY_BYTES)),
        (403, {"title": "Forbidden", "status": 403, "code": "Revoked", "detail": "go away"}),
    ],
    ids=["page", "endless", "refusal"],
)
def test_nothing_that_an_unproven_server_says_is_believed(tmp_path, status, body):
    tls, _ = make_tls(tmp_path, "stranger")
    with Server(lambda request: request.reply(body, status), tls) as server, pytest.raises(UntrustedRegistry) as error:
        AgentConnection(server.url, Anchor(pin="pin")).request("GET", "/v1/agent/challenge")
    assert error.value.code == "BadBundle"
