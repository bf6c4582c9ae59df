"""Random edits that mix every sharing rule, on clusters with node pools, elastic pools and members' quotas."""

import random
from collections import Counter

import pytest

from registry.schema.quantities import parse_quantity
from testbed.http import checked

QUOTA = 9
CPUS = {"a": 8, "b": 6 + 2 * 2, "c": 5}


def nodes(count, cpu, arch="amd64"):
    return {"labels": {"arch": arch}, "nodeRoom": [{"count": count, "free": {"cpu": str(cpu)}}]}


def random_spec(rng, earlier):
    replicas = rng.randint(2, 8)
    spec = {"replicas": replicas, "requests": {"cpu": str(rng.randint(1, 2))}, "priority": rng.randint(0, 3)}
    options = {
        "preemptible": True,
        "allowPartial": True,
        "overhead": {"cpu": "1"},
        "minReplicasPerCluster": rng.randint(1, replicas // 2),
        "division": rng.choice(["Duplicate", "Packed"]),
        "nodeSelector": {"arch": "arm64"},
        "minClusters": 2,
        "maxClusters": 2,
    }
    if earlier:
        options[rng.choice(["affinity", "antiAffinity"])] = [{"placement": rng.choice(earlier)}]
    chance = {"preemptible": 0.7, "allowPartial": 0.5}
    return spec | {field: value for field, value in options.items() if rng.random() < chance.get(field, 0.25)}


@pytest.mark.parametrize(("seed", "quota_sets"), [(1, {}), (2, {"clusterSets": ["default"]})])
def test_it_settles_within_every_cluster_and_quota(scene, capsys, seed, quota_sets):
    rng, http = random.Random(seed), scene.http
    scene.api.add_set("rented")
    scene.clusters("a", nodePools=[nodes(2, 2), nodes(1, 4, "arm64")], quotaRoom={"lab": {"cpu": "3"}})
    scene.clusters("b", nodePools=[nodes(2, 3, "arm64")], elastic=[{"allocatable": {"cpu": "2"}, "maxNodes": 2}])
    scene.clusters("c", cpu="5", clusterSet="rented")
    checked(http.put("/v1/namespaces/shop/quota", json={"hard": {"cpu": str(QUOTA)}} | quota_sets))
    keys = [f"{namespace}/p{number}" for number in range(3) for namespace in ("shop", "lab")]

    for _ in range(40):
        key = rng.choice(keys)
        path = "/v1/namespaces/{}/placements/{}".format(*key.split("/"))
        spec = random_spec(rng, keys[: keys.index(key)])
        checked(http.put(path, json=spec))
        if (next_step := rng.random()) < 0.3:
            checked(http.delete(path) if next_step < 0.15 else http.post(f"{path}:rebalance", json={}))
        scene.settle()

        held = Counter()
        for record in scene.api.registry.placements.table.values():
            overhead = record.sized_with.overhead.get("cpu", "0") if record.sized_with else "0"
            for cluster, share in record.shares.items():
                cpus = (share * parse_quantity(record.sized_for["cpu"]) + parse_quantity(overhead)) // 1000
                held.update({cluster: cpus, (record.namespace, cluster): cpus})
        assert all(held[cluster] <= cpus for cluster, cpus in CPUS.items()), (key, spec, held)
        assert sum(held["shop", cluster] for cluster in ("ab" if quota_sets else "abc")) <= QUOTA, (key, spec, held)
        assert held["lab", "a"] <= 3, (key, spec, held)
    assert "could not be recomputed" not in "".join(capsys.readouterr())
    assert '"preempt"' in http.get("/v1/audit").text
