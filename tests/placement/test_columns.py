import gc
import random
import tracemalloc
from dataclasses import replace

import numpy as np

from registry.placement.index.columns import FleetColumns
from registry.placement.storage.cells import Cells
from registry.schema.quantities import MAX_MILLI
from registry.schema.selectors import matches, requirements_of
from registry.schema.taints import Taint
from tests.placement.fleets import ask, cluster, elastic, fleet_of, pool, pooled, shares

SELECTORS = ["", "a=1", "a!=1", "a in (0,1,2,3,4,5,6,7,8,9,10)", "rare", "!rare", "a>4", "a<9,rare notin (1)", "none=1"]


def random_cluster(rng, name, rare):
    labels = {"a": str(rng.randrange(30)) if rng.random() < 0.9 else "text"}
    free = {"cpu": str(rng.randrange(3))}
    if rng.random() < rare:
        labels["rare"], free["gpu"] = str(rng.randrange(3)), "1"
    return cluster(
        name,
        labels,
        free=free,
        nodes=[(1, free)] if rng.random() < rare else None,
        claims=labels,
        cluster_set=rng.choice(["east", "west"]),
        health=rng.choice(["Ready", "Unreachable"]),
    )


def test_columns_follow_every_change_as_keys_become_common_and_rare_again():
    rng, fleet, model = random.Random(1), FleetColumns(), {}
    for size, rare in [(30, 0.9), (2500, 0.001), (2500, 0.5), (2500, 0.0), (50, 0.3)]:
        for number in rng.sample(range(2500), 2500):
            name = f"c{number}"
            if number < size and rng.random() < 0.99:
                model[name] = random_cluster(rng, name, rare)
                fleet.put(model[name])
            else:
                model.pop(name, None)
                fleet.remove(name)
        for requirements in map(requirements_of, SELECTORS):
            expected = sorted(name for name, facts in model.items() if matches(requirements, facts.labels))
            assert fleet.select(labels=requirements) == fleet.select(claims=requirements) == expected
        with_gpu = {name for name, facts in model.items() if "gpu" in facts.available}
        assert set(shares(ask(fleet, requests={"gpu": "1"}))) == with_gpu
        east = sorted(name for name, facts in model.items() if (facts.cluster_set, facts.health) == ("east", "Ready"))
        assert fleet.select(cluster_sets=["east"], health="Ready", membership="Member") == east
        assert fleet.count_by("membership") == {"Member": len(model)}


def test_a_fleet_that_is_loaded_at_once_has_the_cells_of_one_that_grew():
    rng = random.Random(2)

    def groups():
        names = [rng.sample(["cpu", "pods", "memory"], rng.randrange(4)) for _ in range(rng.randrange(4))]
        names += [["gpu"]] * (rng.random() < 0.01)
        return [(rng.choice([0, 1, 9]), {name: rng.choice([0, 7, MAX_MILLI]) for name in each}) for each in names]

    infos = [
        replace(
            random_cluster(rng, f"c{number}", 0.01),
            node_room=groups() if rng.random() < 0.8 else None,
            kubernetes_version=rng.choice([None, "v1.33.0", "1.33.0", "v1.34.1"]),
            apis=rng.choice([(), ("v1",), ("v1", "apps/v1")]),
            taints=rng.choice([(), (Taint(key="busy", effect="NoSchedule"),)]),
        )
        for number in range(600)
    ]
    infos.append(
        pooled("pools", pool((2, {"cpu": "4"})), elastic=[elastic(3, {"cpu": "8"})], quota_room={"a": {"cpu": 1}})
    )
    grown, loaded = FleetColumns(), FleetColumns()
    for info in infos:
        grown.put(info)
    loaded.put_all(infos)
    assert contents(loaded) == contents(grown)
    for info in infos[::2]:
        for fleet in (grown, loaded):
            fleet.remove(info.name)
    assert contents(loaded) == contents(grown)


def contents(value):
    """All that an object holds, however each column stores it. Counters of changes are left out."""
    if isinstance(value, Cells):
        return value.used, value.read().tolist()
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return list(map(contents, value))
    if isinstance(value, dict):
        return {key: contents(each) for key, each in value.items()}
    if not type(value).__module__.startswith("registry.placement"):
        return value
    names = getattr(value, "__dict__", None) or [
        name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ())
    ]
    return {name: contents(getattr(value, name)) for name in names if name not in ("_generation", "_changed_at")}


def test_pages_join_up_whether_matches_are_many_or_few():
    fleet = fleet_of(cluster(f"c{number}", {"team": str(number % 40)}) for number in range(400))
    for labels in map(requirements_of, ["", "team=7"]):
        names = []
        while page := fleet.select(labels=labels, after=names[-1] if names else None, limit=7):
            assert len(page) <= 7
            names += page
        assert names == fleet.select(labels=labels)
    assert fleet.select(cluster_sets=[]) == []


def test_an_empty_fleet_answers():
    assert FleetColumns().select(labels=requirements_of("a>1")) == []
    query = {"spread": [{"by": "a", "maxSkew": 1}], "prefer": [{"weight": 1, "resource": "cpu"}], "fallbacks": ["a"]}
    answer = ask([], replicas=2, requests={"cpu": "1"}, allowPartial=True, explain=True, **query)
    assert (answer.reason, answer.unplaced_replicas, answer.explanation) == ("NoEligibleClusters", 2, [])


def hostile(name):
    keys = [f"{name}-{number}" for number in range(512)]
    free = dict.fromkeys(keys[:64], "1")
    taints = [{"key": name, "effect": "NoExecute"}]
    return cluster(name, claims=dict.fromkeys(keys, name), free=free, nodes=[(1, free)], taints=taints, apis=[name])


def memory_kept_by(action):
    tracemalloc.start()
    action()
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return kept


def test_unique_keys_cost_no_more_in_a_large_fleet():
    small, large = (fleet_of(cluster(f"c{number}") for number in range(size)) for size in (10, 5000))
    facts = hostile("c1")
    assert memory_kept_by(lambda: large.put(facts)) < 1.1 * memory_kept_by(lambda: small.put(facts))


def test_churn_leaves_nothing_behind():
    fleet = fleet_of([cluster("stays", {"site": "stays"})])

    def churn(prefix):
        for number in range(1000):
            name = f"{prefix}{number}"
            fleet.put(hostile(name) if number % 200 == 0 else cluster(name, {"site": name}))
            fleet.set_reserved(name, {name: 1})
            fleet.remove(name)
            fleet.set_reserved(name, {})

    churn("a")
    assert memory_kept_by(lambda: churn("b")) < 50_000
    assert fleet.extent.rows == 2
