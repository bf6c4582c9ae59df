from tests.fixtures.registry import LEASE

FAILOVER = {"failover": {"afterSeconds": 30}}
EXPIRY = LEASE + 4
SICK = {"healthy": False}


def join(scene, names):
    return [scene.api.join(name) for name in names]


def test_without_failover_nothing_leaves_a_silent_cluster(scene):
    a, *others = join(scene, "abc")
    scene.put("pinned", clusters=["a"])
    scene.put(replicas=9)
    before = scene.get("pinned"), scene.get()
    scene.api.pass_time(3 * LEASE, alive=others)
    scene.api.restart(down_for=6 * 3600)
    scene.api.pass_time(2 * LEASE, alive=others)
    assert scene.api.cluster("a")["health"] == "Unreachable"
    scene.api.pass_time(4, alive=[a, *others])
    assert (scene.get("pinned"), scene.get()) == before


def test_replicas_fail_over_and_come_back_only_with_a_rebalance(stored_scene):
    scene = stored_scene
    a, *others = join(scene, "abc")
    scene.put(replicas=9, **FAILOVER)
    scene.api.pass_time(EXPIRY + 29, alive=others)
    assert (scene.shares(), scene.problems()) == (dict.fromkeys("abc", 3), {"Degraded": "FailoverPending"})
    scene.api.pass_time(1, alive=others)
    moved = scene.shares()
    assert (moved.keys(), sorted(moved.values()), scene.problems()) == ({"b", "c"}, [4, 5], {})

    scene.api.pass_time(LEASE, alive=[a, *others])
    assert scene.shares_in(scene.rebalance(dryRun=True)["after"]) == dict.fromkeys("abc", 3)
    assert scene.shares() == moved
    scene.rebalance()
    assert scene.shares() == dict.fromkeys("abc", 3)


def test_recovery_cancels_it_and_the_next_failure_counts_anew(scene):
    a, *others = join(scene, "abc")
    scene.put(replicas=9, **FAILOVER)
    for _ in range(2):
        scene.api.pass_time(EXPIRY + 20, alive=others)
        assert scene.problems() == {"Degraded": "FailoverPending"}
        scene.api.pass_time(20, alive=[a, *others])
        assert (scene.shares(), scene.problems()) == (dict.fromkeys("abc", 3), {})


def test_it_waits_until_there_is_somewhere_to_go(scene):
    [a] = join(scene, "a")
    scene.put(replicas=2, requests={"cpu": "0"}, allowPartial=True, **FAILOVER)
    scene.put("copy", maxClusters=1, minClusters=0, **FAILOVER)
    scene.put("tolerant", replicas=1, tolerations=[{"operator": "Exists"}], **FAILOVER)
    a.report(**SICK)
    scene.api.pass_time(2 * LEASE, alive=[a])
    for name in ("web", "copy"):
        assert (scene.shares(name).keys(), scene.problems(name)) == ({"a"}, {"Degraded": "NowhereToGo"})
    scene.clusters("b")
    assert (scene.shares(), scene.shares("copy"), scene.shares("tolerant")) == ({"b": 2}, {"b": None}, {"a": 1})


def test_of_two_failed_clusters_it_leaves_the_one_that_can_be_replaced(scene):
    members = join(scene, "ab")
    scene.put(maxClusters=2, **FAILOVER)
    scene.clusters("spare")
    for member in members:
        member.report(**SICK)
    scene.api.pass_time(2 * LEASE, alive=members)
    assert (scene.shares().keys(), scene.problems()) == ({"b", "spare"}, {"Degraded": "NowhereToGo"})


def test_our_own_outage_evicts_nothing_and_a_dead_cluster_is_still_left(stored_scene):
    scene = stored_scene
    _, b, *others = join(scene, "abcde")
    scene.put(replicas=5, **FAILOVER)
    scene.api.pass_time(EXPIRY + 20, alive=others)
    scene.api.restart(down_for=10 * LEASE)
    scene.api.pass_time(LEASE - 8, alive=others)
    assert scene.shares().keys() == set("abcde")
    scene.api.pass_time(8, alive=[b, *others])
    assert scene.shares().keys() == set("bcde")


def test_it_pauses_visibly_while_most_of_the_fleet_is_silent(scene):
    _, *members = join(scene, "abcde")
    scene.put(replicas=5, **FAILOVER)
    assert scene.metric("failover_paused") == 0
    scene.api.pass_time(3 * LEASE, alive=members[2:])
    assert (len(scene.shares()), scene.problems()) == (5, {"Degraded": "FailoverPaused"})
    assert scene.metric("failover_paused") == 1

    scene.api.pass_time(4, alive=members[1:])
    assert (len(scene.shares()), scene.problems()) == (5, {"Degraded": "FailoverPending"})
    assert scene.metric("failover_paused") == 0
    scene.api.pass_time(30, alive=members)
    assert scene.shares().keys() == set("bcde")
