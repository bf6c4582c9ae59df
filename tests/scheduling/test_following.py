import random

RECOMPUTED = "placements_recomputed_total"
PROD = {"env": "prod"}


def test_with_no_replicas_it_follows_its_selector(stored_scene):
    scene = stored_scene
    scene.put(labelSelector="env=prod", include=["labels"])
    scene.clusters("a", "b", labels=PROD)
    scene.api.join("c", labels=PROD, autoApprove=False)
    assert scene.shares().keys() == {"a", "b"}
    scene.http.post("/v1/clusters/c:approve")
    scene.api.patch("a", labels={"env": "dev"})
    scene.http.delete("/v1/clusters/b")
    assert scene.shares().keys() == {"c"}
    scene.api.patch("c", labels={"team": "x"})
    assert scene.status()["decisions"] == [{"cluster": "c", "labels": {"env": "prod", "team": "x"}}]


def test_it_takes_a_cluster_that_gains_room_and_keeps_one_that_loses_it(scene):
    scene.clusters("a", cpu="2")
    scene.clusters("b", cpu="0")
    scene.put(requests={"cpu": "1"})
    scene.clusters("a", cpu="0")
    scene.clusters("b", cpu="2")
    assert scene.shares().keys() == {"a", "b"}
    assert len(scene.rebalance()["after"]) == 2


def test_equal_clusters_share_the_load_by_the_placements_name(scene):
    scene.clusters(*"abcdef")
    chosen = {name: scene.put(name, maxClusters=1)["decisions"] for name in "klmnopqr"}
    assert chosen == {name: scene.api.query(maxClusters=1, key=f"shop/{name}")["decisions"] for name in chosen}
    assert len({decisions[0]["cluster"] for decisions in chosen.values()}) > 2


def test_changes_that_cannot_affect_it_recompute_nothing(scene):
    scene.clusters("a", "b", cpu="10", labels=PROD)
    scene.put(labelSelector="env in (prod,live)", replicas=4, requests={"cpu": "1"})
    scene.put("waiter", labelSelector="env=edge", replicas=1, requests={"cpu": "1"})
    before, looks = scene.get(), scene.metric(RECOMPUTED)
    scene.clusters("a", cpu="0")
    scene.clusters("b", "better", cpu="500", labels=PROD)
    scene.api.patch("a", labels={"team": "x"}, annotations={"note": "y"})
    scene.api.patch("a", taints=[{"key": "busy", "effect": "NoSchedule"}])
    assert (scene.get(), scene.metric(RECOMPUTED)) == (before, looks)

    scene.api.patch("a", labels={"env": "live"})
    assert (scene.get(), scene.metric(RECOMPUTED)) == (before, looks + 1)


def test_scaling_moves_nothing_else(scene):
    scene.clusters("a", "b")
    scene.put(replicas=6)
    scene.clusters("c")
    scene.put(replicas=8)
    assert scene.shares() == {"a": 3, "b": 3, "c": 2}


def test_a_new_group_is_used_when_a_skew_demands_it(scene):
    scene.clusters("a", "b", labels={"zone": "1"})
    scene.put(replicas=4, spread=[{"by": "zone", "maxSkew": 1}])
    scene.clusters("c", labels={"zone": "2"})
    assert "c" in scene.shares()


def test_one_that_cannot_be_met_keeps_all_but_removed_revoked_and_drained_clusters(stored_scene):
    scene = stored_scene
    scene.clusters(*"abcde", labels=PROD)
    scene.put(labelSelector="env=prod", replicas=10, minClusters=5)
    scene.api.patch("a", labels={"env": "dev"})
    assert scene.shares() == dict.fromkeys("abcde", 2)
    scene.http.delete("/v1/clusters/b")
    scene.http.post("/v1/clusters/c:revoke")
    scene.drain("d")
    status = scene.status()
    assert (status["satisfied"], status["unplacedReplicas"], scene.shares()) == (False, 6, {"a": 2, "e": 2})
    assert "keeps its last decisions" in status["message"]
    assert scene.problems() == {"DecisionsKept": "TooFewClusters"}
    scene.clusters(*"wxyz", labels=PROD)
    assert (scene.shares(), scene.problems()) == (dict.fromkeys("ewxyz", 2), {})


def test_why_it_is_not_met_follows_the_fleet_and_then_rests(scene):
    scene.clusters("a", cpu="3")
    assert "room for 3 of 5" in scene.put(replicas=5, requests={"cpu": "1"})["message"]
    scene.clusters("a", cpu="2")
    scene.api.pass_time(5)
    assert "room for 2 of 5" in scene.status()["message"]
    scene.clusters("a", cpu="0")
    scene.api.pass_time(5)
    assert scene.status()["reason"] == "NoEligibleClusters"
    scene.api.pass_time(5)
    before = scene.get(), scene.metric(RECOMPUTED)
    scene.api.pass_time(20)
    assert (scene.get(), scene.metric(RECOMPUTED)) == before


