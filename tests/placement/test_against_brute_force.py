"""Seeded random problems. PLACEMENT_ROUNDS=50 runs fifty times as many."""

import os
import random
from functools import partial

import pytest

from registry.placement.numbers import fixed_point
from registry.placement.references import References
from registry.placement.solver import choice, incumbent
from tests.placement import fleets
from tests.placement.brute_force import (
    OTHER_PLACEMENTS,
    SCORES,
    BruteForce,
    add_nodes,
    add_policy,
    random_current,
    random_problem,
    random_rule,
    webster,
)
from tests.placement.fleets import as_current, fleet_of, shares

ROUNDS = int(os.environ.get("PLACEMENT_ROUNDS", "1"))
EXACT_SCORES = {key: {name: fixed_point(text) for name, text in values.items()} for key, values in SCORES.items()}
ask = partial(fleets.ask, references=References(OTHER_PLACEMENTS, EXACT_SCORES))


@pytest.fixture(
    params=["no rule", "one rule", "one rule, as in a large fleet", "three rules", "two rules, as in a large fleet"]
)
def problems(request, monkeypatch):
    if "large" in request.param:
        monkeypatch.setattr(incumbent, "ALWAYS_EXACT", 0)
        monkeypatch.setattr(choice, "_CROWD", 0)
    rules = ["no", "one", "two", "three"].index(request.param.split()[0])

    def generate(count, may_grow=True):
        for seed in range(count * ROUNDS * (2 if rules == 1 else 1)):
            rng = random.Random(f"{request.node.name} {seed}")
            clusters, query = random_problem(rng, rules, largest=rng.choice([6, 8, 10]))
            if seed % 2:
                add_policy(rng, query)
            if seed % 3 == 2:
                add_nodes(rng, clusters, query, may_grow)
            yield rng, clusters, query

    return generate


def check_hard_rules(solver, answer):
    placed, query = shares(answer), solver.query
    assert set(placed) <= set(solver.room)
    assert solver.allowed(set(placed), minimums=answer.satisfied)
    if solver.replicas:
        assert all(solver.least <= share <= solver.room[name] for name, share in placed.items())
        assert sum(placed.values()) + answer.unplaced_replicas == solver.replicas
    else:
        assert all(share == query.get("replicas") for share in placed.values())
    if answer.satisfied:
        assert (answer.unplaced_replicas, answer.reason) == (0, None)
    else:
        assert answer.reason not in (None, "SearchLimitReached")
        assert answer.message
        assert query.get("allowPartial") or not placed


def test_an_answer_is_valid_and_is_found_whenever_one_exists(problems):
    outcomes = set()
    for rng, clusters, query in problems(100):
        query["allowPartial"] = rng.random() < 0.5
        if query["allowPartial"] and rng.random() < 0.2:  # Perhaps fewer than the minimums need.
            query["replicas"] = rng.randint(1, 3) * query.get("minReplicasPerCluster", 1)
        if rng.random() < 0.3:
            query["current"] = random_current(rng, clusters)
        if rng.random() < 0.3:
            query["spread"].append(random_rule(rng, "grade") | {"whenUnsatisfiable": "ScheduleAnyway"})
        solver, answer = BruteForce(clusters, query), ask(clusters, **query, explain=True)
        check_hard_rules(solver, answer)
        assert answer.satisfied == bool(solver.answers()), query
        if query["allowPartial"] and solver.replicas:
            assert sum(shares(answer).values()) == solver.most_placeable(), query
        assert [verdict.cluster for verdict in answer.explanation] == sorted(one.name for one in clusters)
        assert {verdict.cluster for verdict in answer.explanation if verdict.selected} == set(shares(answer))
        assert sum(answer.rejected.values()) == len(clusters) - len(solver.room)
        assert ask(clusters, **query) == answer.replace(explanation=None)
        outcomes.add(answer.satisfied)
    assert outcomes == {True, False}


def test_the_choice_has_the_right_size_and_the_best_rank_and_shares_follow_webster(problems):
    compared = 0
    for _, clusters, query in problems(100, may_grow=False):
        query = {field: value for field, value in query.items() if field not in ("fallbacks", "labelSelector")}
        solver = BruteForce(clusters, query)
        if not any(solver.answers()):
            continue
        # Only the order among equals is taken from the engine.
        everyone = ask(clusters, key=query["key"], tolerations=[{"operator": "Exists"}])
        ranked = sorted((name for name in shares(everyone) if name in solver.room), key=solver.merit.get)
        best = min(filter(None, solver.holding_sets()), key=lambda names: aims(solver, ranked, names))
        expected = {name: query.get("replicas") for name in ranked if name in best}
        placed = shares(ask(clusters, **query))
        if solver.replicas and query["division"] == "Packed":
            assert list(placed) == list(expected) or len(best) * solver.least > solver.replicas, query
            continue
        if solver.replicas:
            weights = solver.weights or (solver.room if "requests" in query else dict.fromkeys(best, 1))
            expected = webster(solver.replicas, {name: weights[name] for name in expected}, solver.room)
            expected = {name: share for name, share in expected.items() if share}
            too_small = min(expected.values()) < solver.least
            if (
                too_small
                or not solver.allowed(set(expected))
                or aims(solver, ranked, expected)[0] != aims(solver, ranked, best)[0]
            ):
                least = dict.fromkeys(placed, solver.least)
                expected = webster(solver.replicas, {name: weights[name] for name in placed}, solver.room, least)
        assert list(placed.items()) == list(expected.items()), query
        compared += 1
    assert compared > 5


