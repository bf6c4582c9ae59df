"""Standing placements on clusters with pools, quotas and autoscalers."""

import pytest

from testbed.http import checked

GPU = "nvidia.com/gpu"
ONE_CPU = {"requests": {"cpu": "1"}}
ARM = {"nodeSelector": {"kubernetes.io/arch": "arm64"}}
TOLERANT = {"nodeTolerations": [{"operator": "Exists"}]}


def pool(count, free, arch="amd64", **fields):
    return {"labels": {"kubernetes.io/arch": arch}, "nodeRoom": [{"count": count, "free": free}], **fields}


def running(count, cpu, free_cpu, nodes=1):
    """The report of a cluster of equal nodes, on which `shop/web` runs."""
    usage, groups = {"shop/web": {"cpu": str(cpu), "pods": str(count)}}, [{"count": nodes, "free": {"cpu": free_cpu}}]
    return {
        "resources": {"available": {"cpu": str(nodes * free_cpu)}},
        "nodeRoom": groups,
        "usage": usage,
        "nodePools": [pool(nodes, {"cpu": free_cpu}, usage=usage, allocatable={"cpu": "64"})],
    }


def room(scene, **query):
    return 10**6 - scene.api.query(**ONE_CPU | query, replicas=10**6, allowPartial=True)["unplacedReplicas"]


