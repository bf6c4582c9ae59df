"""A pool has the priority of its placement, against placements and other pools."""

import random

import pytest

from testbed.http import checked
from tests.delivery.job_pools.harness import Worker, counts, jobs, pool_spec, template
from tests.scheduling.conftest import Scene

ONE_CPU = {"requests": {"cpu": "1"}}
GPU = "nvidia.com/gpu"


@pytest.fixture
def scenario(sqlite_scenario):
    return sqlite_scenario


@pytest.fixture
def scene(scenario):
    return Scene(scenario.api)


def one_node(free, **running):
    """The report of a cluster on which placements run so many pods of one CPU."""
    left = {"cpu": str(free), "pods": "100"}
    usage = {owner.replace("_", "/"): {"cpu": str(count), "pods": str(count)} for owner, count in running.items()}
    return {"resources": {"available": left}, "nodeRoom": [{"count": 1, "free": left}], "usage": usage}


def other_pool(scenario, name, count, **rules):
    """Returns a function that gives its jobs in flight."""
    path = f"/v1/namespaces/{name}"
    checked(scenario.api.http.put(f"{path}/placements/batch", json=rules))
    checked(scenario.api.http.put(f"{path}/job-pools/sweep", json=pool_spec(count)))

    def in_flight():
        scenario.settle()
        clusters = checked(scenario.api.http.get(f"{path}/job-pools/sweep")).json()["status"]["clusters"]
        return sum(each["pending"] + each["running"] for each in clusters)

    return in_flight


def preemptions(scenario):
    trail = checked(scenario.api.http.get("/v1/audit")).json()["items"]
    return [each["detail"] for each in trail if each["action"] == "preempt"]


def test_running_jobs_are_stopped_once_and_run_again_as_the_same_attempt(scenario, scene):
    a = Worker(scenario, scenario.api.join("a", one_node(4)))
    scenario.place(preemptible=True)
    scenario.put(4)
    assert a.start() == jobs(0, 1, 2, 3)
    a.member.report(**one_node(0, lab_batch=4))

    urgent = {"replicas": 1, "priority": 1, **ONE_CPU}
    checked(scene.http.put(scene.path("web"), json=urgent, params={"dryRun": "true"}))
    assert scenario.in_flight() == {"a": 4}
    assert scene.put(**urgent)["satisfied"]
    assert scene.put("second", **urgent)["satisfied"]  # The pod of the first victim is still running.
    order = a.sync(unfinished=jobs(0, 1, 2, 3))
    assert (order.started, order.discard) == (jobs(0, 1), jobs(2, 3))
    status = scenario.status()
    assert (counts(status), status["retried"], status["reason"]) == ((2, 2, 0, 0), 0, "Preempted")
    assert "2 of its jobs" in status["message"] and "shop" not in str(status)
    assert sorted(preemptions(scenario)) == ["a=2, for shop/second", "a=3, for shop/web"]

    scenario.api.restart()
    a.member.report(**one_node(2, lab_batch=2))
    assert scenario.in_flight() == {"a": 2}
    scene.delete("web")
    assert a.offered() == jobs(2)


def test_offered_jobs_go_before_running_ones(scenario, scene):
    a = scenario.join("a")
    scenario.place(preemptible=True)
    scenario.put(4)
    a.sync(unfinished=jobs(2, 3))
    assert scene.put(replicas=2, priority=1, **ONE_CPU)["satisfied"]
    order = a.sync(unfinished=jobs(2, 3))
    assert (order.offered, order.started) == (jobs(), jobs(2, 3))


def test_a_waiting_placement_preempts_once_a_pool_becomes_preemptible(scenario, scene):
    a = scenario.join("a")
    scenario.place()
    scenario.put(9)
    a.start()
    assert not scene.put(replicas=3, priority=1, **ONE_CPU)["satisfied"]
    scenario.place(preemptible=True)
    assert (scene.shares(), scenario.in_flight()) == ({"a": 3}, {"a": 1})


@pytest.mark.parametrize(("priority", "replicas", "refilled"), [(1, 2, False), (0, 2, True), (1, 5, True)])
def test_ended_jobs_leave_their_room_to_a_higher_priority_that_it_can_help(
    scenario, scene, priority, replicas, refilled
):
    a = scenario.join("a")
    scenario.place()
    scenario.put(20)
    a.start()
    scene.put(replicas=replicas, priority=priority, **ONE_CPU)
    a.sync(succeeded=jobs(0))
    assert scenario.in_flight() == {"a": 4 if refilled else 3}
    if not refilled:
        assert scenario.status()["reason"] == "HigherPriorityWaiting"
        a.sync(succeeded=jobs(1, 2))
        assert (scene.shares(), scenario.in_flight()) == ({"a": 2}, {"a": 2})


