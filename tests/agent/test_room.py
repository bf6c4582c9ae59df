"""What an agent on a real API server makes of pools, quotas, Karpenter and devices, and what it says when it cannot."""

import pytest

from claims_agent.kube import informer
from registry.membership.reporting import Reporting
from registry.schema import agent as protocol
from registry.schema import jose
from registry.schema.errors import Invalid
from testbed import charts
from testbed.http import checked
from testbed.processes import Process
from testbed.tools import binary
from tests.agent.harness import LEASE_SECONDS, Agents, held, raised, until

GPU = "example.com/gpu"
DRA = "resource.k8s.io/v1"
GATE = "--feature-gates=DRAExtendedResource=true"
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/claims-agent"
NODE_POOL_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "nodepools.karpenter.sh"},
    "spec": {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"plural": "nodepools", "kind": "NodePool"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def cluster(new_clusters):
    return new_clusters(1, [GATE])[0]


@pytest.fixture
def kube(cluster):
    cluster.reset()
    return cluster


@pytest.fixture
def join(registry, kube):
    """Starts an agent with the chart's permissions."""
    kubeconfig = charts.install_agent_chart(kube, registry.url, {})
    with Agents(registry, kube) as agents:
        yield lambda: agents.join(kubeconfig=kubeconfig, namespace=charts.NAMESPACE) and agents


def put(kube, version, kind, name, **fields):
    return kube.api.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields})


def expect_room(registry, holds):
    def check():
        room = checked(registry.http.get("/v1/clusters/a/room")).json()
        return holds(room) and room

    return until(check, "the cluster's room")


def test_pools_placeholders_quotas_and_karpenter_with_and_without_permission(join, registry, kube, monkeypatch):
    monkeypatch.setattr(informer, "_FORBIDDEN_SECONDS", 0.3)
    taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
    kube.api.add_node("plain", {"cpu": "8"}, labels={"kind": "plain"})
    kube.api.add_node("gpu", {"cpu": "16", "nvidia.com/gpu": "8"}, labels={"kind": "gpu"}, spec={"taints": [taint]})
    put(kube, "scheduling.k8s.io/v1", "PriorityClass", "placeholder", value=-10)
    kube.api.add_pod("placeholder", {"cpu": "7"}, node="plain", spec={"priorityClassName": "placeholder"})
    kube.api.add_pod("train", {"nvidia.com/gpu": "3"}, node="gpu", labels={"cluster-registry/placement": "train"})
    kube.api.add_namespace("shop")
    quota = {"name": "q", "namespace": "shop"}
    kube.api.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": quota, "spec": {"hard": {"cpu": "4"}}})
    kube.api.set_status("/api/v1/namespaces/shop/resourcequotas/q", {"hard": {"cpu": "4"}, "used": {"cpu": "1"}})
    kube.api.add_crd(NODE_POOL_CRD)
    put(kube, "karpenter.sh/v1", "NodePool", "burst", spec={"limits": {"cpu": 64}, "template": {"spec": {}}})

    rules = kube.api.get(ROLE)["rules"]
    optional = {"resourcequotas", "deviceclasses", "nodepools"}
    kube.api.patch(ROLE, {"rules": [rule for rule in rules if not optional & set(rule["resources"])]})
    agents = join()
    cluster = agents.expect(raised)
    assert [each["type"] for each in cluster["conditions"]] == ["CapacityIncomplete"]
    assert all(f"may not list {name}" in raised(cluster) for name in optional)
    assert (cluster["health"], cluster["taints"], cluster["resources"]["available"]["cpu"]) == ("Ready", [], "8")
    assert "nvidia.com/gpu" not in cluster["resources"]["available"]

    kube.api.patch(ROLE, {"rules": rules})
    agents.expect(lambda it: not it["conditions"])
    room = expect_room(registry, bool)
    plain, gpu = room["pools"]
    assert (plain["labels"], plain["free"]["cpu"]) == ({"kind": "plain", "metadata.name": "plain"}, "8")
    assert (gpu["taints"], gpu["free"]["nvidia.com/gpu"]) == ([taint], "5")
    assert [each["placement"] for each in gpu["holders"]] == ["default/train"]
    assert room["quotaRoom"] == {"shop": {"cpu": "3"}}
    assert [(each["name"], each["maxNodes"]) for each in room["elasticPools"]] == [("burst", 4)]

    checked(registry.http.put("/v1/clustersets/other", json={}))
    checked(registry.http.patch("/v1/clusters/a", json={"clusterSet": "other"}))
    until(lambda: held(kube)["clusterset.k8s.io"] == "other", "the new set's name in the cluster")
    assert not agents.expect_live()["conditions"]


