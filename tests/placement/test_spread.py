"""Spread on fleets too large to enumerate, and the cases that other schedulers get wrong."""

import random
from collections import Counter

import numpy as np
import pytest

from registry.placement.solver import knapsack, one_rule
from registry.placement.solver.choice import choose
from registry.placement.solver.knapsack import Knapsack
from registry.placement.solver.one_rule import OneRule
from registry.placement.solver.problem import NO_LIMIT, NOBODY, Budget, Goal, Spread
from tests.placement.fleets import as_current, ask, cluster, fleet_of, shares
from tests.placement.test_against_brute_force import ROUNDS


def most_room(queues, rule, goal):
    """Group by group, the most room for each (groups used, clusters, least in a group, most in a group)."""
    states = {(0, 0, NO_LIMIT, 0): 0}
    for queue in queues:
        following = {}
        for (used, size, least, most), room in states.items():
            for count in range(min(len(queue), goal.most - size) + 1):
                lowest = min(least, count) if count or not rule.among_used else least
                state = (used + bool(count), size + count, lowest, max(most, count))
                if state[0] <= rule.max_groups and state[3] - lowest <= rule.max_skew:
                    following[state] = max(following.get(state, 0), room + sum(queue[:count]))
        states = following
    return max((room for s, room in states.items() if s[0] >= rule.min_groups and s[1] >= goal.fewest), default=0)