def test_a_gpu_job_and_a_web_service_do_not_take_each_others_room(stored_scene):
    scene, job = stored_scene, {"requests": {"cpu": "2", GPU: "1"}}
    tainted = pool(1, {"cpu": "16", GPU: "8"}, taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    scene.clusters("a", nodePools=[pool(2, {"cpu": "4"}), tainted])
    assert (room(scene), room(scene, **job), room(scene, **TOLERANT)) == (8, 8, 24)
    scene.put("train", replicas=6, **job)
    assert (room(scene), room(scene, **job)) == (8, 2)
    scene.put(replicas=8, **ONE_CPU)
    assert (room(scene), room(scene, **job)) == (0, 2)
    holders = scene.api.registry.reservations.holders("a")
    assert [(each.owner, each.pools) for each in holders] == [("shop/train", (1,)), ("shop/web", (0,))]
    scene.delete("train")
    assert (room(scene), room(scene, **job)) == (0, 8)


def test_a_reservation_that_could_use_two_pools_is_subtracted_once(scene):
    scene.clusters("a", cpu="12")
    scene.put(replicas=3, **ONE_CPU)
    scene.clusters("a", nodePools=[pool(1, {"cpu": "8"}), pool(1, {"cpu": "4"}, "arm64")])
    assert (room(scene), room(scene, **TOLERANT), room(scene, **ARM)) == (9, 9, 1)


@pytest.mark.parametrize("requests", [ONE_CPU, {}])
def test_replicas_go_where_their_node_selector_is_met(scene, requests):
    scene.clusters("a", nodePools=[pool(5, {"cpu": "8"})])
    scene.clusters("b", nodePools=[pool(1, {"cpu": "8"}, "arm64")])
    assert scene.shares_in(scene.api.query(replicas=6, **ARM, **requests)["decisions"]) == {"b": 6}
    scene.put(replicas=6, **requests)
    before = scene.shares()
    assert set(before) == {"a", "b"}
    scene.put(replicas=6, **requests, **TOLERANT)
    assert scene.shares() == before
    scene.put(replicas=6, **requests, **ARM)
    assert scene.shares() == {"b": 6}

    assert not scene.put("waits", replicas=1, nodeSelector={"kubernetes.io/arch": "s390x"}, **requests)["satisfied"]
    scene.clusters("a", nodePools=[pool(1, {"cpu": "8"}, "s390x")])
    assert scene.shares("waits") == {"a": 1}


def test_a_members_quota_bounds_the_room_of_its_namespace(scene):
    scene.clusters("a", cpu="100")
    scene.put(replicas=4, **ONE_CPU)
    scene.clusters("a", quotaRoom={"shop": {"cpu": "0"}})
    scene.clusters("b", cpu="10", quotaRoom={"shop": {"cpu": "7"}})
    assert scene.shares() == {"a": 4}
    assert scene.shares_in(scene.rebalance()["after"]) == {"b": 4}
    assert (room(scene, namespace="shop"), room(scene, namespace="other"), room(scene)) == (3, 106, 106)
    status = scene.put("second", replicas=5, **ONE_CPU)
    assert (status["satisfied"], status["rejected"]) == (False, {"ResourceQuotaExceeded": 1})
    scene.clusters("a", quotaRoom={"shop": {"cpu": "2"}})
    assert scene.shares("second") == {"a": 2, "b": 3}


def test_a_caller_cannot_ask_about_a_namespace_that_it_may_not_see(scene):
    team = scene.api.user("scheduler", namespaces=["shop"])
    for namespace, expected in (("shop", False), ("bank", True)):
        body = {"namespace": namespace}
        responses = team.post("/v1/placements:query", json=body), team.put(scene.path("web"), json=body)
        assert [response.status_code == 403 for response in responses] == [expected] * 2


def test_a_cluster_that_scales_from_zero_gets_what_the_others_cannot_hold(scene):
    scene.clusters("a", cpu="4")
    scene.clusters("b", nodePools=[])
    assert not scene.put(replicas=10, **ONE_CPU)["satisfied"]
    scene.api.patch("b", elastic=[{"allocatable": {"cpu": "4"}, "maxNodes": 2}])
    assert scene.shares() == {"a": 4, "b": 6}
    assert room(scene) == 2
    scene.clusters("a", cpu="10")
    assert scene.shares_in(scene.rebalance()["after"]) == {"a": 10}


def test_overhead_is_reserved_once_on_each_cluster(scene):
    scene.clusters("a", "b", cpu="10")
    spec = {"overhead": {"cpu": "2"}, **ONE_CPU}
    scene.put(replicas=4, **spec)
    assert room(scene) == 20 - 4 - 2 * 2
    assert scene.put(replicas=16, **spec)["satisfied"]
    assert scene.shares_in(scene.rebalance()["after"]) == {"a": 8, "b": 8}
    assert not scene.put(replicas=16, **spec | {"overhead": {"cpu": "3"}})["satisfied"]
    assert room(scene) == 0
    scene.delete()
    assert room(scene) == 20


def test_a_resize_counts_the_places_of_its_own_running_pods_in_the_pools_that_it_can_use(scene):
    member = scene.api.join("a", running(0, 0, 8) | {"quotaRoom": {"shop": {"cpu": "8"}}})
    scene.put(replicas=8, **ONE_CPU)
    member.report(**running(8, 8, 0), quotaRoom={"shop": {"cpu": "0"}})
    assert scene.rebalance()["satisfied"]
    larger = {"replicas": 4, "requests": {"cpu": "2"}}
    assert not scene.put(**larger, **ARM)["satisfied"]
    assert not scene.put(**larger | {"replicas": 5}, **TOLERANT)["satisfied"]
    assert scene.put(**larger, **TOLERANT)["satisfied"]


@pytest.mark.parametrize("rules", [{}, TOLERANT])
@pytest.mark.parametrize(("nodes", "left"), [(1, 6), (2, 5), (8, 8)])
def test_preemption_counts_on_what_a_victims_pods_certainly_free_of_pools_and_quotas(scene, rules, nodes, left):
    member = scene.api.join("a", running(0, 0, 8))
    scene.put(replicas=8, preemptible=True, allowPartial=True, **ONE_CPU)
    member.report(**running(8, 8, 0, nodes), quotaRoom={"shop": {"cpu": "0"}})
    status = scene.put("urgent", priority=1, replicas=1, requests={"cpu": "2"}, **rules)
    assert (status["satisfied"], scene.shares()) == (left < 8, {"a": left})


def test_a_gpu_job_preempts_gpu_replicas_and_not_web_ones(scene):
    job, taints = {"requests": {"cpu": "1", GPU: "1"}}, [{"key": GPU, "effect": "NoSchedule"}]

    def state(free, web, train):
        pools = [
            pool(2, {"cpu": free}, usage=web, allocatable={"cpu": "8"}),
            pool(2, {"cpu": free, GPU: free}, usage=train, taints=taints, allocatable={"cpu": "8", GPU: "8"}),
        ]
        return {"resources": {"available": {"cpu": 2 * free}}, "nodePools": pools, "usage": web | train}

    member = scene.api.join("a", state(4, {}, {}))
    scene.put(replicas=8, priority=-1, preemptible=True, allowPartial=True, **ONE_CPU)
    scene.put("train", replicas=8, preemptible=True, allowPartial=True, **job)
    used = {"cpu": "8", "pods": "8"}
    member.report(**state(0, {"shop/web": used}, {"shop/train": used | {GPU: "8"}}))
    assert scene.put("urgent", priority=1, replicas=3, **job)["satisfied"]
    assert (scene.shares(), scene.shares("train")) == ({"a": 8}, {"a": 5})


def test_a_namespaces_quota_counts_overhead_without_requests(scene):
    scene.clusters("a", "b", cpu="10")
    checked(scene.http.put("/v1/namespaces/shop/quota", json={"hard": {"cpu": "5"}}))
    assert scene.put(replicas=2, overhead={"cpu": "2"})["satisfied"]
    assert scene.put(replicas=2, overhead={"cpu": "3"})["reason"] == "QuotaExceeded"
    assert scene.http.get("/v1/namespaces/shop/quota").json()["status"]["used"]["cpu"] == "4"
    assert room(scene) == 16