def test_free_devices_are_as_many_as_kube_scheduler_then_binds_pods_for(join, registry, kube):
    kube.api.add_node("n")
    join()
    kinds = ["gpu"] * 4 + ["mig"]
    listed = [{"name": f"d{n}", "attributes": {"type": {"string": kind}}} for n, kind in enumerate(kinds)]
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    put(
        kube,
        DRA,
        "ResourceSlice",
        "n",
        spec={"driver": "example.com", "nodeName": "n", "pool": pool, "devices": listed},
    )

    def put_class(expression):
        spec = {"extendedResourceName": GPU, "selectors": [{"cel": {"expression": expression}}]}
        put(kube, DRA, "DeviceClass", "gpu", spec=spec)

    def bound():
        return sum("nodeName" in pod["spec"] for pod in kube.api.items("/api/v1/pods"))

    put_class("device.driver == 'example.com'")
    expect_room(registry, lambda room: room["free"].get(GPU) == "5")
    put_class("device.attributes['example.com'].type == 'gpu'")
    expect_room(registry, lambda room: room["free"].get(GPU) == "4")

    flags = [f"--kubeconfig={kube.kubeconfig}", "--leader-elect=false", "--secure-port=0", GATE]
    with Process([binary("kube-scheduler"), *flags], kube.directory / "kube-scheduler.log"):
        request = {"name": "gpu", "exactly": {"deviceClassName": "gpu"}}
        put(kube, DRA, "ResourceClaim", "own", spec={"devices": {"requests": [request]}})
        kube.api.add_pod("claimer", spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": "own"}]})
        until(lambda: bound() == 1, "the pod with a claim of its own")
        assert expect_room(registry, lambda room: room["free"][GPU] == "3")["allocatable"][GPU] == "4"
        for number in range(3):
            kube.api.add_pod(f"p{number}", {GPU: "1"})
            until(lambda: bound() == number + 2, "a pod for each free device")  # noqa: B023
        expect_room(registry, lambda room: room["free"][GPU] == "0")
        spec = {"containers": [{"name": "app", "image": "example.invalid/app", "resources": {"limits": {GPU: "1"}}}]}
        path = kube.api.path_of(put(kube, "v1", "Pod", "one-more", spec=spec))
        [refusal] = until(lambda: kube.api.get(path)["status"].get("conditions"), "the scheduler's verdict")
        assert refusal["reason"] == "Unschedulable"


def test_an_agent_follows_its_registry_through_an_upgrade_and_a_rollback(serve, kube):
    registry, accept, refused = serve(lease_seconds=LEASE_SECONDS), Reporting.accept, []

    async def accept_only_the_first_fields(self, agent, message):
        if added := jose.unsafe_peek(message)[1]["state"].keys() & {"nodePools", "elastic", "quotaRoom"}:
            refused.append(added)
            raise Invalid(f"state.{min(added)}: unknown field")
        return await accept(self, agent, message)

    def roll_back():
        release.setattr(Reporting, "accept", accept_only_the_first_fields)
        release.setattr(protocol, "PROTOCOL_VERSION", 0)
        release.setattr(protocol, "ADDED_STATE_FIELDS", [])

    def reasons():
        return [each["reason"] for each in registry.http.get("/v1/clusters/a").json().get("conditions", ())]

    with pytest.MonkeyPatch.context() as release, Agents(registry, kube) as agents:
        roll_back()
        agents.start(agents.token())
        until(lambda: reasons() == ["AgentOutdated"], "a report with no pools")
        assert not refused
        release.undo()
        until(lambda: reasons() == [], "a report with pools")
        roll_back()
        kube.api.add_node("n")
        until(lambda: reasons() == ["AgentOutdated"], "a report with no pools, in the same session")
        assert refused
