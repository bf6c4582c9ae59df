"""Priority decides who gets freed room, and who may take it from whom."""

import asyncio
import itertools
import random

import pytest

from registry.scheduling import expressions, preemption
from testbed.http import checked
from tests.delivery.harness import Worker, WorksApi, condition, first
from tests.delivery.manifests import deployment
from tests.fixtures.registry import LEASE


def cpus(amount):
    return {"requests": {"cpu": str(amount)}}


def test_freed_room_goes_to_the_higher_priority_before_the_longer_wait(scene):
    scene.clusters("a", cpu="4")
    scene.put("holder", replicas=4, **cpus(1))
    scene.put("early", replicas=4, **cpus(1))
    scene.put("urgent", replicas=4, priority=1, **cpus(1))
    assert scene.shares("holder") == {"a": 4}
    scene.delete("holder")
    assert (scene.shares("urgent"), scene.shares("early")) == ({"a": 4}, {})


def test_room_that_a_move_frees_goes_to_a_higher_priority_that_was_not_queued(scene):
    scene.clusters("a", cpu="4", labels={"env": "prod"})
    scene.put("mover", replicas=4, labelSelector="env=prod", **cpus(1))
    scene.clusters("b", cpu="4", labels={"env": "prod"})
    scene.clusters("c", cpu="4", labels={"env": "prod"})
    scene.put("other", replicas=4, labelSelector="env!=old", excludeClusters=["c"], **cpus(1))
    scene.put("urgent", replicas=4, clusters=["a"], priority=1, **cpus(1))
    scene.settle()
    items = [{"name": "a", "labels": {"env": "dev"}}, {"name": "b", "labels": {"env": "old"}}]
    checked(scene.http.post("/v1/clusters:import", json={"items": items}))  # It displaces both at once.
    assert (scene.shares("mover"), scene.shares("urgent")) == ({"c": 4}, {"a": 4})


def test_the_victim_is_told_moves_where_it_can_and_returns_when_room_is_freed(stored_scene):
    scene = stored_scene
    scene.clusters("a", cpu="10")
    scene.put("batch", replicas=9, preemptible=True, **cpus(1))
    urgent = {"replicas": 4, "clusters": ["a"], "priority": 5, **cpus(1)}
    path = "/v1/namespaces/other/placements/secret-name"

    preview = checked(scene.http.put(path, json=urgent, params={"dryRun": "true"})).json()
    assert [scene.shares_in(each["after"]) for each in preview["placements"] if each["name"] == "batch"] == [{"a": 6}]
    assert scene.shares("batch") == {"a": 9}

    assert checked(scene.http.put(path, json=urgent)).json()["status"]["satisfied"]
    status = scene.status("batch")
    message = condition(status, "Preempted")["message"]
    assert (scene.shares("batch"), status["unplacedReplicas"]) == ({"a": 6}, 3)
    assert "priority 5" in message and "3 on a" in message and "secret-name" not in str(status)
    trail = checked(scene.http.get("/v1/audit")).json()["items"]
    assert [each["detail"] for each in trail if each["action"] == "preempt"] == ["a=6, for other/secret-name"]

    checked(scene.http.delete(path))
    assert scene.shares("batch") == {"a": 9} and "Preempted" in scene.problems("batch")
    scene.api.clock.advance(3601)
    assert scene.problems("batch") == {}


def test_a_waiting_placement_preempts_once_something_becomes_preemptible(scene):
    scene.clusters("a", cpu="4")
    scene.put("batch", replicas=4, **cpus(1))
    assert not scene.put(replicas=2, priority=1, **cpus(1))["satisfied"]
    scene.put("batch", replicas=4, preemptible=True, **cpus(1))
    assert (scene.shares(), scene.shares("batch")) == ({"a": 2}, {"a": 2})


def test_the_lowest_priority_loses_first_and_a_victim_preempts_in_its_turn(scene):
    scene.clusters("a", cpu="4")
    scene.put("low", replicas=2, priority=-2, preemptible=True, allowPartial=True, **cpus(1))
    scene.put("middle", replicas=2, priority=-1, preemptible=True, **cpus(1))
    scene.put(replicas=3, clusters=["a"], **cpus(1))
    assert (scene.shares("low"), scene.shares("middle")) == ({}, {"a": 1})

    scene.clusters("b", cpu="1")
    assert (scene.shares("low"), scene.shares("middle")) == ({}, {"a": 1, "b": 1})
    scene.clusters("c", cpu="1")
    assert scene.shares("low") == {"c": 1}
    scene.put(replicas=4, clusters=["a"], **cpus(1))
    assert (scene.shares("low"), scene.shares("middle")) == ({}, {"b": 1, "c": 1})