def test_more_duplicates_leave_a_closed_cluster_its_copy_until_it_can_grow(scene):
    member = scene.api.join("silent", {"resources": {"available": {"cpu": "10"}}})
    scene.clusters("open", "cordoned", cpu="10")
    spec = {"division": "Duplicate", "maxClusters": 3, "requests": {"cpu": "1"}}
    scene.put(replicas=2, **spec)
    scene.clusters("spare", cpu="10")
    scene.api.patch("cordoned", taints=[{"key": "busy", "effect": "NoSchedule"}])
    scene.api.pass_time(100)
    status = scene.put(replicas=5, **spec)
    assert (status["satisfied"], status["unplacedReplicas"]) == (False, 3)
    assert scene.shares() == {"open": 5, "cordoned": 2, "silent": 2}
    assert scene.problems() == {"DecisionsKept": "ClustersBehind"}
    scene.api.patch("cordoned", taints=[])
    assert scene.shares() == {"open": 5, "cordoned": 5, "silent": 2}
    member.heartbeat()
    scene.api.pass_time(60, alive=[member])
    assert (scene.shares(), scene.problems()) == ({"open": 5, "cordoned": 5, "silent": 5}, {})


def test_a_mistyped_selector_deletes_nothing_even_with_allow_partial(scene):
    scene.clusters("a", labels=PROD)
    for partial in (False, True):
        scene.put(labelSelector="env=prod", replicas=2, allowPartial=partial)
        assert not scene.put(labelSelector="env=prdo", replicas=2, allowPartial=partial)["satisfied"]
        assert scene.shares() == {"a": 2}


def test_allow_partial_grows_with_the_room(scene):
    scene.clusters("a", cpu="2")
    assert scene.put(replicas=5, requests={"cpu": "1"}, allowPartial=True)["unplacedReplicas"] == 3
    scene.clusters("a", cpu="4")
    assert (scene.shares(), scene.problems()) == ({"a": 4}, {})


def test_a_drain_honours_toleration_seconds_also_across_a_restart(scene):
    scene.clusters("a")
    toleration = {"key": "drain", "operator": "Exists", "effect": "NoExecute"}
    scene.put("at-once", replicas=1)
    scene.put("never", replicas=1, tolerations=[toleration])
    for name, seconds in (("soon", 3), ("later", 60)):
        scene.put(name, replicas=1, tolerations=[toleration | {"tolerationSeconds": seconds}])
    scene.clusters("b")

    def remaining():
        return [name for name in ("at-once", "soon", "later", "never") if "a" in scene.shares(name)]

    scene.drain("a")
    scene.api.pass_time(2)
    assert remaining() == ["soon", "later", "never"]
    scene.api.pass_time(1)
    assert remaining() == ["later", "never"]
    scene.api.restart(down_for=56)
    assert remaining() == ["later", "never"]
    scene.api.pass_time(1)
    assert remaining() == ["never"]


def test_the_drain_preview_changes_nothing_and_comes_true(scene):
    scene.clusters("a", cpu="6")
    for name in ("one", "two", "three"):
        scene.put(name, replicas=2, requests={"cpu": "1"})
    scene.clusters("b", "c", cpu="2")
    preview = scene.http.get("/v1/clusters/a/drain-preview").json()
    assert [eviction["satisfied"] for eviction in preview["evictions"]] == [True, True, False]
    assert (scene.room("b", cpu="1"), scene.api.query()["revision"]) == (2, preview["revision"])
    assert len(scene.api.query()["decisions"]) == 3
    scene.drain("a")
    for eviction in preview["evictions"]:
        assert scene.status(eviction["name"])["decisions"] == eviction["after"]


def test_a_rebalance_counts_its_own_share_as_room(scene):
    scene.clusters("a", cpu="6")
    scene.put(replicas=6, requests={"cpu": "1"})
    scene.clusters("b", cpu="3")
    assert scene.shares_in(scene.rebalance()["after"]) == {"a": 4, "b": 2}
    assert (scene.room("a", cpu="1"), scene.room("b", cpu="1")) == (2, 1)
    before = scene.get()
    assert scene.rebalance()["satisfied"]
    scene.api.patch("a", taints=[{"key": "busy", "effect": "NoSchedule"}])
    assert not scene.rebalance()["satisfied"]
    assert scene.get() == before


def test_after_any_changes_nothing_is_overfilled_and_a_full_look_finds_nothing_missed(scene):
    rng = random.Random(5)
    names, specs = list("abcde"), {}
    scene.clusters(*names, cpu="12", labels=PROD)
    for _ in range(60):
        cluster, name = rng.choice(names), f"p{rng.randrange(8)}"
        match rng.randrange(6):
            case 0:
                scene.api.patch(cluster, labels={"env": rng.choice(["prod", "prod", "dev"])})
            case 1:
                effect = rng.choice(["NoExecute", "NoSchedule", None, None, None])
                scene.api.patch(cluster, taints=[{"key": "k", "effect": effect}] if effect else [])
            case 2 if name in specs:
                scene.delete(name)
                del specs[name]
            case 3 if name in specs:
                scene.rebalance(name)
            case _:
                division = rng.choice(["Capacity", "Packed", "Duplicate"])
                specs[name] = {
                    "replicas": rng.randint(1, 6),
                    "division": division,
                    "requests": {"cpu": rng.randint(1, 3)},
                }
                scene.put(name, labelSelector="env=prod", **specs[name])
        scene.settle()
        reserved = scene.api.registry.reservations.excess
        assert all(reserved(each).get("cpu", 0) <= 12_000 for each in names)
        for each, spec in specs.items():
            before, after = scene.status(each), scene.put(each, labelSelector="env=prod", **spec)
            assert (after["satisfied"], after["decisions"]) == (before["satisfied"], before["decisions"])