def aims(solver, ranked, names):
    balanced = [rule for rule in solver.rules if "maxSkew" in rule and "maxGroups" in rule]
    size = len(names) if solver.query["division"] == "Packed" else -len(names)
    return [-len(solver.groups(rule, names)) for rule in balanced], size, sorted(map(ranked.index, names))


def test_growing_lowers_no_share_and_shrinking_raises_none_wherever_that_is_valid(problems):
    kept = 0
    for rng, clusters, query in problems(100):
        query["current"] = random_current(rng, clusters)
        solver, answer = BruteForce(clusters, query), ask(clusters, **query)
        check_hard_rules(solver, answer)
        placed, answers = shares(answer), solver.answers()
        if any(map(solver.can_grow, answers)):
            assert set(placed) >= set(solver.held), query
            assert not solver.replicas or all(placed[name] >= share for name, share in solver.held.items()), query
            kept += 1
        elif solver.replicas and any(map(solver.can_shrink, answers)):
            assert all(share <= solver.held.get(name, 0) for name, share in placed.items()), query
            kept += 1
    assert kept > 5


def test_feeding_an_answer_back_changes_nothing(problems):
    for rng, clusters, query in problems(70):
        if rng.random() < 0.3:
            query["spread"].append(random_rule(rng, "grade") | {"whenUnsatisfiable": "ScheduleAnyway"})
        if rng.random() < 0.3:
            query["current"] = random_current(rng, clusters)
        placed = shares(ask(clusters, **query))
        if placed:
            assert shares(ask(clusters, **query | {"current": as_current(placed)})) == placed, query


def test_a_fallback_is_used_only_when_the_earlier_tiers_have_no_answer(problems):
    for _, clusters, query in problems(60):
        query |= {"labelSelector": "tier=0", "fallbacks": ["tier=1", "tier=2"]}
        solver, placed = BruteForce(clusters, query), shares(ask(clusters, **query))
        depths = [max(map(solver.tier.get, names)) for names in solver.answers() if names]
        assert max(map(solver.tier.get, placed), default=None) == min(depths, default=None), query


def test_a_best_effort_rule_is_met_whenever_it_can_be_and_says_so_otherwise(problems):
    for rng, clusters, query in problems(60, may_grow=False):
        query = {field: value for field, value in query.items() if field not in ("fallbacks", "labelSelector")}
        rule = random_rule(rng, "grade") | {"whenUnsatisfiable": "ScheduleAnyway"}
        query["spread"].append(rule)
        solver, answer = BruteForce(clusters, query), ask(clusters, **query)
        if answer.decisions:
            possible = any(solver.spread_holds(rule, names) for names in solver.answers() if names)
            assert solver.spread_holds(rule, shares(answer)) == possible, query
            assert (answer.message is None) == possible


def test_no_node_is_added_while_the_room_that_exists_would_do(problems):
    grew = 0
    for rng, clusters, query in problems(60):
        query = {field: value for field, value in query.items() if field not in ("fallbacks", "labelSelector")}
        add_nodes(rng, clusters, query, may_grow=True)
        if {"replicas", "requests"} <= query.keys() and rng.random() < 0.5:  # By chance alone, few would need to grow.
            query["replicas"] = max(query["replicas"], sum(BruteForce(clusters, query).existing.values()) + 2)
        solver, placed = BruteForce(clusters, query), shares(ask(clusters, **query))
        if not (solver.replicas and placed):
            continue
        existing = solver.existing
        beyond = [name for name, share in placed.items() if share > existing[name]]
        would_do = any(
            all(map(existing.get, names)) and sum(map(existing.get, names)) >= solver.replicas
            for names in solver.answers()
        )
        assert bool(beyond) != would_do, query
        # A cluster may be needed for a minimum, and then gets its least share even while others have room.
        if any(placed[name] > solver.least for name in beyond):
            assert all(share >= existing[name] for name, share in placed.items()), query
            grew += 1
    assert grew


def test_the_history_of_the_fleet_does_not_matter(problems):
    for rng, clusters, query in problems(25):
        others, _ = random_problem(rng, 0, largest=20)
        add_nodes(rng, others, {}, may_grow=True)
        fleet = fleet_of(others)
        for other in rng.sample(others, len(others)):
            fleet.remove(other.name)
        for one in rng.sample(clusters, len(clusters)):
            fleet.put(one)
        assert ask(fleet, **query, explain=True).encode() == ask(clusters, **query, explain=True).encode()
