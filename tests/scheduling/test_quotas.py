"""A namespace's quota bounds what it reserves."""

import pytest

from registry.cli.main import run
from testbed.http import checked
from tests.delivery.job_pools.harness import PoolScenario

QUOTA = "/v1/namespaces/shop/quota"
ONE_CPU = {"requests": {"cpu": "1"}}


def limit(scene, **spec):
    return checked(scene.http.put(QUOTA, json=spec)).json()


def used(scene):
    scene.settle()
    return checked(scene.http.get(QUOTA)).json()["status"]["used"]


def test_a_placement_past_the_quota_waits_until_it_leaves_enough(stored_scene):
    scene = stored_scene
    scene.clusters("a", cpu="100")
    limit(scene, hard={"requests.cpu": "10", "pods": "50"})
    scene.put("first", replicas=7, **ONE_CPU)

    status = scene.put(replicas=4, **ONE_CPU)
    assert (status["satisfied"], status["reason"], status["decisions"]) == (False, "QuotaExceeded", [])
    assert "needs 4 of cpu" in status["message"] and "leaves it 3" in status["message"]
    scene.api.restart()
    assert used(scene) == {"requests.cpu": "7", "pods": "7"}

    scene.put("first", replicas=6, **ONE_CPU)
    assert scene.shares() == {"a": 4}
    assert scene.put(replicas=5, **ONE_CPU)["reason"] == "QuotaExceeded" and scene.shares() == {"a": 4}
    checked(scene.http.delete(QUOTA))
    assert scene.shares() == {"a": 5}


@pytest.mark.parametrize(("partial", "held"), [(True, "2"), (False, "0")])
def test_one_placement_cannot_hold_the_whole_fleet(scene, partial, held):
    scene.clusters("a", "b", cpu="100")
    limit(scene, hard={"cpu": "2"})
    status = scene.put(replicas=2**31 - 1, requests={"cpu": "1m"}, allowPartial=partial)
    assert (status["reason"], used(scene)) == ("QuotaExceeded", {"cpu": held})
    assert status["unplacedReplicas"] == 2**31 - 1 - 1000 * int(held)


def test_a_lowered_quota_evicts_nothing_and_lets_a_share_move(scene):
    scene.clusters("a", "b", cpu="10")
    scene.put(replicas=6, maxClusters=1, **ONE_CPU)
    (here,) = scene.shares()
    limit(scene, hard={"cpu": "1"})
    scene.drain(here)
    assert scene.shares() == {"b" if here == "a" else "a": 6} and scene.status()["satisfied"]


def test_whole_copies_are_cut_to_the_quota(scene):
    scene.clusters("a", "b", "c", cpu="10")
    limit(scene, hard={"cpu": "5"})
    assert scene.put(replicas=2, division="Duplicate", **ONE_CPU)["reason"] == "QuotaExceeded"
    scene.put(replicas=2, division="Duplicate", allowPartial=True, **ONE_CPU)
    assert list(scene.shares().values()) == [2, 2]


def test_what_passes_a_quota_on_some_sets_goes_to_the_others(scene):
    scene.api.add_set("rented")
    scene.clusters("owned", cpu="7")
    scene.clusters("cloud", cpu="100", clusterSet="rented")
    limit(scene, hard={"cpu": "3"}, clusterSets=["rented"])
    assert scene.put(replicas=10, **ONE_CPU)["satisfied"]
    assert (scene.shares(), used(scene)) == ({"owned": 7, "cloud": 3}, {"cpu": "3"})
    assert scene.put(replicas=11, **ONE_CPU)["reason"] == "QuotaExceeded"


def test_a_pools_jobs_count_and_wait(sqlite_api):
    scenario = PoolScenario(sqlite_api)
    path = "/v1/namespaces/lab/quota"
    scenario.join("a", cpu=8), scenario.join("b", cpu=8)
    checked(sqlite_api.http.put(path, json={"hard": {"cpu": "4"}}))
    scenario.place()
    scenario.put(20)
    assert (scenario.in_flight(), scenario.status()["reason"]) == ({"a": 2, "b": 2}, "QuotaExceeded")
    assert sqlite_api.http.get(path).json()["status"]["used"] == {"cpu": "4"}
    checked(sqlite_api.http.put(path, json={"hard": {"cpu": "6"}}))
    assert scenario.in_flight() == {"a": 3, "b": 3}