@pytest.mark.parametrize("as_in_a_large_fleet", [False, True])
def test_one_rule_finds_the_last_replica_that_fits_and_not_one_more(monkeypatch, as_in_a_large_fleet):
    if as_in_a_large_fleet:
        monkeypatch.setattr(knapsack, "_FEW_GROUPS", 0)
        monkeypatch.setattr(knapsack, "_CORES", (1, 2))
        monkeypatch.setattr(one_rule, "_BOUNDS_TRIED_SINGLY", 1)
    settled, solve = [], Knapsack._solve_exactly
    monkeypatch.setattr(Knapsack, "_solve_exactly", lambda *args: settled.append(solve(*args)) or settled[-1])
    for seed in range(500 * ROUNDS):
        rng = random.Random(seed)
        # Groups of many small clusters or few large ones make the choice of groups hard.
        sizes = [rng.randint(1, 8) for _ in range(rng.randint(2, 9))]
        queues = [sorted((rng.randint(40, 60) // n + rng.randrange(4) for _ in range(n)), reverse=True) for n in sizes]
        pairs = [(group, room) for group, queue in enumerate(queues, 1) for room in queue]
        groups, room = np.array(rng.sample(pairs, len(pairs))).T
        limit = rng.choice([NO_LIMIT, 2, 3, 3, 4, 5])
        skew = rng.choice([NO_LIMIT, NO_LIMIT, 0, 1, 2, 4])
        rule = Spread(groups, len(sizes), rng.randint(0, 2), limit, skew, among_used=limit < NO_LIMIT, hard=True)
        most = rng.randint(2, min(len(pairs), 18))
        goal = Goal(rng.choice([1, most, rng.randint(1, most)]), most, 0)
        best, solver = most_room(queues, rule, goal), OneRule(room, rule, Budget(10**9))
        assert solver.find(NOBODY, goal._replace(replicas=best + 1)) is None, seed
        if best:
            chosen = solver.find(NOBODY, goal._replace(replicas=best)).chosen
            assert rule.holds(chosen) and goal.fewest <= len(chosen) <= most and room[chosen].sum() == best, seed
    assert not as_in_a_large_fleet or {groups is None for groups in settled} == {True, False}


@pytest.mark.parametrize(
    ("size", "group_count", "most_room_each", "max_groups", "skew", "most"),
    [(2000, 190, 3, 120, 50, 535), (10_000, 5, 999, 3, 500, 5000)],
    ids=["groups that tie", "a wide skew"],
)
def test_one_rule_decides_a_large_fleet_at_its_fullest(size, group_count, most_room_each, max_groups, skew, most):
    rng = random.Random(size)
    named = rng.choices(range(group_count), [1 / (n + 3) for n in range(group_count)], k=size)
    groups = np.unique(named, return_inverse=True)[1] + 1
    room = np.array([rng.randint(1, most_room_each) for _ in range(size)])
    rule = Spread(groups, int(groups.max()), 0, max_groups, skew, among_used=True, hard=True)
    fits, too_many = 0, int(room.sum()) + 1
    while fits + 1 < too_many:
        replicas = (fits + too_many) // 2
        found = OneRule(room, rule, Budget(6_000_000)).find(NOBODY, Goal(1, most, replicas))
        if found is None:
            too_many = replicas
        else:
            assert rule.holds(found.chosen) and len(found.chosen) <= most
            fits = int(room[found.chosen].sum())
            assert replicas <= fits < too_many


def test_one_rule_is_decided_even_when_earlier_searches_used_up_the_work():
    room, groups = np.arange(1, 301), np.arange(300) % 10 + 1
    rule = Spread(groups, 10, 0, 2, 0, among_used=True, hard=True)

    def search(replicas):
        budget = Budget(0, reserve=1_000_000)
        return choose(room, Goal(1, 4, replicas), [rule], budget, forced=0, insisted=0, packed=False)

    assert room[search(1178).chosen].tolist() == [289, 290, 299, 300]
    assert search(1179) is None


@pytest.fixture(scope="module")
def world():
    """24 regions of 3 zones each."""
    rng = random.Random(4)
    places = [(rng.randrange(24), rng.randrange(3)) for _ in range(1500)]
    return fleet_of(
        cluster(f"c{n}", {"region": f"r{r}", "zone": f"r{r}-{z}"}, free={"cpu": str(rng.randint(100, 999))})
        for n, (r, z) in enumerate(places)
    )


def by(key, fleet, answer):
    return Counter(fleet.get(name).labels[key] for name in shares(answer))


def test_twelve_of_twenty_four_regions(world):
    rule = {"by": "region", "minGroups": 12, "maxGroups": 12}
    query = {"minClusters": 24, "maxClusters": 24, "replicas": 100, "requests": {"cpu": "1"}}
    answer = ask(world, spread=[rule], **query)
    assert (len(answer.decisions), len(by("region", world, answer))) == (24, 12)
    assert answer.decisions == ask(world, spread=[rule], **query, explain=True).decisions
    assert list(by("region", world, ask(world, spread=[rule | {"maxSkew": 1}], **query)).values()) == [2] * 12


@pytest.mark.parametrize("limit", [30, None])
def test_regions_and_zones_are_balanced_at_once(world, limit):
    answer = ask(world, maxClusters=limit, spread=[{"by": key, "maxSkew": 1} for key in ("region", "zone")])
    regions, zones = by("region", world, answer), by("zone", world, answer)
    assert len(regions) == 24
    assert max(regions.values()) - min(regions.values()) <= 1
    assert max(zones.values()) - (min(zones.values()) if len(zones) == 72 else 0) <= 1
    scarcest = min(by("zone", world, ask(world)).values())
    assert len(answer.decisions) == limit if limit else len(answer.decisions) >= 72 * scarcest


def test_a_choice_that_the_search_could_not_perfect_does_not_creep_when_fed_back():
    for seed in range(8):
        rng = random.Random(seed)
        clusters = [cluster(f"c{n}", {key: str(rng.randrange(4)) for key in "xy"}) for n in range(200)]
        spread = [{"by": "x", "maxGroups": 3, "maxSkew": 1}, {"by": "y", "maxSkew": seed % 3}]
        first = shares(ask(clusters, spread=spread))
        assert len(first) > 50
        assert shares(ask(clusters, spread=spread, current=as_current(first))) == first


def test_a_search_that_gives_up_says_so(world):
    answer = ask(world, spread=[{"by": "region", "maxGroups": 4}, {"by": "zone", "minGroups": 13}])
    assert (answer.satisfied, answer.reason, answer.decisions) == (False, "SearchLimitReached", [])


@pytest.mark.parametrize("division", ["Capacity", "Weighted", "Packed", "Duplicate"])
def test_max_groups_holds_on_scale_up_and_no_maximum_is_no_limit(division):
    clusters = [cluster(name, {"site": name}, free={"cpu": "200"}) for name in "abcd"]
    query = {"division": division, "requests": {"cpu": "1"}}
    if division == "Weighted":
        query["weights"] = [{"labelSelector": "site", "weight": 1}]
    two = [{"by": "site", "minGroups": 2, "maxGroups": 2}]
    before = shares(ask(clusters, replicas=110, spread=two, **query))
    after = shares(ask(clusters, replicas=180, spread=two, current=as_current(before), **query))
    assert len(before) == 2
    assert set(after) == set(before)
    unlimited = ask(clusters, replicas=180, spread=[{"by": "site", "minGroups": 2}], **query)
    assert len(unlimited.decisions) == (2 if division == "Packed" else 4)


def test_a_best_effort_rule_keeps_the_many_clusters_without_its_key():
    clusters = [cluster(f"c{n}", {"gpu": str(n % 2)} if n < 7 else {}) for n in range(6000)]
    answer = ask(clusters, spread=[{"by": "gpu", "maxSkew": 0, "whenUnsatisfiable": "ScheduleAnyway"}])
    assert (len(answer.decisions), answer.message) == (5999, None)


def test_only_a_hard_rule_excludes_clusters_without_the_key():
    clusters = [cluster("a", claims={"dc": "1"}), cluster("b", claims={"dc": "2"}), cluster("c", {"dc": "3"})]
    hard = ask(clusters, spread=[{"byClaim": "dc", "minGroups": 2}])
    assert (set(shares(hard)), hard.rejected) == ({"a", "b"}, {"MissingSpreadKey": 1})
    soft = ask(clusters, spread=[{"byClaim": "dc", "minGroups": 3, "whenUnsatisfiable": "ScheduleAnyway"}])
    assert (soft.satisfied, set(shares(soft))) == (True, {"a", "b", "c"})
    assert soft.message == "best-effort spread by dc missed minGroups 3, using 2"
