import random

import pytest

from registry.placement.capacity import fit
from registry.schema.quantities import MAX_MILLI
from tests.placement.fleets import as_current, ask, cluster, fleet_of, shares

MANY = 2**31 - 1


def room(fleet, **requests):
    return sum(shares(ask(fleet, replicas=MANY, requests=requests, allowPartial=True)).values())


@pytest.mark.parametrize(
    ("free", "nodes", "requests", "expected"),
    [
        ({"cpu": "10", "memory": "3Gi"}, None, {"cpu": "1", "memory": "1Gi"}, 3),
        ({"cpu": "10", "pods": "4"}, None, {"cpu": "1"}, 4),
        ({"cpu": "10", "pods": "4"}, None, {"pods": "2"}, 2),
        ({"cpu": "10", "pods": "4"}, None, {"gpu": "0"}, 4),
        ({"cpu": "10"}, None, {"gpu": "1"}, 0),
        ({"cpu": "10"}, None, {"pods": "1"}, 0),
        ({"cpu": "10"}, [(10, {"cpu": "1"})], {"cpu": "2"}, 0),
        ({"cpu": "10"}, [], {"cpu": "1"}, 0),
        ({"cpu": "10", "pods": "9"}, [(2, {"cpu": "3"}), (1, {"cpu": "4"})], {"cpu": "2"}, 4),
        ({"cpu": "8", "pods": "9"}, [(1, {"cpu": "4", "pods": "1"}), (1, {"cpu": "4"})], {"cpu": "1"}, 1),
        ({"cpu": "4", "gpu": "1"}, [(1, {"cpu": "4"}), (1, {"gpu": "1"})], {"cpu": "1", "gpu": "1"}, 0),
        ({"cpu": "3"}, [(5, {"cpu": "3"})], {"cpu": "1"}, 3),
        ({"cpu": f"{MAX_MILLI}m"}, [(MANY, {"cpu": f"{MAX_MILLI}m"})] * 32, {"cpu": "1m"}, MANY),
        ({"cpu": f"{MAX_MILLI}m"}, [(4, {"cpu": f"{2**62}m"})], {"cpu": "1m"}, MANY),
        ({"cpu": f"{MAX_MILLI - 1}m"}, None, {"cpu": f"{MAX_MILLI}m"}, 0),
    ],
)
def test_replicas_that_fit(free, nodes, requests, expected):
    assert room([cluster("a", free=free, nodes=nodes)], **requests) == expected


def test_a_reservation_is_replaced_not_added_to_and_outlasts_the_cluster():
    fleet, facts = fleet_of([]), cluster("a", free={"cpu": "10"})
    fleet.set_reserved("a", {"cpu": 4000, "gpu": 1000})
    fleet.put(facts)
    assert room(fleet, cpu="1") == 6
    fleet.remove("a")
    fleet.put(cluster("b", free={"cpu": "0"}))
    fleet.put(facts)
    assert room(fleet, cpu="1") == 6
    for reserved, expected in [({"cpu": 1000}, 9), ({"cpu": 2**70}, 0), ({}, 10)]:
        fleet.set_reserved("a", reserved)
        assert room(fleet, cpu="1") == expected


@pytest.mark.parametrize(("nodes", "largest_pod"), [(1, None), (1, {"cpu": 1000}), (3, {"cpu": 1000})])
def test_reserving_replicas_of_one_size_takes_exactly_their_places(nodes, largest_pod):
    each = {"cpu": "4", "pods": "110"}
    fleet = fleet_of([cluster("a", free={"cpu": str(4 * nodes), "pods": "110"}, nodes=[(nodes, each)])])
    for pods in range(4 * nodes + 1):
        fleet.set_reserved("a", {"cpu": 1000 * pods, "pods": 1000 * pods}, largest_pod)
        assert room(fleet, cpu="1") == 4 * nodes - pods


