"""The attestation, and one member reaching another's real API server as itself."""

import json
import sys
import time
from types import SimpleNamespace

import pytest
from joserfc import jwt
from joserfc.jwk import KeySet

from claims_agent.membership.attestation import Attestation
from claims_agent.membership.keys import MemberKeys
from claims_agent.observe import claims
from claims_agent.state import StateStore
from registry.client.agent_connection import AgentConnection
from registry.schema.identity import ATTESTATION_AUDIENCE
from testbed.http import connect as http_client
from testbed.processes import checkout_env, run
from testbed.tools import binary
from tests.agent.harness import PROPERTIES, commands, connect, held, put_claim, until


def attested(kube):
    """As a workload would check it, with only what is in the cluster."""
    properties = held(kube)
    if claims.ATTESTATION not in properties:
        return SimpleNamespace(claims={})
    keys = KeySet.import_key_set(json.loads(properties[claims.ATTESTATION_JWKS]))
    document = jwt.decode(properties[claims.ATTESTATION], keys, ["ES256"]).claims
    assert (document["iss"], document["aud"]) == (properties[claims.ATTESTATION_ISSUER], ATTESTATION_AUDIENCE)
    return SimpleNamespace(**document)


def session_of(kube):
    store = StateStore(connect(kube.kubeconfig), "cluster-registry")
    state = store.load()
    return MemberKeys(store).open_session(AgentConnection(state.registry, state.anchor))


def test_the_attestation_checks_offline_follows_the_claims_and_is_no_credential(agents, kube):
    agents.join()
    put_claim(kube, PROPERTIES, "colour", "blue")
    until(lambda: attested(kube).claims.get("colour") == "blue", "the claim in the attestation")
    document = attested(kube)
    assert (document.sub, document.exp - document.iat) == (f"cluster:default:{kube.uid}", 3600)
    assert not set(claims.ATTESTATION_NAMES) & agents.registry.cluster("a")["claims"].keys()
    assert agents.registry.client(held(kube)[claims.ATTESTATION]).get("/v1/clusters/a").status_code == 401

    agents.registry.http.patch("/v1/clusters/a", json={"labels": {"pci": "true"}}).raise_for_status()
    until(lambda: attested(kube).labels == {"pci": "true"}, "the admin's label in the attestation")

    kube.api.delete(f"{PROPERTIES}/{claims.ATTESTATION}")
    until(lambda: attested(kube).claims, "the attestation to be put back")

    def spoke_only():
        found = kube.api.items(PROPERTIES, labelSelector=claims.SPOKE_ONLY_LABEL)
        return {each["metadata"]["name"] for each in found}

    kube.api.patch(f"{PROPERTIES}/{claims.ATTESTATION_JWKS}", {"metadata": {"labels": None}})  # As 0.1.0 left it.
    until(lambda: spoke_only() == set(claims.ATTESTATION_NAMES), "all three to be hidden from another manager's agent")


def test_the_attestation_is_renewed_at_half_its_life(agents, kube):
    agents.join().stop()
    now, ids = [0], []
    attestation = Attestation(connect(kube.kubeconfig), session_of(kube), lambda: now[0])
    for now[0] in (0, 1799, 1800):
        attestation.reconcile(claims.PROPERTIES[0], {}, "unchanged")
        ids.append(attested(kube).jti)
    assert ids[0] == ids[1] != ids[2]


@pytest.fixture
def peer(registry, new_clusters, tmp_path):
    """An API server that has the registry as its JWT issuer."""
    issuer = {"url": registry.url, "audiences": ["peer"], "certificateAuthority": registry.ca_file.read_text()}
    jwt_rule = {"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}
    config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [jwt_rule]}
    (tmp_path / "authentication.json").write_text(json.dumps(config))
    return new_clusters(1, [f"--authentication-config={tmp_path / 'authentication.json'}"])[0]


def test_another_cluster_accepts_a_member_as_itself(agents, kube, peer, tmp_path):
    def status_with(token):
        return http_client(peer.url, peer.ca_file, token).get("/api").status_code

    def whoami(*arguments, extension=None):
        config = json.loads(peer.kubeconfig.read_text())
        config["users"][0]["user"] = {
            "exec": {
                "apiVersion": "client.authentication.k8s.io/v1",
                "command": sys.executable,
                "args": ["-m", "claims_agent", "credential", f"--kubeconfig={kube.kubeconfig}", *arguments],
                "interactiveMode": "Never",
                "provideClusterInfo": True,
            }
        }
        if extension:
            extensions = [{"name": "client.authentication.k8s.io/exec", "extension": extension}]
            config["clusters"][0]["cluster"]["extensions"] = extensions
        (tmp_path / "peer").write_text(json.dumps(config))
        options = f"--kubeconfig={tmp_path / 'peer'}", f"--cache-dir={tmp_path}", "-o=jsonpath={..username}"
        return run(binary("kubectl"), "auth", "whoami", *options, env=checkout_env()).stdout

    agents.join()
    report = agents.registry.http.get("/v1/clusters/a/report").json()["report"]
    brief = session_of(kube).identity("peer", ttl_seconds=1)
    good = commands(kube).credential("peer")["token"]
    until(lambda: status_with(good) == 200, "the API server to know the issuer")

    assert whoami("--audience=peer") == whoami(extension={"audience": "peer"}) == f"cluster:default:{kube.uid}"
    assert status_with(commands(kube).credential("another")["token"]) == 401
    assert status_with(held(kube)[claims.ATTESTATION]) == 401
    until(lambda: time.time() > brief.expires_at.timestamp() + 1, "the token to expire")
    assert status_with(brief.token) == 401
    assert agents.registry.http.get("/v1/clusters/a/report").json()["report"] == report, "the agent was disturbed"
