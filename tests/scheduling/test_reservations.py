from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.placement.capacity.demand import Demand

ONE_CPU = {"requests": {"cpu": "1"}}


def running(cpu, pods, free):
    return {"resources": {"available": {"cpu": free}}, "usage": {"shop/web": {"cpu": cpu, "pods": pods}}}


def race(scenes):
    scenes[0].clusters("a", "b", cpu="2")
    with ThreadPoolExecutor(20) as pool:
        statuses = pool.map(lambda n: scenes[n % len(scenes)].put(f"p{n}", replicas=1, **ONE_CPU), range(20))
    assert Counter(each["cluster"] for status in statuses for each in status["decisions"]) == {"a": 2, "b": 2}


def test_concurrent_placements_never_overfill(scene):
    race([scene])


def test_concurrent_placements_through_two_replicas_never_overfill(replicas):
    race(replicas)
    for replica in replicas:
        replica.api.on_loop(replica.api.core.fleet.follower.catch_up)
        assert replica.room("a", cpu="1") == 0


def test_the_next_leader_takes_up_what_was_missed(replicas):
    first, second = replicas
    first.clusters("a")
    second.put(replicas=2)
    first.api.stop()
    second.clusters("b")
    second.drain("a")
    assert second.shares() == {"b": 2}


def test_running_pods_are_counted_once(stored_scene):
    scene = stored_scene
    member = scene.api.join("a", {"resources": {"available": {"cpu": "10"}}})
    scene.put(replicas=4, **ONE_CPU)
    assert scene.room("a", cpu="1") == 6
    for state, room in [
        (running("2", "2", free="8"), 6),
        (running("4", "4", free="6"), 6),
        (running("5", "5", free="5"), 5),
        ({"resources": {"available": {"cpu": "6"}}, "usage": {"shop/other": {"cpu": "4"}}}, 2),
    ]:
        member.report(**state)
        assert scene.room("a", cpu="1") == room
    scene.delete()
    assert scene.room("a", cpu="1") == 6


def test_what_reserves(scene):
    scene.clusters("a", "b", resources={"available": {"cpu": "10", "pods": "5"}})
    scene.put("opted-out", replicas=2, reserve=False, **ONE_CPU)
    scene.put("no-replicas", **ONE_CPU)
    scene.put("no-requests", replicas=2)
    assert scene.room("a", cpu="1m") == 5
    scene.put(replicas=2, division="Duplicate", **ONE_CPU)
    assert scene.room("a", cpu="1m") == scene.room("b", cpu="1m") == 3


def test_contributors_of_one_owner_share_its_usage(scene):
    scene.api.join("a", running("3", "3", free="7"))
    scene.put(replicas=2, **ONE_CPU)

    async def add_jobs(count):
        scene.api.registry.reservations.add("shop/web", "a", Demand({"cpu": 2000}), count)

    scene.api.on_loop(lambda: add_jobs(2))
    assert scene.room("a", cpu="1") == 4
    scene.put("waiter", replicas=7, **ONE_CPU)
    scene.api.on_loop(lambda: add_jobs(-2))
    assert scene.shares("waiter") == {"a": 7}


def test_freed_room_goes_to_whoever_waited_longest(stored_scene):
    scene = stored_scene
    scene.clusters("a", cpu="1")
    for name in ("holder", "z-first", "a-second"):
        scene.put(name, replicas=1, **ONE_CPU)
    scene.delete("holder")
    assert (scene.shares("z-first"), scene.shares("a-second")) == ({"a": 1}, {})
    assert scene.metric("placements_unsatisfied") == 1
    scene.clusters("a", cpu="2")
    assert scene.shares("a-second") == {"a": 1}


@pytest.mark.parametrize("has_pods", [False, True])
def test_its_own_reservation_does_not_count_against_it(scene, has_pods):
    member = scene.api.join("a", {"resources": {"available": {"cpu": "8"}}})
    scene.put(replicas=4, **ONE_CPU)
    if has_pods:
        member.report(**running("4", "4", free="4"))
    for replicas, cpu, fits in [(8, "1", True), (9, "1", False), (4, "2", True), (4, "3", False), (16, "500m", True)]:
        assert scene.put(replicas=replicas, requests={"cpu": cpu})["satisfied"] is fits
        assert scene.room("a", cpu="1m") == 0


def test_larger_requests_move_only_what_no_longer_fits(scene):
    scene.clusters("a", cpu="6")
    scene.put(replicas=4, **ONE_CPU)
    scene.clusters("b", cpu="100")
    scene.put(replicas=4, requests={"cpu": "2"})
    assert scene.shares() == {"a": 3, "b": 1}
    assert (scene.room("a", cpu="1"), scene.room("b", cpu="1")) == (0, 98)


def test_larger_requests_must_still_fit_on_a_node(scene):
    member = scene.api.join("a", {"resources": {"available": {"cpu": "8"}}})
    scene.put(replicas=4, **ONE_CPU)
    member.report(**running("4", "4", free="4"), nodeRoom=[{"count": 4, "free": {"cpu": "1"}}])
    assert not scene.put(replicas=2, requests={"cpu": "3"})["satisfied"]
    # With two pods on each of two nodes, those have 3 CPUs each and the others 1.
    assert not scene.put(replicas=3, requests={"cpu": "2"})["satisfied"]
    assert scene.put(replicas=2, requests={"cpu": "2"})["satisfied"]


def test_an_edit_that_cannot_be_met_reserves_as_before_until_it_can(scene):
    scene.clusters("a", cpu="6")
    scene.put(replicas=4, **ONE_CPU)
    scene.put(replicas=4, requests={"cpu": "2"})
    assert (scene.shares(), scene.room("a", cpu="1")) == ({"a": 4}, 2)
    assert scene.problems() == {"DecisionsKept": "InsufficientCapacity"}
    scene.clusters("a", cpu="8")
    assert (scene.problems(), scene.room("a", cpu="1")) == ({}, 0)


def test_beginning_to_reserve_needs_the_room(scene):
    scene.clusters("a", cpu="4")
    scene.put(replicas=3, reserve=False, **ONE_CPU)
    scene.put("other", replicas=3, **ONE_CPU)
    assert not scene.put(replicas=3, **ONE_CPU)["satisfied"]
    assert scene.room("a", cpu="1") == 1