def test_a_pool_on_other_nodes_is_not_held_back(scenario, scene):
    def nodes(free, **fields):
        return {"nodeRoom": [{"count": 1, "free": free}], "allocatable": free, **fields}

    tainted = nodes({"cpu": "8", GPU: "2"}, taints=[{"key": GPU, "effect": "NoSchedule"}])
    a = Worker(scenario, scenario.api.join("a", one_node(4) | {"nodePools": [nodes({"cpu": "4"}), tainted]}))
    assert other_pool(scenario, "plain", 9)() == 4
    scenario.place()
    scenario.put(9, template=template({GPU: "1"}))
    assert a.start() == jobs(0, 1)
    assert not scene.put(replicas=2, priority=1, **ONE_CPU)["satisfied"]
    a.sync(succeeded=jobs(0))
    assert scenario.in_flight() == {"a": 2}


def test_a_pool_preempts_for_its_waiting_jobs_and_keeps_the_room_between_them(scenario, scene):
    a = Worker(scenario, scenario.api.join("a", one_node(4)))
    scene.put(replicas=4, preemptible=True, allowPartial=True, **ONE_CPU)
    a.member.report(**one_node(0, shop_web=4))
    scenario.place(priority=1)
    scenario.put(3, parallelism=2)
    assert (a.start(), scene.shares(), scene.problems()) == (jobs(0, 1), {"a": 2}, {"Preempted": "HigherPriority"})
    a.member.report(**one_node(0, shop_web=2, lab_batch=2))

    a.sync(succeeded=jobs(0))  # The report still shows its pod.
    assert (scenario.in_flight(), scene.shares()) == ({"a": 1}, {"a": 2})
    a.member.report(**one_node(1, shop_web=2, lab_batch=1))
    assert (scene.shares(), a.start()) == ({"a": 2}, jobs(2))
    assert preemptions(scenario) == ["a=2, for job pool lab/sweep"]

    a.sync(succeeded=jobs(1, 2))
    a.member.report(**one_node(2, shop_web=2))
    assert scene.shares() == {"a": 4}


def test_a_pool_preempts_another_within_its_quota_and_only_if_that_one_allows_it(scenario):
    scenario.join("a")
    in_flight = other_pool(scenario, "low", 9)
    checked(scenario.api.http.put("/v1/namespaces/lab/quota", json={"hard": {"cpu": "3"}}))
    scenario.place(priority=1)
    scenario.put(9)
    assert (scenario.in_flight(), in_flight()) == ({}, 4)
    low = "/v1/namespaces/low/job-pools/sweep"
    scenario.act("pause")
    checked(scenario.api.http.put("/v1/namespaces/low/placements/batch", json={"preemptible": True}))
    assert in_flight() == 4
    scenario.act("resume")
    assert (scenario.in_flight(), in_flight()) == ({"a": 3}, 1)
    assert scenario.api.http.get(low).json()["status"]["reason"] == "Preempted"


def test_a_simulation_counts_on_a_preemptible_pools_room_once(scenario, scene):
    scene.clusters("a", cpu="6", labels={"zone": "a"})
    for name in ("one", "two"):
        scene.put(name, replicas=3, priority=1, **ONE_CPU)
    scenario.join("b")
    scenario.place(preemptible=True)
    scenario.put(9)
    assert scenario.in_flight() == {"b": 4}
    answer = checked(scene.http.post("/v1/placements:simulate", json={"lose": "zone=a"})).json()
    met = {each["name"]: each["satisfied"] for each in answer["placements"] if each["namespace"] == "shop"}
    assert (met, scenario.in_flight()) == ({"one": True, "two": False}, {"b": 4})


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_pools_and_placements_settles_without_overfilling_or_inverting_priority(scenario, scene, seed):
    rng, http = random.Random(seed), scenario.api.http
    for name in "ab":
        scenario.join(name, cpu=5)
    priorities = rng.sample(range(-9, 9), 6)
    wanted, held = {}, {}
    for number, priority in enumerate(priorities):
        name, rules = f"t{number}", {"priority": priority, "preemptible": True}
        wanted[priority] = count = rng.randint(1, 5)
        if rng.random() < 0.5:
            held[priority] = other_pool(scenario, name, count, **rules)
        else:
            scene.put(name, replicas=count, allowPartial=True, **rules, **ONE_CPU)
            held[priority] = lambda name=name: sum(scene.shares(name).values())
        for _ in range(20):
            revision = scenario.api.core.fleet.revision
            scenario.settle(), scene.settle()
            if revision == scenario.api.core.fleet.revision:
                break
        else:
            pytest.fail(f"it does not settle: {http.get('/v1/audit').text}")
        left = 10
        for each in sorted(wanted, reverse=True):
            assert held[each]() == min(wanted[each], left)
            left -= held[each]()