def test_a_team_reads_its_quota_and_cannot_change_it(scene):
    scene.api.add_set("other")
    limit(scene, hard={"cpu": "1"})
    team, stranger = scene.api.user("admin", namespaces=["shop"]), scene.api.user("viewer", namespaces=["lab"])
    assert team.get(QUOTA).json()["spec"] == {"hard": {"cpu": "1"}}
    assert (stranger.get(QUOTA).status_code, stranger.get("/v1/quotas").json()["items"]) == (403, [])
    for client in (team, scene.api.user("admin", clusterSets=["other"])):
        assert client.put(QUOTA, json={"hard": {}, "clusterSets": ["other"]}).status_code == 403
        assert client.delete(QUOTA).status_code == 403


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"hard": {"limits.cpu": "1"}}, "never reserved"),
        ({"hard": {"cpu": "1", "requests.cpu": "2"}}, "the same resource"),
        ({"hard": {"cpu": "1"}, "clusterSets": ["prdo"]}, "no cluster set prdo"),
    ],
)
def test_a_quota_that_would_bound_nothing_is_refused(scene, spec, cause):
    reply = scene.http.put(QUOTA, json=spec)
    assert reply.status_code == 422 and cause in reply.json()["detail"]


def test_the_commands(scene, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "contexts.yaml"))
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", scene.api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", scene.api.admin_token)
    scene.clusters("a", cpu="8")
    scene.put(replicas=3, **ONE_CPU)

    def rows(*arguments):
        capsys.readouterr()
        assert run(["quotas", *arguments]) == 0
        return [line.split() for line in capsys.readouterr().out.splitlines()[1:]]

    assert rows("put", "shop", "--hard", "cpu=5") == rows("describe", "shop") == [["cpu", "3", "5"]]
    assert rows("list") == [["shop", "cpu=3/5", "all"]]
    rows("remove", "shop")
    assert rows("list") == []


def test_overhead_takes_a_pod_of_the_quota_as_it_does_of_the_cluster(scene):
    scene.clusters("a", cpu="10")
    limit(scene, hard={"pods": "3"})
    scene.put(replicas=5, allowPartial=True, overhead={"cpu": "1"}, **ONE_CPU)
    assert (scene.shares(), used(scene)) == ({"a": 2}, {"pods": "3"})


@pytest.mark.parametrize(("cpu", "shares"), [("2", []), ("5", [5]), ("7", [3, 4])])
def test_what_a_quota_leaves_is_divided_into_no_share_below_the_least(scene, cpu, shares):
    scene.clusters("a", "b", "c", cpu="10")
    limit(scene, hard={"cpu": cpu})
    status = scene.put(replicas=12, minReplicasPerCluster=3, allowPartial=True, **ONE_CPU)
    assert (status["reason"], sorted(scene.shares().values())) == ("QuotaExceeded", shares)


def test_neither_a_resize_nor_a_rebalance_gets_past_the_quota(scene):
    scene.clusters("a", "b", cpu="100")
    limit(scene, hard={"cpu": "4"})
    scene.put(replicas=4, **ONE_CPU)
    for changes in ({"requests": {"cpu": "3"}}, {"overhead": {"cpu": "9"}}, {"division": "Duplicate"}):
        for partial in (False, True):
            assert scene.put(replicas=4, allowPartial=partial, **ONE_CPU | changes)["reason"] == "QuotaExceeded"
            scene.rebalance()
            assert int(used(scene)["cpu"]) <= 4


def test_a_placement_is_told_when_only_its_quota_keeps_it_off_a_set(scene):
    scene.api.add_set("rented")
    scene.clusters("owned", cpu="2")
    scene.clusters("cloud", cpu="100", clusterSet="rented")
    limit(scene, hard={"cpu": "0"}, clusterSets=["rented"])
    assert scene.put(replicas=3, **ONE_CPU)["reason"] == "QuotaExceeded"