def test_room_is_never_overstated_wherever_reserved_pods_land():
    rng, resources, useful = random.Random(2), ["cpu", "gpu"], 0
    for _ in range(400):
        nodes = [{name: rng.randrange(12) for name in resources} for _ in range(rng.randint(1, 4))]
        groups = [(1, {name: str(amount) for name, amount in node.items()}) for node in nodes]
        fleet = fleet_of([cluster("a", free=dict.fromkeys(resources, "1000"), nodes=groups)])
        pods = []
        for node in rng.choices(nodes, k=rng.randint(1, 4)):
            pods.append({name: rng.randint(0, min(node[name], 3)) for name in resources})
            node.update({name: node[name] - pods[-1][name] for name in resources})
        total, largest = ({name: 1000 * of(pod[name] for pod in pods) for name in resources} for of in (sum, max))
        fleet.set_reserved("a", total | rng.choice([{}, {"pods": 1000 * len(pods)}]), rng.choice([None, largest]))
        need = {name: rng.randint(1, 3) for name in resources}
        stated = room(fleet, **need)
        assert stated <= sum(min(node[name] // need[name] for name in resources) for node in nodes)
        useful += stated > 0
    assert useful > 100


def test_bounds_on_room_change_no_answer(monkeypatch):
    rng = random.Random(3)

    def node():
        return {name: str(rng.randrange(9)) for name in rng.sample(["cpu", "gpu", "pods"], rng.choice([2, 3, 3]))}

    def some_cluster(name):
        groups = [(rng.randrange(4), node()) for _ in range(rng.choice([0, 1, 2, 5, 32]))]
        taints = [{"key": "closed", "effect": "NoSchedule"}] * (rng.random() < 0.1)
        labels = {"tier": rng.choice("ab"), "zone": rng.choice("uvwxyz")}
        free = {"cpu": str(rng.randrange(200)), "gpu": str(rng.randrange(200))}
        return cluster(name, labels, free=free, nodes=groups if rng.random() < 0.95 else None, taints=taints)

    names = [f"c{number}" for number in range(400)]
    fleet, with_reservations = (fleet_of(map(some_cluster, names)) for _ in range(2))
    for name in rng.sample(names, 200):
        with_reservations.set_reserved(name, {"cpu": 1000 * rng.randrange(9), "pods": 1000 * rng.randrange(4)})
    options = [
        {"division": "Duplicate", "replicas": 3},
        {"maxClusters": None},
        {"prefer": [{"labelSelector": "tier=a", "weight": 1}]},
        {"spread": [{"by": "zone", "minGroups": 2}]},
        {"current": as_current(dict.fromkeys(names[:6], 2))},
        {"explain": True},
    ]
    satisfied = 0
    for _ in range(150):
        query = {"replicas": rng.randint(1, 300), "maxClusters": rng.randint(2, 30)}
        query["requests"] = {name: rng.randint(1, 4) for name in rng.sample(["cpu", "gpu"], rng.randint(1, 2))}
        for option in options:
            query |= option if rng.random() < 0.25 else {}
        asked = rng.choice([fleet, with_reservations])
        bounded = ask(asked, **query)
        with monkeypatch.context() as patch:
            patch.setattr(fit, "_FEW", len(names))
            assert ask(asked, **query) == bounded
        satisfied += bounded.satisfied
    assert satisfied > 100


def test_bounds_do_not_limit_a_cluster_that_states_no_limit(monkeypatch):
    """Nothing is requested and no cluster counts pods, so the one that gives no node sizes has the most room."""
    sized = [cluster(f"c{number}", free={"cpu": "1"}, nodes=[(3, {"cpu": "1"})]) for number in range(5)]
    fleet = fleet_of([*sized, cluster("unsized", free={"cpu": "1"})])
    query = {"replicas": 1, "maxClusters": 1, "requests": {"cpu": 0}}
    exact = ask(fleet, **query)
    monkeypatch.setattr(fit, "_FEW", 0)
    assert ask(fleet, **query) == exact