def test_nothing_is_evicted_past_a_quota_or_for_an_equal(scene):
    scene.clusters("a", cpu="4")
    batch = "/v1/namespaces/lab/placements/batch"
    checked(scene.http.put(batch, json={"replicas": 4, "preemptible": True, **cpus(1)}))
    assert not scene.put(replicas=1, **cpus(1))["satisfied"]
    checked(scene.http.put("/v1/namespaces/shop/quota", json={"hard": {"cpu": "1"}}))
    assert scene.put(replicas=2, priority=1, **cpus(1))["reason"] == "QuotaExceeded"
    scene.settle()
    assert scene.http.get(batch).json()["status"]["satisfied"]


def test_running_pods_are_evicted_once_for_each_need(scene):
    def state(free, running):
        left = {"cpu": str(free), "pods": "100"}
        usage = {"shop/batch": {"cpu": str(running), "pods": str(running)}}
        return {"resources": {"available": left}, "nodeRoom": [{"count": 1, "free": left}], "usage": usage}

    member = scene.api.join("a", state(10, 0))
    scene.put("batch", replicas=10, preemptible=True, allowPartial=True, **cpus(1))
    member.report(**state(0, 10))

    assert scene.put("one", replicas=2, priority=1, **cpus(2))["satisfied"]
    assert scene.shares("batch") == {"a": 6}
    assert scene.put("two", replicas=1, priority=1, **cpus(2))["satisfied"]  # The first four are still running.
    assert scene.shares("batch") == {"a": 4}
    member.report(**state(6, 4))
    assert (scene.shares("batch"), scene.room("a", cpu="1")) == ({"a": 4}, 0)


def test_evicted_replicas_serve_until_their_replacements_are_ready_and_stop_if_there_are_none(scene):
    room = {"resources": {"available": {"cpu": "2"}}}
    a, works_api = Worker(scene.api.join("a", room)), WorksApi(scene.http)
    scene.put(replicas=2, preemptible=True, **cpus(1))
    works_api.put(deployment("web"))
    a.answer(replicas=2, readyReplicas=2)
    b = Worker(scene.api.join("b", room))

    scene.put("urgent", replicas=2, clusters=["a"], priority=1, **cpus(1))
    assert first(b.await_order())["spec"]["replicas"] == 2
    works_api.until_reason("Progressing", "HandingOver")
    assert a.order()["action"] == "Apply"
    b.answer(replicas=2, readyReplicas=2)
    a.await_order(lambda order: order["action"] == "Remove")

    scene.put("another", replicas=2, clusters=["b"], priority=1, **cpus(1))
    b.await_order(lambda order: order["action"] == "Remove")


