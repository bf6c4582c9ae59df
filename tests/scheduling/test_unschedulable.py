"""Replicas that a member cannot schedule go elsewhere, for a placement that asks for it."""

import pytest

from tests.delivery.harness import Worker, WorksApi, first
from tests.delivery.job_pools.harness import POOL, pool_spec
from tests.delivery.manifests import deployment

SPEC = {"replicas": 5, "requests": {"cpu": "1"}, "failover": {"unschedulableSeconds": 30}}


def join(scene, name, cpu):
    return Worker(scene.api.join(name, {"resources": {"available": {"cpu": str(cpu)}}}))


def stuck_on_a(scene, spec=SPEC, ready=2):
    a = join(scene, "a", 100)
    scene.put(**spec)
    WorksApi(scene.http).put(deployment("web"))
    a.answer(available=False, replicas=5, readyReplicas=ready, unschedulableReplicas=3)
    return a


def wait(scene, seconds, *workers):
    scene.api.pass_time(seconds, alive=[each.member for each in workers])
    scene.api.on_loop(scene.api.registry.unschedulable_controller.check)


def test_just_the_stuck_replicas_move_and_are_not_sent_straight_back(scene):
    a, b = stuck_on_a(scene), join(scene, "b", 4)
    wait(scene, 29, a, b)
    assert scene.shares() == {"a": 5}
    wait(scene, 1, a, b)
    assert (scene.shares(), scene.problems()) == ({"a": 2, "b": 3}, {"Unschedulable": "ReplicasMoved"})

    b.answer(replicas=3, readyReplicas=3)
    a.await_order(lambda order: first(order)["spec"]["replicas"] == 2)
    a.answer(replicas=2, readyReplicas=2)
    wait(scene, 1, a, b)
    scene.put(**SPEC | {"replicas": 6})
    assert scene.shares() == {"a": 2, "b": 4}
    assert not scene.put(**SPEC | {"replicas": 7})["satisfied"]
    wait(scene, 600, a, b)
    assert (scene.shares(), scene.problems()) == ({"a": 3, "b": 4}, {})


def test_they_move_as_far_as_there_is_room_and_the_rest_when_there_is_more(scene):
    a, b = stuck_on_a(scene), join(scene, "b", 1)
    wait(scene, 30, a, b)
    assert (scene.shares(), scene.problems()) == ({"a": 4, "b": 1}, {"Unschedulable": "NowhereToGo"})
    assert scene.status()["satisfied"]
    join(scene, "c", 9)
    assert scene.shares() == {"a": 2, "b": 1, "c": 2}


def test_replicas_that_start_after_all_stay(scene):
    a = stuck_on_a(scene)
    wait(scene, 30, a)
    assert scene.problems() == {"Unschedulable": "NowhereToGo"}
    a.answer(replicas=5, readyReplicas=5)
    wait(scene, 1, a)
    join(scene, "b", 9)
    assert (scene.shares(), scene.problems()) == ({"a": 5}, {})


@pytest.mark.parametrize(
    ("spec", "ready"),
    [
        (SPEC | {"failover": {"afterSeconds": 30}}, 2),
        (SPEC, 5),  # Only an update's extra pods are stuck.
        (SPEC | {"division": "Duplicate", "maxClusters": 1}, 2),
    ],
)
def test_nothing_moves_unasked_or_while_it_runs(scene, spec, ready):
    a, b = stuck_on_a(scene, spec, ready), join(scene, "b", 9)
    wait(scene, 60, a, b)
    assert scene.shares() == {"a": 5}


def test_a_failover_needs_a_time_and_a_pool_takes_only_after_seconds(scene):
    assert "or both" in scene.http.put(scene.path("web"), json={"failover": {}}).json()["detail"]
    refused = scene.http.put(POOL, json=pool_spec(1, failover={"unschedulableSeconds": 1}))
    assert "only afterSeconds" in refused.json()["detail"]
