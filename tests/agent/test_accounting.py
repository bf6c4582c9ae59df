import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claims_agent.observe.api_server import ApiServerHealth
from claims_agent.observe.capacity import measure as measure_with
from claims_agent.observe.capacity_observer import agreed_labels
from claims_agent.observe.cluster import choose_labels
from claims_agent.observe.nodes import summarize_node
from claims_agent.observe.pods import pod_requests, summarize_pod
from claims_agent.observe.pools import divide
from registry.schema.limits import MAX_NODE_GROUPS, MAX_RESOURCE_NAMES
from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL, REGION_LABEL, ZONE_LABEL
from registry.schema.node_groups import group_nodes
from registry.schema.quantities import MAX_MILLI, parse_resources


def app(cpu, name="app"):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}}


def sidecar(cpu):
    return app(cpu, "sidecar") | {"restartPolicy": "Always"}


def pod(cpu="100m", node="n", labels=None, status=None, **spec):
    metadata = {"namespace": "team", "labels": labels or {}}
    return {"metadata": metadata, "spec": {"nodeName": node, "containers": [app(cpu)]} | spec, "status": status or {}}


def resizing(actual, allocated, reason="Deferred"):
    container = app(actual) | {"allocatedResources": {"cpu": allocated}}
    return {"containerStatuses": [container], "conditions": [{"type": "PodResizePending", "reason": reason}]}


def pod_resizing(actual, allocated, reason="Deferred"):
    status = resizing(actual, allocated, reason)
    return status.pop("containerStatuses")[0] | status