def test_against_brute_force_it_preempts_when_that_helps_and_no_replica_could_be_spared(scene):
    rng, preemptions = random.Random(1), 0
    for round_ in range(40):
        capacity = {f"r{round_}-{letter}": rng.randint(4, 9) for letter in "ab"}
        for name, cpu in capacity.items():
            scene.clusters(name, cpu=str(cpu))
        sizes = {f"low-{round_}-{n}": rng.randint(1, 3) for n in range(3)}
        preemptible = [name for name in sizes if rng.random() < 0.8]
        for name, size in sizes.items():
            spec = {"clusters": list(capacity), "preemptible": name in preemptible}
            scene.put(name, replicas=rng.randint(1, 3), **spec, **cpus(size))
        before = {(name, cluster): n for name in sizes for cluster, n in scene.shares(name).items()}
        size, replicas, most = rng.randint(1, 4), rng.randint(1, 4), rng.randint(1, 2)

        def fits(held, capacity=capacity, sizes=sizes, size=size, replicas=replicas, most=most):
            free = [
                cpu - sum(sizes[who] * n for (who, on), n in held.items() if on == c) for c, cpu in capacity.items()
            ]
            return any(sum(each // size for each in some) >= replicas for some in itertools.combinations(free, most))

        high = {"clusters": list(capacity), "replicas": replicas, "maxClusters": most, "priority": 1, **cpus(size)}
        status = scene.put(f"high-{round_}", **high)
        assert status["satisfied"] == fits({key: n for key, n in before.items() if key[0] not in preemptible})

        records = [scene.api.registry.placements.table[f"shop/{name}"] for name in sizes]
        evicted = {
            (each.name, on): n for each in records if each.preemption for on, n in each.preemption.replicas.items()
        }
        assert bool(evicted) == (status["satisfied"] and not fits(before))
        left = {key: n - evicted.get(key, 0) for key, n in before.items()}
        for key in evicted:
            assert key[0] in preemptible and fits(left) and not fits(left | {key: left[key] + 1})
        sizes[f"high-{round_}"] = size
        for cluster, cpu in capacity.items():
            assert sum(each * scene.shares(name).get(cluster, 0) for name, each in sizes.items()) <= cpu
        preemptions += bool(evicted)
    assert preemptions >= 10


def test_a_search_that_runs_out_of_time_evicts_whole_shares_but_only_as_many_as_it_took(scene, monkeypatch):
    monkeypatch.setattr(preemption, "MAX_SEARCH_SECONDS", -1)
    scene.clusters("a", cpu="8")
    scene.put("low", replicas=4, priority=-2, preemptible=True, allowPartial=True, **cpus(1))
    scene.put("middle", replicas=4, priority=-1, preemptible=True, **cpus(1))
    assert scene.put(replicas=1, **cpus(1))["satisfied"]
    assert "4 on a" in condition(scene.status("low"), "Preempted")["message"]
    assert (scene.shares("low"), scene.shares("middle")) == ({"a": 3}, {"a": 4})


def test_failover_takes_room_from_a_lower_priority(scene):
    room = {"resources": {"available": {"cpu": "4"}}}
    scene.api.join("a", room)
    scene.put(replicas=3, priority=1, failover={"afterSeconds": 5}, **cpus(1))
    others = [scene.api.join("b", room), scene.api.join("c")]
    scene.put("batch", replicas=4, clusters=["b"], preemptible=True, **cpus(1))
    scene.api.pass_time(2 * LEASE, alive=others)
    assert (scene.shares(), scene.problems(), scene.shares("batch")) == ({"b": 3}, {}, {"b": 1})


@pytest.mark.parametrize(
    ("useless", "rules"),
    [
        ({"taints": [{"key": "own", "effect": "NoSchedule"}]}, {}),
        ({}, {"affinity": [{"placement": "shop/db"}]}),
        ({}, {"requests": {"cpu": "1", "nvidia.com/gpu": "1"}}),
    ],
)
def test_shares_that_are_not_in_the_way_do_not_use_up_the_search(scene, monkeypatch, useless, rules):
    monkeypatch.setattr(preemption, "MAX_EVICTED_SHARES", 2)
    scene.clusters("a", "b", "c", cpu="9", **useless)
    scene.clusters("z", resources={"available": {"cpu": "1", "nvidia.com/gpu": "1"}})
    scene.put("db", clusters=["z"])
    scene.put("batch", replicas=28, preemptible=True, tolerations=[{"operator": "Exists"}], **cpus(1))
    assert scene.put(replicas=1, priority=1, **cpus(1) | rules)["satisfied"]
    assert scene.shares("batch") == dict.fromkeys("abc", 9)


def test_a_victim_does_not_move_to_where_it_must_avoid_the_winner(scene):
    scene.clusters("a", cpu="2")
    scene.put("batch", replicas=2, preemptible=True, antiAffinity=[{"placement": "shop/web", "by": "zone"}], **cpus(1))
    scene.clusters("a", "b", cpu="2", labels={"zone": "x"})
    scene.clusters("c", cpu="1", labels={"zone": "y"})
    scene.put(replicas=2, clusters=["a"], priority=1, **cpus(1))
    scene.settle()
    trail = checked(scene.http.get("/v1/audit")).json()["items"]
    assert [each["detail"] for each in trail if each["action"] == "preempt"] == ["a-, for shop/web"]


@pytest.mark.parametrize("call", ["rebalance", "simulate", "preempt", "preempt later"])
def test_an_expression_with_no_kept_results_is_evaluated_in_turns(scene, monkeypatch, call):
    monkeypatch.setattr(expressions, "_CLUSTERS_PER_TURN", 1)
    scene.clusters(*"abcd", cpu="1", labels={"env": "prod"})
    scene.put("batch", replicas=4, expression="cluster.name != 'e'", preemptible=True, **cpus(1))
    if call == "preempt later":
        scene.put(replicas=1, priority=1, labelSelector="env=new", **cpus(1))
    scene.settle()
    results, at_once = scene.api.core.cluster_index.columns.expressions, []
    scene.api.on_loop(lambda: asyncio.sleep(0, results._kept.clear()))
    mask = results.mask

    def spy(text):
        at_once.append(not results.evaluate(text, 0))
        return mask(text)

    monkeypatch.setattr(results, "mask", spy)
    if call == "rebalance":
        scene.rebalance("batch")
    elif call == "simulate":
        checked(scene.http.post("/v1/placements:simulate", json={"lose": "env=prod"}))
    elif call == "preempt":
        assert scene.put(replicas=1, priority=1, **cpus(1))["satisfied"]
    else:
        scene.api.patch("a", labels={"env": "new"})
        assert scene.shares() == {"a": 1}
    assert at_once and not any(at_once)
