"""Node pools, quotas, Karpenter's pools and devices, from Kubernetes objects to what the agent reports."""

import random

import pytest

from claims_agent.observe import devices
from claims_agent.observe.capacity import measure
from claims_agent.observe.karpenter import MAX_NEW_NODES, POOL_LABEL, elastic_pools, summarize_node_pool
from claims_agent.observe.nodes import summarize_node
from claims_agent.observe.pods import summarize_pod
from claims_agent.observe.pools import divide
from claims_agent.observe.quotas import quota_room, summarize_quota
from registry.fleet.pool_info import elastic_pool
from registry.placement.capacity.matching import meets_term
from registry.schema import limits
from registry.schema.agent import ClusterState
from registry.schema.names import PLACEMENT_LABEL
from registry.schema.node_pools import HOSTNAME_LABEL, all_match, some_may_match
from registry.schema.quantities import parse_resources
from registry.schema.selectors import Requirement, requirements_of

ARCH = "kubernetes.io/arch"
GPU = "nvidia.com/gpu"


def node(labels=None, taints=(), **size):
    spec = {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]}
    status = {"allocatable": {"cpu": "4", "pods": "10"} | size}
    name = (labels or {}).get(HOSTNAME_LABEL, "a-name-too-long-for-a-label." * 3)
    return summarize_node({"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status})


def pod(on, cpu, **metadata):
    spec = {"nodeName": on, "containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}
    return summarize_pod({"metadata": {"namespace": "team"} | metadata, "spec": spec})


def reported(nodes, pods=(), by_node=None):
    """The pools, once the registry's own validation has accepted them."""
    pools = measure(nodes, pods, divide(nodes).pools, by_node or {}).node_pools
    return ClusterState.model_validate_json(ClusterState(node_pools=pools).encode()).node_pools


def test_pools_are_by_taints_and_shared_labels_and_carry_their_usage():
    shapes = {"a": ("amd64", ()), "b": ("amd64", ()), "c": ("arm64", ()), "d": ("amd64", [GPU])}
    nodes = {name: node({ARCH: arch, HOSTNAME_LABEL: name}, taints) for name, (arch, taints) in shapes.items()}
    nodes["doomed"] = node(taints=["ToBeDeletedByClusterAutoscaler"])
    amd, arm, gpu = reported(nodes, [pod("a", "1"), pod("d", "3", labels={PLACEMENT_LABEL: "train"})])
    assert (amd.labels, amd.varying_labels) == (
        {ARCH: "amd64"},
        {HOSTNAME_LABEL: ["a", "b"], "metadata.name": ["a", "b"]},
    )
    assert [(group.count, group.free["cpu"]) for group in amd.node_room] == [(1, "4"), (1, "3")]
    assert (amd.allocatable["cpu"], amd.available["cpu"], amd.usage) == ("8", "7", {})
    assert arm.labels == {ARCH: "arm64", HOSTNAME_LABEL: "c", "metadata.name": "c"}
    assert ([str(each) for each in gpu.taints], gpu.usage) == (
        [f"{GPU}:NoSchedule"],
        {"team/train": {"cpu": "3", "pods": "1"}},
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_pool_never_claims_more_than_is_true_of_its_nodes(seed):
    draw = random.Random(seed)
    count, width, kinds = draw.choice([5, 60, 200]), draw.choice([2, 30, 200]), draw.choice([1, 3, 50])
    keys = {f"{'long.' * draw.choice([0, 30])}example/k{n}": draw.choice([1, 1, 2, 3, 40]) for n in range(width)}
    labels = {
        f"n{n}": {HOSTNAME_LABEL: f"n{n}"}
        | {key: f"v{draw.randrange(values)}" for key, values in keys.items() if values == 1 or draw.random() < 0.9}
        for n in range(count)
    }
    nodes = {
        name: node(each, [f"t{n}" for n in [draw.randrange(kinds)] if n], cpu=str(draw.randint(1, 64)))
        for name, each in labels.items()
    }
    division = divide(nodes)
    assert sum(len(pool.nodes) for pool in division.pools) + division.left_out == count
    assert {name for name in nodes if not nodes[name].taints} <= {n for pool in division.pools for n in pool.nodes}
    for pool, wire in zip(division.pools, reported(nodes), strict=True):
        assert {nodes[name].taints for name in pool.nodes} == {pool.taints}
        promised = sorted(parse_resources(each.free)["cpu"] for each in wire.node_room for _ in range(each.count))
        real = sorted(dict(nodes[name].allocatable)["cpu"] for name in pool.nodes)
        assert all(left <= right for left, right in zip(promised, real, strict=True))
        for key in [*keys, HOSTNAME_LABEL, "absent"]:
            for operator in ("In", "NotIn", "Exists", "DoesNotExist"):
                rule = Requirement(key, operator, ("v0", "n1"))
                truth = [rule.matches(labels[name].get(key)) for name in pool.nodes]
                assert all_match(wire, rule) <= all(truth)
                assert some_may_match(wire, rule) >= any(truth)


def test_the_labels_that_pods_select_survive_many_that_they_do_not():
    detail = {f"feature.node.kubernetes.io/cpu-{n}": "true" for n in range(300)}
    nodes = {
        f"n{n}": node(
            detail | {ARCH: ("amd64", "arm64")[n % 2], "team": "xyz"[n % 3], "id": f"i{n}", "rack": f"r{n % 50}"}
        )
        for n in range(300)
    }
    wanted = requirements_of(f"{ARCH}=arm64,team=x")
    pools = [pool for pool in reported(nodes) if all(all_match(pool, each) for each in wanted)]
    assert sum(group.count for pool in pools for group in pool.node_room) == 50


def quota(hard, used=None, namespace="team", **spec):
    return summarize_quota(
        {"metadata": {"namespace": namespace}, "spec": {"hard": hard} | spec, "status": {"used": used or {}}}
    )


def priority(operator):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}]}


@pytest.mark.parametrize(
    ("quotas", "left"),
    [
        ([quota({"requests.cpu": "4", "cpu": "9"}, {"requests.cpu": "1500m"})], {"cpu": "2500m"}),
        ([quota({"cpu": "4"}), quota({"limits.cpu": "3"}, {"limits.cpu": "5"})], {"cpu": "0"}),
        ([quota({f"requests.{GPU}": "2", "count/pods": "7", "pods": "9"})], {GPU: "2", "pods": "7"}),
        ([quota({"requests.storage": "1Gi", "services": "1", "count/jobs.batch": "1"})], None),
        ([quota({"cpu": "1"}, scopes=["NotBestEffort", "NotTerminating"])], {"cpu": "1"}),
        ([quota({"pods": "1"}, scopes=["BestEffort"]), quota({"cpu": "1"}, scopes=["Terminating"])], None),
        ([quota({"cpu": "1"}, scopeSelector=priority("In"))], None),
        ([quota({"cpu": "1"}, scopeSelector=priority("NotIn"))], {"cpu": "1"}),
    ],
)
def test_what_quotas_leave(quotas, left):
    assert quota_room(filter(None, quotas)) == ({"team": left} if left else {}, 0)


def test_of_too_many_quotas_the_exhausted_are_kept():
    quotas = [quota({"cpu": "1"}, namespace=f"n{n}") for n in range(limits.MAX_QUOTA_NAMESPACES)]
    room, left_out = quota_room([*quotas, quota({"cpu": "0"}, namespace="z")])
    assert (ClusterState(quota_room=room).quota_room["z"], left_out) == ({"cpu": "0"}, 1)


def node_pool(*requirements, status=None, name="default", **spec):
    terms = [{"key": key, "operator": operator, "values": values} for key, operator, *values in requirements]
    template = {"metadata": {"labels": {"team": "x"}}, "spec": {"requirements": terms}}
    return summarize_node_pool(
        {"metadata": {"name": name}, "spec": {"template": template} | spec, "status": status or {}}
    )


@pytest.mark.parametrize(
    ("pool", "cpu", "max_nodes"),
    [
        (node_pool(), "14400m", MAX_NEW_NODES),
        (node_pool(limits={"cpu": 100}, status={"resources": {"cpu": "30"}}), "14400m", 4),
        (node_pool(limits={"cpu": "100", "memory": "10Gi"}), "3600m", 1),
        (node_pool(limits={"nodes": 3}), "14400m", 3),
        (node_pool(limits={"cpu": "0"}), "14400m", 0),
        (node_pool(limits={GPU: "6"}), "3600m", 6),
        (node_pool(("karpenter.k8s.aws/instance-cpu", "Lte", "8"), limits={"cpu": "16"}), "7200m", 2),
        (node_pool(("karpenter.k8s.aws/instance-cpu", "In", "32"), limits={"cpu": "70"}), "28800m", 2),
        (node_pool(("node.kubernetes.io/instance-type", "In", "m5.large"), limits={"cpu": "8"}), "1800m", 4),
    ],
)
def test_a_karpenter_pool_with_no_node_yet(pool, cpu, max_nodes):
    [elastic], _ = elastic_pools([pool], {}, [])
    assert (elastic.allocatable["cpu"], elastic.max_nodes) == (cpu, max_nodes)


def test_a_new_node_is_like_the_largest_present_one_less_its_daemons():
    nodes = {"big": node({POOL_LABEL: "default"}, cpu="64"), "other": node(cpu="96")}
    pods = [pod("big", "1", ownerReferences=[{"kind": "DaemonSet"}]), pod("big", "9")]
    [elastic], _ = elastic_pools([node_pool(limits={"cpu": "200"})], nodes, pods)
    assert (elastic.allocatable, elastic.max_nodes) == ({"cpu": "63", "pods": "9"}, 2)


def test_which_nodes_karpenter_can_add():
    pool = node_pool((ARCH, "In", "amd64", "arm64", "s390x"), (ARCH, "NotIn", "s390x"), ("size", "Gt", "2"))
    [elastic], _ = elastic_pools([pool], {}, [])
    can = [f"{ARCH}=arm64", f"{ARCH}!=arm64", "team=x,kubernetes.io/os=linux", "!other", f"{HOSTNAME_LABEL}!=n1"]
    cannot = [f"{ARCH}=s390x", f"{ARCH}=arm64,{ARCH}=amd64", "other", "!size", f"{HOSTNAME_LABEL}=n1"]
    assert [each for each in can + cannot if meets_term(elastic_pool(elastic), requirements_of(each))] == can
    assert node_pool(replicas=3) is node_pool(status={"conditions": [{"type": "Ready", "status": "False"}]}) is None
    assert elastic_pools([node_pool(("team", "In", "y"))], {}, []) == ([], [])
    kept, left_out = elastic_pools([node_pool(name=f"p{n:02}") for n in range(33)], {}, [])
    assert (len(kept), left_out) == (32, ["p32"])


def device_class(expression, name="gpu", resource=GPU, created="2026"):
    return devices.DeviceClass(name, created, resource, (expression,))


def device_slice(classes, listed, generation=1, parts=1, **spec):
    pool = {"name": "p", "generation": generation, "resourceSliceCount": parts}
    spec = {"driver": "gpu.example.com", "nodeName": "n", "pool": pool, "devices": listed} | spec
    return devices.slice_summarizer(classes)({"spec": spec})


def device(name, kind="gpu", **fields):
    return {"name": name, "attributes": {"type": {"string": kind}, "v": {"version": "1.0.0"}}} | fields


WHOLE = [device_class("device.attributes['gpu.example.com'].type == 'gpu' && !has(device.attributes['other'].x)")]


@pytest.mark.parametrize(
    ("slices", "count", "problem"),
    [
        ([(WHOLE, [device("a"), device("b"), device("c", "mig")], {})], 2, None),
        ([(WHOLE, [device("a"), device("b", taints=[{"effect": "NoSchedule"}])], {})], 1, None),
        ([(WHOLE, [device("a"), device("b")], {}), (WHOLE, [device("c")], {"generation": 2})], 1, None),
        ([(WHOLE, [device("a")], {"parts": 2})], 0, None),
        ([(WHOLE, [device("a")], {"nodeName": None, "allNodes": True})], 0, "shared between nodes"),
        ([(WHOLE, [device("a", consumesCounters=[{}])], {})], 0, "partitionable"),
        ([([device_class("semver('1.0.0').major() == 1")], [device("a")], {})], 0, "cannot evaluate"),
        ([([device_class("device.attributes['x'].y")], [device("a")], {})], 0, "cannot evaluate"),
        ([([*WHOLE, device_class("true", "z", "z.example/any")], [device("a")], {})], 1, "only as the first"),
    ],
)
def test_which_devices_count(slices, count, problem):
    summaries = [device_slice(classes, listed, **spec) for classes, listed, spec in slices]
    assert devices.count_devices(summaries, [])["n"].total == ({GPU: count * 1000} if count else {})
    assert [problem in each for each in summaries[0].problems] == ([True] if problem else [])


def test_the_newest_class_backs_a_resource_and_a_device_plugin_beats_it():
    classes = [device_class("true", name, created=created) for name, created in ("a1", "c2", "b2")]
    assert [each.name for each in devices.classes_in_effect(classes)] == ["b"]
    by_node = devices.count_devices([device_slice(WHOLE, [device("a"), device("b")])], [])
    assert reported({"n": node(**{GPU: "5"})}, by_node=by_node)[0].available[GPU] == "5"
    assert reported({"n": node(**{GPU: "0"})}, by_node=by_node)[0].available[GPU] == "2"
