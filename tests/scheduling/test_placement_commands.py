import json

import pytest

from registry.cli.main import run
from registry.client import placements
from registry.client.cache import Cache
from registry.client.clients import Client
from registry.schema.standing import Failover, PlacementSpec


@pytest.fixture
def cli(scene, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "contexts.yaml"))
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", scene.api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", scene.api.admin_token)
    monkeypatch.setenv("CLUSTER_REGISTRY_NAMESPACE", "shop")

    def command(*arguments, code=0):
        capsys.readouterr()
        assert run([str(argument) for argument in arguments]) == code
        return capsys.readouterr()

    return command


def rows(printed):
    return [line.split() for line in printed.out.splitlines()[1:]]


def test_a_placements_life(scene, cli, tmp_path):
    spec = tmp_path / "web.yaml"
    spec.write_text("replicas: 4\nrequests: {cpu: 1}\n")
    assert "NoEligibleClusters" in cli("placements", "put", "web", "-f", spec, code=3).err
    scene.clusters("a", cpu="8")
    assert scene.get()["spec"] == {"replicas": 4, "requests": {"cpu": 1}}
    assert rows(cli("placements", "describe", "web"))[:2] == [["a", "4"], ["Events:"]]
    assert rows(cli("placements", "list", "-A"))[0][:4] == ["shop", "web", "yes", "a=4"]
    assert rows(cli("placements", "list"))[0][:2] == ["shop", "web"]
    assert json.loads(cli("placements", "list", "-n", "other", "-o", "json").out)["items"] == []

    scene.clusters("b", cpu="8")
    assert rows(cli("placements", "rebalance", "web", "--dry-run")) == [["a", "4", "2"], ["b", "-", "2"]]
    assert scene.shares() == {"a": 4}
    cli("placements", "rebalance", "web")
    assert scene.shares() == {"a": 2, "b": 2}

    spec.write_text(cli("placements", "describe", "web", "-o", "yaml").out.replace("replicas: 4", "replicas: 6"))
    assert rows(cli("placements", "put", "web", "-f", spec))[0][1] == "3"

    spec.write_text("replica: 4\n")
    assert f"{spec}: replica: unknown field" in cli("placements", "put", "web", "-f", spec, code=1).err
    cli("placements", "remove", "web")
    assert "no placement 'web'" in cli("placements", "describe", "web", code=1).err


def test_drain_shows_what_would_move_and_then_follows_it(scene, cli):
    scene.clusters("a", "b", taints=[{"key": "old", "effect": "PreferNoSchedule"}])
    scene.put(replicas=4)
    [[name, _, to, satisfied, _]] = rows(cli("drain", "a", "--dry-run"))
    assert (name, to, satisfied) == ("shop/web", "b=2", "yes")
    assert scene.shares() == {"a": 2, "b": 2}
    assert "shop/web is now on b=4" in cli("drain", "a").err
    assert "is now on no cluster; not satisfied" in cli("drain", "b", code=3).err
    cli("undrain", "a")
    assert scene.shares() == {"a": 4}
    assert [taint["key"] for taint in scene.api.cluster("a")["taints"]] == ["old"]


def test_drain_waits_for_a_limited_toleration_and_not_for_an_endless_one(scene, cli):
    scene.clusters("a")
    toleration = {"operator": "Exists", "effect": "NoExecute"}
    scene.put("stays", tolerations=[toleration])
    scene.put(replicas=1, tolerations=[toleration | {"tolerationSeconds": 3}])
    scene.clusters("b")
    printed = cli("drain", "a", "--timeout", "0m", code=1)
    assert rows(printed)[0][:2] == ["shop/stays", "never"]
    assert "still leaving after 0 s: 1" in printed.err
    scene.api.pass_time(3)
    assert "drained; placements still on it: 1" in cli("drain", "a").err


def test_a_cache_follows_what_the_client_puts(scene):
    with Client(scene.api.url, scene.api.admin_token) as client, Cache(client, placements.placements("shop")) as cache:
        spec = PlacementSpec(max_clusters=1, failover=Failover(after_seconds=5))
        stored = client.send(placements.put_placement("shop", "web", spec))
        assert stored.spec == {"maxClusters": 1, "failover": {"afterSeconds": 5}}
        scene.clusters("a")
        cache.wait_until(lambda seen: any(each.status.satisfied for each in seen.items.values()), timeout=10)


def test_scores_and_the_flags_for_policy(scene, cli, tmp_path):
    scene.clusters("a", "b", cpu="8", claims={"cost": "1"})
    scene.clusters("c", cpu="8", claims={"cost": "2"})
    cli("scores", "put", "carbon", "a=402", "b=31.5", "--ttl", "15m")
    assert rows(cli("scores", "list"))[0][:4] == ["shop", "carbon", "2", "no"]
    saved = tmp_path / "carbon.yaml"
    saved.write_text(cli("scores", "describe", "carbon", "-o", "yaml").out)
    cli("scores", "remove", "carbon")
    assert json.loads(cli("scores", "put", "carbon", "-f", saved, "-o", "json").out)["ttlSeconds"] == 900
    assert rows(cli("scores", "describe", "carbon")) == [["a", "402"], ["b", "31.5"]]
    assert "a: " in cli("scores", "put", "carbon", "a=high", code=1).err

    assert rows(cli("place", "--prefer-score=-5:shop/carbon", "--prefer-claim=-9:cost")) == [["b"], ["a"], ["c"]]
    scene.put("db", clusters=["a"])
    assert rows(cli("place", "--affinity", "shop/db")) == [["a"]]
    assert rows(cli("place", "--anti-affinity", "shop/db", "--expression", "cluster.name != 'b'")) == [["c"]]
    assert [row[1] for row in rows(cli("place", "--replicas", 4, "--min-replicas-per-cluster", 2))] == ["2", "2"]
    assert "did you mean 512Mi?" in cli("place", "--requests", "memory=512m", code=3).err
