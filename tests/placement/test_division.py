import random
from fractions import Fraction

import numpy as np
import pytest

from registry.placement.division import webster
from registry.schema.quantities import MAX_MILLI
from tests.placement.fleets import as_current, ask, cluster, shares


def test_no_replica_is_due_before_one_that_was_given_at_any_magnitude():
    rng = random.Random(3)
    for _ in range(600):
        count, scale = rng.choice([1, 2, 5, 20, 70]), rng.choice([3, 100, 2**31 - 1])
        base, spread = rng.choice([(1, 3), (1, 2**31 - 2), (2**31 - 4, 3), (2**63, 2), (1, 2**63)])
        weights = [base + rng.randint(0, spread) for _ in range(count)]
        upper = [rng.choice([scale, rng.randint(1, scale)]) for _ in range(count)]
        lower = [rng.choice([0, 0, 0, rng.randint(0, most // count)]) for most in upper]
        ceiling = min(sum(upper), 2**31 - 1)
        replicas = rng.choice([max(sum(lower), 1), ceiling, *[rng.randint(max(sum(lower), 1), ceiling)] * 4])
        given = webster(replicas, np.array(weights, np.uint64), np.array(lower), np.array(upper)).tolist()
        assert sum(given) == replicas
        assert all(low <= share <= high for low, share, high in zip(lower, given, upper, strict=True))
        last = [(Fraction(2 * n - 1, weights[i]), i) for i, n in enumerate(given) if n > lower[i]]
        following = [(Fraction(2 * n + 1, weights[i]), i) for i, n in enumerate(given) if n < upper[i]]
        assert not last or not following or max(last) < min(following)


@pytest.mark.parametrize("with_current", [False, True])
def test_no_share_falls_on_the_way_up_or_rises_on_the_way_down(with_current):
    weights = [{"clusters": [name], "weight": weight} for name, weight in {"a": 170, "b": 110, "c": 60}.items()]
    before = {}
    for total in [*range(1, 201), *range(199, 0, -1)]:
        current = as_current(before) if with_current else []
        after = shares(ask(map(cluster, "abc"), replicas=total, division="Weighted", weights=weights, current=current))
        assert sum(after.values()) == total
        assert sum(abs(after.get(name, 0) - before.get(name, 0)) for name in "abc") == 1
        before = after


SIZES = [cluster("a", free={"cpu": "60"}), cluster("b", free={"cpu": "30"}), cluster("c", free={"cpu": "10"})]
HEAVY_C = [{"clusters": ["c"], "weight": 2**31 - 1}, {"labelSelector": "", "weight": 1}]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"replicas": 10}, {"a": 6, "b": 3, "c": 1}),
        ({"replicas": 9, "requests": {}}, {"a": 3, "b": 3, "c": 3}),
        ({"replicas": 3}, {"a": 2, "b": 1}),
        ({"replicas": 3, "minClusters": 3}, {"a": 1, "b": 1, "c": 1}),
        ({"replicas": 70, "division": "Packed"}, {"a": 60, "b": 10}),
        ({"replicas": 20, "division": "Packed", "minClusters": 2}, {"a": 19, "b": 1}),
        ({"replicas": 30, "division": "Duplicate"}, {"a": 30, "b": 30}),
        ({"replicas": 30, "weights": HEAVY_C}, {"a": 10, "b": 10, "c": 10}),
        ({"replicas": 5, "weights": HEAVY_C}, {"c": 5}),
        ({"replicas": 5, "weights": HEAVY_C, "minClusters": 2}, {"a": 1, "c": 4}),
        ({"replicas": 0, "minClusters": 9}, {}),
        ({"replicas": 25, "maxClusters": 1, "current": as_current({"c": 15})}, {"c": 25}),
        ({"replicas": 26, "maxClusters": 1, "current": as_current({"c": 15})}, {"a": 26}),
    ],
)
def test_divisions(query, expected):
    answer = ask(SIZES, **{"requests": {"cpu": "1"}} | query)
    assert (answer.satisfied, shares(answer)) == (True, expected)


def test_room_beyond_63_bits_still_orders_and_weighs():
    clusters = [cluster(name, free={"cpu": f"{MAX_MILLI - less}m"}) for name, less in [("a", 1), ("b", 0)]]
    answer = ask(clusters, replicas=2**31 - 1, requests={"cpu": "1m"}, current=as_current({"a": 5, "b": 5}))
    assert shares(answer) == {"a": 2**30 - 1, "b": 2**30}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"replicas": 6, "labelSelector": "tier=spare"}, [3, 3]),
        ({"replicas": 14, "labelSelector": "tier=own", "fallbacks": ["tier=spare"]}, [10, 4]),
        ({"replicas": 11, "labelSelector": "tier=own", "fallbacks": ["tier=spare"]}, [8, 3]),
        ({"replicas": 11, "division": "Packed"}, [8, 3]),
        ({"replicas": 7, "current": [{"cluster": "own", "replicas": 5}]}, [7]),
    ],
)
def test_a_least_share_uses_as_many_clusters_as_the_replicas_to_spare_allow(query, expected):
    fleet = [cluster(f"spare-{n}", {"tier": "spare"}, free={"cpu": "9"}) for n in range(5)]
    fleet.append(cluster("own", {"tier": "own"}, free={"cpu": "10"}))
    assert list(shares(ask(fleet, requests={"cpu": "1"}, minReplicasPerCluster=3, **query)).values()) == expected