def node(allocatable=None, ready="True", labels=None, **spec):
    status = {
        "allocatable": allocatable or {"cpu": "4", "pods": "10"},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    return summarize_node({"metadata": {"name": "n", "labels": labels or {}}, "spec": spec, "status": status})


def measure(nodes, pods):
    return measure_with(nodes, pods, divide(nodes).pools, {})


@pytest.mark.parametrize(
    ("given_pod", "milli"),
    [
        (pod(containers=[app("100m"), app("1", "other")]), 1100),
        (pod(initContainers=[sidecar("100m"), app("200m", "init")]), 300),
        (pod(initContainers=[app("250m", "init"), sidecar("100m")]), 250),
        (pod(initContainers=[app("50m", "init"), sidecar("100m")]), 200),
        (pod(initContainers=[sidecar("100m"), app("200m", "init")], overhead={"cpu": "50m"}), 350),
        (pod(containers=[{"name": "app", "resources": {"limits": {"cpu": "2"}}}]), 2000),
        (pod(containers=[{"name": "app", "resources": {"limits": {"cpu": "2"}, "requests": {"cpu": "0"}}}]), 0),
        (pod(containers=[{"name": "app"}]), 0),
        (pod(resources={"requests": {"cpu": "700m"}}, overhead={"cpu": "50m"}), 750),
        (pod(resources={"requests": {"memory": "1Gi"}}), 100),
        (pod(resources={"requests": {"cpu": "700m"}}, status=pod_resizing("1", "900m")), 1000),
        (pod(resources={"requests": {"cpu": "2"}}, status=pod_resizing("1", "1")), 2000),
        (pod(resources={"requests": {"cpu": "2"}}, status=pod_resizing("1", "1", "Infeasible")), 1000),
        (pod("100m", status=resizing("300m", "200m")), 300),
        (pod("100m", status=resizing("200m", "400m")), 400),
        (pod("900m", status=resizing("200m", "200m")), 900),
        (pod("900m", status=resizing("200m", "200m", "Infeasible")), 200),
    ],
)
def test_a_pod_counts_as_it_does_for_the_scheduler(given_pod, milli):
    assert pod_requests(given_pod).get("cpu", 0) == milli


@pytest.mark.parametrize("idle", [pod(status={"phase": "Succeeded"}), pod(status={"phase": "Failed"}), pod(node=None)])
def test_ended_and_unbound_pods_take_nothing(idle):
    assert summarize_pod(idle) is None


def test_a_placeholder_holds_no_room_but_a_placements_own_pod_of_negative_priority_does():
    assert summarize_pod(pod(priority=-10)) is None
    assert summarize_pod(pod(priority=0))
    assert summarize_pod(pod(priority=-10, labels={PLACEMENT_LABEL: "batch"}))


def test_like_pods_share_their_summaries_parts():
    assert summarize_pod(pod()).requests is summarize_pod(pod()).requests


def test_only_nodes_that_an_ordinary_pod_could_use_count():
    nodes = {
        "plain": node(),
        "disliked": node(taints=[{"key": "k", "effect": "PreferNoSchedule"}]),
        "cordoned": node(unschedulable=True),
        "tainted": node(taints=[{"key": "k", "effect": "NoSchedule"}]),
        "evicting": node(taints=[{"key": "k", "effect": "NoExecute"}]),
        "silent": node(ready="Unknown"),
    }
    resources = measure(nodes, [summarize_pod(pod("1", name)) for name in [*nodes, "gone"]]).resources
    assert resources.allocatable == {"cpu": "8", "pods": "20"}
    assert resources.available == {"cpu": "6", "pods": "18"}


def test_an_overfull_node_takes_nothing_from_the_others():
    assert measure({"n": node(), "m": node()}, [summarize_pod(pod("9"))]).resources.available["cpu"] == "4"


def test_a_node_that_offers_more_than_can_be_held_stops_no_report():
    available = measure({"n": node({"cpu": "1", "memory": "9" * 70})}, []).resources.available
    assert parse_resources(available) == {"cpu": 1000, "memory": MAX_MILLI}


def test_usage_is_by_placement():
    labels = [{PLACEMENT_LABEL: "web"}] * 2 + [{PLACEMENT_LABEL: "web", PLACEMENT_NAMESPACE_LABEL: "ops"}, {}]
    assert measure({"n": node()}, [summarize_pod(pod(labels=each)) for each in labels]).usage == {
        "team/web": {"cpu": "200m", "pods": "2"},
        "ops/web": {"cpu": "100m", "pods": "1"},
    }


def test_too_many_resource_names_never_push_out_the_core_ones():
    exotic = {f"acme.example/r{number}": "1" for number in range(100)}
    available = measure({"n": node(exotic | {"cpu": "1", "pods": "5"})}, []).resources.available
    assert len(available) == MAX_RESOURCE_NAMES
    assert {"cpu", "pods"} <= available.keys()


def test_labels_come_from_claims_and_else_from_nodes_that_agree():
    nodes = {"n": node(labels={ZONE_LABEL: "z", "rack": "1"}), "m": node(labels={ZONE_LABEL: "z", "rack": "2"})}
    of_nodes, keys = agreed_labels(nodes.values()), [REGION_LABEL, ZONE_LABEL, "rack"]
    claims = {"region.open-cluster-management.io": "alps", "zone": "not a label value", "env": "prod"}
    assert choose_labels(keys, claims, of_nodes) == {REGION_LABEL: "alps", ZONE_LABEL: "z"}
    assert choose_labels(keys, claims | {"region": "r", "zone": "y"}, of_nodes) == {REGION_LABEL: "r", ZONE_LABEL: "y"}


rooms = st.fixed_dictionaries({"cpu": st.integers(0, 40), "memory": st.integers(0, 40)}, optional={"gpu": st.just(8)})


def fitting(nodes, request):
    return sum(min(each.get(name, 0) // amount for name, amount in request.items()) for each in nodes)


def promised(groups):
    return [parse_resources(group.free) for group in groups for _ in range(group.count)]


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(rooms, max_size=60), st.integers(1, MAX_NODE_GROUPS), st.integers(1, 20), st.integers(1, 20))
def test_node_room_never_overstates_and_is_exact_for_few_distinct_nodes(nodes, max_groups, cpu, memory):
    groups = group_nodes(nodes, max_groups)
    assert len(groups) <= max_groups
    assert sum(group.count for group in groups) == len(nodes)
    exact = len({tuple(sorted(each.items())) for each in nodes}) <= max_groups
    for request in ({"cpu": cpu, "memory": memory}, {"cpu": cpu, "gpu": 1}):
        told, true = fitting(promised(groups), request), fitting(nodes, request)
        assert told == true if exact else told <= true


def test_one_gpu_node_among_thousands_keeps_its_room():
    nodes = [{"cpu": 1000 + number, "memory": number * 7919 % 5000} for number in range(2000)]
    assert fitting(promised(group_nodes([*nodes, {"cpu": 1500, "memory": 9, "gpu": 8}])), {"gpu": 8, "cpu": 1500}) == 1


@pytest.mark.parametrize(
    ("results", "changes"),
    [("x....", 0), ("xx.xx.xx.", 0), ("x.x.x.x.x.", 0), ("xxx", 1), ("xxx..x..x..", 1), ("xxx...", 2)],
)
def test_health_needs_several_like_results_in_a_row(results, changes):
    health = ApiServerHealth()
    assert sum(health.record(f"fault {at}" if result == "x" else "") for at, result in enumerate(results)) == changes
    assert bool(health.problem) == (changes == 1)
