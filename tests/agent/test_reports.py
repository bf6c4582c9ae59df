"""What a real cluster holds arrives in a real registry."""

import time
from functools import partial
from threading import Event

from claims_agent.heartbeat import Heartbeat
from claims_agent.kube.api import PODS, KubeApi
from registry.schema import jose
from registry.schema.limits import MAX_CLAIM_CODE_POINTS, MAX_CLAIMS
from registry.schema.names import PLACEMENT_LABEL, REGION_LABEL, ZONE_LABEL
from tests.agent.harness import (
    CLAIMS,
    LEASE_SECONDS,
    PROPERTIES,
    WAIT_SECONDS,
    add_claim_kinds,
    held,
    put_claim,
    raised,
    until,
)


def last_report(registry):
    return jose.unsafe_peek(registry.http.get("/v1/clusters/a/report").json()["report"])[1]


def test_claims_of_both_kinds_are_created_changed_and_deleted(agents, kube):
    agents.join()
    identity = {"id.k8s.io": kube.uid, "cluster.clusterset.k8s.io": kube.uid, "clusterset.k8s.io": "default"}
    until(lambda: held(kube, CLAIMS) == identity and "attestation.cluster-registry" in held(kube), "identity claims")

    put_claim(kube, CLAIMS, "private", "x", {"open-cluster-management.io/spoke-only": ""})
    put_claim(kube, CLAIMS, "region", "alps")
    agents.expect(lambda it: it["claims"] == identity | {"region": "alps"} and it["labels"] == {REGION_LABEL: "alps"})
    put_claim(kube, PROPERTIES, "region", "Genève ☃")
    agents.expect(lambda it: it["claims"]["region"] == "Genève ☃" and not it["labels"])
    kube.api.delete(f"{PROPERTIES}/region")
    agents.expect(lambda it: it["claims"]["region"] == "alps")
    kube.api.delete(f"{CLAIMS}/region")
    cluster = agents.expect(lambda it: it["claims"] == identity and not it["labels"])
    assert cluster["kubernetesVersion"] == kube.api.get("/version")["gitVersion"]
    assert {"v1", "apps/v1", "about.k8s.io/v1beta1"} <= set(cluster["apis"])


def test_claims_past_the_limits_are_named_and_the_rest_arrive(agents, kube):
    add_claim_kinds(kube)
    put_claim(kube, PROPERTIES, "largest", "é" * MAX_CLAIM_CODE_POINTS)
    put_claim(kube, PROPERTIES, "oversize", "x" * (MAX_CLAIM_CODE_POINTS + 1))
    agent = agents.join()
    cluster = agents.expect(lambda it: "oversize" in raised(it))
    assert len(cluster["claims"]["largest"]) == MAX_CLAIM_CODE_POINTS

    agent.stop()
    kube.api.delete(f"{PROPERTIES}/largest")
    for number in range(MAX_CLAIMS - 2):
        put_claim(kube, CLAIMS, f"claim-{number:03}", "x")
    agents.start()
    cluster = agents.expect(lambda it: f"claim-{MAX_CLAIMS - 3}" in raised(it) and it["health"] == "Ready")
    assert len(cluster["claims"]) == MAX_CLAIMS
    assert cluster["claims"]["id.k8s.io"] == kube.uid


def test_capacity_follows_nodes_and_pods(agents, kube):
    def container(name, cpu, **more):
        return {"name": name, "image": "example.invalid/app", "resources": {"limits": {"cpu": cpu}}} | more

    kube.api.add_node("gpu", {"example.com/gpu": "2"}, labels={ZONE_LABEL: "z1", "secret": "no"})
    kube.api.add_node("cordoned", spec={"unschedulable": True})
    starters = [container("sidecar", "100m", restartPolicy="Always"), container("init", "200m")]
    kube.api.add_pod(
        "web", {"cpu": "100m"}, node="gpu", labels={PLACEMENT_LABEL: "w"}, spec={"initContainers": starters}
    )
    kube.api.add_pod("done", {"cpu": "1"}, node="gpu", phase="Succeeded")
    kube.api.add_pod("unbound", {"cpu": "1"})
    kube.api.add_pod("absurd", {"cpu": "1" * 70}, node="cordoned")
    agents.join()
    cluster = agents.expect(lambda it: it["resources"]["available"].get("cpu") == "7700m")
    assert cluster["resources"]["allocatable"] == {"cpu": "8", "memory": "32Gi", "pods": "110", "example.com/gpu": "2"}
    assert cluster["nodeRoom"] == [{"count": 1, "free": cluster["resources"]["available"]}]
    assert cluster["labels"] == {ZONE_LABEL: "z1"}
    assert last_report(agents.registry)["state"]["usage"] == {"default/w": {"cpu": "300m", "pods": "1"}}

    before, started = last_report(agents.registry)["sequence"], time.monotonic()
    for number in range(30):
        kube.api.add_pod(f"churn-{number}", {"cpu": "10m"}, node="gpu")
    kube.api.add_pod("train", {"example.com/gpu": "1"}, node="gpu")
    kube.api.set_status("/api/v1/namespaces/default/pods/web", {"phase": "Failed"})
    available = {"cpu": "7700m", "memory": "32Gi", "pods": "79", "example.com/gpu": "1"}
    agents.expect(lambda it: it["resources"]["available"] == available)
    windows = (time.monotonic() - started) / (LEASE_SECONDS / 2)
    assert last_report(agents.registry)["sequence"] - before <= windows + 2


def test_a_slow_list_holds_back_reports_but_not_heartbeats(agents, kube, monkeypatch):
    pages, release, beats = KubeApi.pages, Event(), []

    def slow_pages(api, resource, *arguments, **params):
        for page in pages(api, resource, *arguments, **params):
            yield page
            assert resource != PODS or release.wait(WAIT_SECONDS)

    beat = Heartbeat.beat
    monkeypatch.setattr(KubeApi, "pages", slow_pages)
    monkeypatch.setattr(Heartbeat, "beat", lambda self: beats.append(beat(self)) or beats[-1])
    kube.api.add_node("n")
    kube.api.add_pod("p", {"cpu": "1"}, node="n")
    agents.start(agents.token())
    until(lambda: len(beats) >= 3, "heartbeats")
    assert beats[-1].reply.sequence == 0
    release.set()
    assert agents.expect(lambda it: it["resources"]["available"])["resources"]["available"]["cpu"] == "7"


def test_a_wrong_clock_is_a_warning_and_no_more(agents, monkeypatch):
    offset = [3600]
    monkeypatch.setattr("claims_agent.leader.Heartbeat", partial(Heartbeat, wall_clock=lambda: time.time() + offset[0]))

    def skewed(cluster):
        return any("Clock" in each["type"] and each["message"] for each in cluster["conditions"])

    agents.join()
    for offset[0] in (3600, -3600):
        until(lambda: abs(last_report(agents.registry)["state"]["clockSkewSeconds"] - offset[0]) < 30, "the skew")
        cluster = agents.expect(skewed)
        assert (cluster["health"], cluster["taints"]) == ("Ready", [])
    offset[0] = 0
    agents.expect(lambda it: not skewed(it))
