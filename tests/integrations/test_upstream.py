"""What is served, against a real API server: under the upstream CRDs, and as a way in for another member."""

import json
import sys
from base64 import b64encode

import pytest
import yaml

from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.processes import checkout_env, run, wait_until
from testbed.tools import CHECKOUT, binary
from tests.integrations.calls import (
    CLAIMS,
    DECISIONS,
    PROFILES,
    ROOT,
    declare,
    events_until,
    get,
    numbered,
    place,
)

UPSTREAM = CHECKOUT.parent / "shared" / "crds"


@pytest.fixture(scope="module")
def peer(registry, new_clusters):
    """An API server that has the registry as its JWT issuer, and its own name as the audience."""
    issuer = {"url": registry.url, "audiences": ["peer"], "certificateAuthority": registry.ca_file.read_text()}
    rule = {"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}
    settings = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [rule]}
    (path := registry.data_dir.with_name("authentication.json")).write_text(json.dumps(settings))
    return new_clusters(1, [f"--authentication-config={path}"])[0]


@pytest.mark.skipif(not UPSTREAM.is_dir(), reason=f"the upstream CRDs are not in {UPSTREAM}")
def test_the_upstream_crds_take_every_kind_of_object_under_strict_validation(api, peer):
    for plural in ("clusterprofiles", "placementdecisions"):
        peer.api.add_crd(yaml.safe_load((UPSTREAM / f"multicluster.x-k8s.io_{plural}.yaml").read_text()))
    api.join("silent")
    ready = api.join("ready", {"claims": CLAIMS, "kubernetesVersion": "v1.34.3"})
    api.pass_time(100, alive=[ready])
    api.join("ill", {"healthy": False, "healthMessage": "etcd failed"})
    endpoint = {"server": "https://a.test", "certificateAuthorityData": "Y2E="}
    api.patch("ready", endpoint=endpoint, annotations={"owner": "shop"})
    declare(api.http, *numbered(101))
    place(api.http, namespace="default", replicas=500, excludeClusters=["c000"])
    start = get(api.http, DECISIONS)["metadata"]["resourceVersion"]
    place(api.http, namespace="default"), place(api.http, "none", "default", replicas=0), place(api.http, "end")

    profiles = get(api.http, PROFILES)["items"][100:]
    events = events_until(api.http, DECISIONS, "end-0", resourceVersion=start)
    decisions = [event["object"] for event in events if event["type"] != "DELETED"]
    assert len({each["status"]["conditions"][0]["reason"] for each in profiles}) == 4
    assert [each["metadata"]["name"] for each in decisions] == ["web.moving-0", "web-0", "web-1", "none-0"]
    strict = {"fieldValidation": "Strict"}
    for served in (*profiles, *decisions):
        del served["metadata"]["resourceVersion"]
        stored = checked(peer.api.http.post(peer.api.collection_of(served), json=served, params=strict)).json()
        if "status" in served:
            body = stored | {"status": served["status"]}
            stored = checked(peer.api.http.put(f"{peer.api.path_of(served)}/status", json=body, params=strict)).json()
        assert stored | {"metadata": None} == served | {"metadata": None}


def test_a_member_reaches_another_with_what_its_profile_says(registry, peer, kube, tmp_path):
    endpoint = {"server": peer.url, "certificateAuthorityData": b64encode(peer.ca_file.read_bytes()).decode()}
    declare(registry.http, {"name": "peer", "endpoint": endpoint})
    with AgentProcess(registry.url, kube.kubeconfig, join_token=registry.join_token(autoApprove=True), name="a"):
        wait_until(lambda: (registry.cluster("a") or {}).get("kubernetesVersion"), "the first report")
    [provider] = get(registry.http, f"{ROOT}/namespaces/default/clusterprofiles/peer")["status"]["accessProviders"]
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-m", "claims_agent", "credential", f"--kubeconfig={kube.kubeconfig}"],
        "interactiveMode": "Never",
        "provideClusterInfo": True,
    }
    kubeconfig = {
        "current-context": "peer",
        "clusters": [provider],
        "users": [{"name": "fleet", "user": {"exec": plugin}}],
        "contexts": [{"name": "peer", "context": {"cluster": provider["name"], "user": "fleet"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    options = f"--kubeconfig={tmp_path / 'config'}", f"--cache-dir={tmp_path}", "-o=jsonpath={..username}"
    user = wait_until(
        lambda: run(binary("kubectl"), "auth", "whoami", *options, env=checkout_env(), check=False).stdout,
        "the API server to accept the member",
    )
    assert user == f"cluster:default:{kube.uid}"
