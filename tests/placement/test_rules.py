"""Filters, taints, rank, fallbacks and what an answer says."""

import json
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction

import pytest

from registry.placement.filters import admits
from registry.placement.taints import toleration_ends
from registry.schema.clusters import Endpoint
from registry.schema.placement import PlacementAnswer, PlacementRules
from registry.schema.taints import NOT_READY_TAINT, Toleration
from tests.cases import load_cases
from tests.placement.fleets import NOW, as_current, ask, cluster, fleet_of, reasons, shares

CPU = {"cpu": "1"}


def taint(effect, key="busy"):
    return {"key": key, "effect": effect, "timeAdded": NOW}


def test_each_cluster_is_given_its_own_reason():
    prod = {"env": "prod"}
    clusters = [
        cluster("wins", prod, free={"cpu": "9"}),
        cluster("label", {"env": "dev"}),
        cluster("taint", prod, taints=[taint("NoSchedule")]),
        cluster("health", prod, taints=[taint("NoSchedule", NOT_READY_TAINT)]),
        cluster("capacity", prod, free={"cpu": "500m"}),
        cluster("nodes", prod, free={"cpu": "5"}, nodes=[(10, {"cpu": "500m"})]),
        cluster("rank", prod, free={"cpu": "2"}),
        cluster("waits", prod, membership="Pending"),
        cluster("gone", prod, membership="Revoked"),
    ]
    answer = ask(clusters, labelSelector="env=prod", requests=CPU, maxClusters=1, explain=True)
    assert {verdict.cluster: f"{verdict.reason}: {verdict.message}" for verdict in answer.explanation} == {
        "wins": "Selected: ranked 1 of 2 eligible: chosen",
        "label": "LabelMismatch: label env is 'dev', which does not match 'env=prod'",
        "taint": "UntoleratedTaint: taint busy:NoSchedule is not tolerated",
        "health": "UntoleratedTaint: taint cluster-registry/not-ready:NoSchedule is not tolerated",
        "capacity": "InsufficientRoom: it has 500m of cpu free, and a replica needs 1",
        "nodes": "InsufficientRoom: its free resources are split across nodes that are each too small",
        "rank": "Outranked: ranked 2 of 2 eligible: maxClusters is 1, and those chosen rank higher",
        "waits": "Pending: it is waiting for approval",
        "gone": "Revoked: its membership was revoked",
    }
    assert answer.rejected == Counter(reasons(answer).values()) - Counter(["Selected", "Outranked"])


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({"clusterSets": ["default"]}, "ClusterSetMismatch"),
        ({"clusters": ["a", "unknown"]}, "NotNamed"),
        ({"excludeClusters": ["b"]}, "Excluded"),
        ({"labelSelector": "size>9", "fallbacks": ["size<3"]}, "LabelMismatch"),
        ({"claimSelector": "cloud=aws"}, "ClaimMismatch"),
        (
            {"anyOf": [{"labelSelector": "size=5", "claimSelector": "cloud"}, {"labelSelector": "size=2"}]},
            "AnyOfMismatch",
        ),
        ({"kubernetesVersion": ">=1.31,<1.35"}, "VersionMismatch"),
        ({"requiredApis": ["v1", "batch/v1"]}, "MissingApi"),
    ],
)
def test_filters(query, reason):
    a = cluster(
        "a", {"size": "2"}, claims={"cloud": "aws"}, kubernetes_version="v1.31.0-eks-1", apis=["v1", "batch/v1"]
    )
    b = cluster("b", {"size": "5"}, cluster_set="edge", kubernetes_version="v1.35.0-gke.1", apis=["v1"])
    assert reasons(ask([a, b], **query, explain=True)) == {"a": "Selected", "b": reason}
    rules = PlacementRules.model_validate(query)
    assert (admits(a, rules), admits(b, rules), admits(a, rules, visible_sets=["edge"])) == (True, False, False)


@pytest.mark.parametrize("replicas", [3, 300])
def test_hidden_clusters_leave_no_trace(replicas):
    seen = [cluster(name, {"zone": name}, free={"cpu": size}) for name, size in [("a", "4"), ("b", "9")]]
    secret = cluster("x", {"zone": "x"}, free={"cpu": "999"}, cluster_set="secret")
    query = {
        "clusters": ["a", "b", "x", "y"],
        "current": as_current({"x": 2}),
        "prefer": [{"weight": 50, "resource": "cpu"}, {"weight": 5, "labelSelector": "zone=a"}],
        "spread": [{"by": "zone", "maxSkew": 0}],
    } | {"replicas": replicas, "requests": CPU, "explain": True, "allowPartial": True}
    hidden = [secret, replace(secret, name="y", membership="Pending")]
    assert ask(hidden + seen, visible_sets={"default"}, **query).encode() == ask(seen, **query).encode()


def test_every_toleration_case():
    for case in load_cases("tolerations"):
        try:
            Toleration.model_validate(case["toleration"])
        except ValueError:
            continue
        clusters = [cluster("tainted", free={"cpu": "2"}, taints=[case["taint"]]), cluster("clean", free=CPU)]
        answer = ask(clusters, tolerations=[case["toleration"]], requests=CPU, maxClusters=1)
        assert ("tainted" in shares(answer)) == case["tolerates"], case


@pytest.mark.parametrize(
    ("effect", "expected"),
    [("NoSchedule", {"a": 2, "b": 8}), ("NoExecute", {"b": 10}), ("PreferNoSchedule", {"a": 5, "b": 5})],
)
def test_taints_on_a_current_cluster(effect, expected):
    clusters = [cluster("a", taints=[taint(effect)]), cluster("b")]
    assert shares(ask(clusters, replicas=10, current=as_current({"a": 2}))) == expected
    assert ("a" in shares(ask(clusters, current=[{"cluster": "a"}]))) == ("a" in expected)


@pytest.mark.parametrize(("seconds", "lasts"), [(60, 60), (0, 0), (-(2**63), 0), (2**63 - 1, None), (None, None)])
def test_a_toleration_runs_out(seconds, lasts):
    facts = cluster("a", taints=[taint("PreferNoSchedule", "other"), taint("NoExecute")])
    toleration = Toleration(key="busy", effect="NoExecute", toleration_seconds=seconds)
    assert toleration_ends(facts, [toleration]) == (None if lasts is None else NOW + timedelta(seconds=lasts))
    assert toleration_ends(facts, []) is None
    for elapsed in (0, 59.999, 60, 10**9):
        now = NOW + timedelta(seconds=elapsed)
        answer = ask([facts, cluster("b")], now=now, tolerations=[toleration], explain=True)
        assert ("a" in shares(answer)) == (lasts is None or elapsed < lasts)


def test_rank_goes_by_tier_then_current_then_taints_then_score_then_room():
    def one(name, cpu, tier="0", liked="no", taints=()):
        return cluster(name, {"tier": tier, "liked": liked}, free={"cpu": str(cpu)}, taints=taints)

    shunned = [taint("PreferNoSchedule")]
    clusters = [one("a", 1, taints=shunned), one("b", 1, liked="yes"), one("c", 3), one("d", 2)]
    clusters += [one("e", 9, liked="yes", taints=shunned), one("f", 99, tier="1", liked="yes")]
    answer = ask(
        clusters,
        labelSelector="tier=0",
        fallbacks=["tier=1"],
        prefer=[{"weight": 1, "labelSelector": "liked=yes"}],
        current=[{"cluster": "a"}, {"cluster": "f"}],
        requests=CPU,
    )
    assert list(shares(answer)) == list("abcdef")


@pytest.mark.parametrize(("count", "base"), [(30, 0), (400, 0), (400, 2**62)])
def test_scores_are_exact(count, base):
    rng = random.Random(5)
    free = {f"c{n}": {"x": base + rng.randrange(8), "y": rng.randrange(8), "cpu": 1000 * (n + 1)} for n in range(count)}
    most = {name: max(amounts[name] for amounts in free.values()) for name in "xy"}
    weights = {"x": 30, "y": -10}

    def merit(name):
        return sum(Fraction(weight * free[name][key], most[key]) for key, weight in weights.items()), free[name]["cpu"]

    prefer = [{"weight": weight, "resource": name} for name, weight in weights.items()]
    answer = ask([cluster(name, available=amounts) for name, amounts in free.items()], prefer=prefer, requests=CPU)
    assert list(shares(answer)) == sorted(free, key=merit, reverse=True)


def test_equal_clusters_share_the_load_across_keys():
    fleet = fleet_of(map(cluster, "abcd"))
    winners = Counter(ask(fleet, maxClusters=1, key=f"app-{number}").decisions[0].cluster for number in range(400))
    assert all(70 < winners[name] < 130 for name in "abcd")
    crowd = fleet_of(cluster(f"c{number}") for number in range(500))
    assert (
        ask(crowd, key="k").decisions[:5]
        == ask(crowd, key="k", clusters=list(shares(ask(crowd, key="k")))[:5]).decisions
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"replicas": 10}, {"own-1": 6, "own-2": 4}),
        ({"replicas": 14}, {"own-1": 6, "own-2": 4, "rent-1": 3, "rent-2": 1}),
        ({"replicas": 14, "division": "Packed"}, {"own-1": 6, "own-2": 4, "rent-1": 4}),
        ({"replicas": 6, "minClusters": 3}, {"own-1": 3, "own-2": 2, "rent-1": 1}),
        ({"replicas": 6, "current": as_current({"own-2": 4, "rent-1": 5})}, {"own-2": 4, "rent-1": 2}),
        ({"replicas": 5, "current": as_current({"rent-1": 5})}, {"rent-1": 5}),
        ({}, {"own-1": None, "own-2": None}),
        ({"minClusters": 3}, {"own-1": None, "own-2": None, "rent-1": None}),
        ({"labelSelector": "kind=none", "fallbacks": ["kind=rent"]}, {"rent-1": None, "rent-2": None}),
    ],
)
def test_fallbacks_take_only_the_overflow(query, expected):
    sizes = {"own-1": "6", "own-2": "4", "rent-1": "90", "rent-2": "30"}
    clusters = [cluster(name, {"kind": name[:-2]}, free={"cpu": size}) for name, size in sizes.items()]
    rules = {"labelSelector": "kind=own", "fallbacks": ["kind=rent"], "requests": CPU}
    assert shares(ask(clusters, **rules | query)) == expected


@pytest.mark.parametrize(
    ("query", "reason", "remedy", "partial"),
    [
        ({"labelSelector": "none"}, "NoEligibleClusters", "rejected: 2 LabelMismatch", {}),
        ({"minClusters": 3}, "TooFewClusters", "with 2 eligible", {"a": 4, "b": 2}),
        ({"replicas": 20}, "InsufficientCapacity", "room for 9 of 20", {"a": 6, "b": 3}),
        ({"replicas": 7, "maxClusters": 1}, "InsufficientCapacity", "raise it to at least 2", {"a": 6}),
        ({"spread": [{"by": "zone", "minGroups": 3}]}, "SpreadUnsatisfiable", "are in 2", {"a": 4, "b": 2}),
        ({"replicas": 7, "spread": [{"by": "zone", "maxGroups": 1}]}, "SpreadUnsatisfiable", "maxGroups 1", {"a": 6}),
    ],
)
def test_an_unmet_query_says_what_to_change_and_can_be_met_in_part(query, reason, remedy, partial):
    clusters = [cluster(name, {"zone": name}, free={"cpu": size}) for name, size in [("a", "6"), ("b", "3")]]
    query = {"replicas": 6, "requests": CPU} | query
    for expected, answer in [({}, ask(clusters, **query)), (partial, ask(clusters, **query, allowPartial=True))]:
        assert (answer.satisfied, answer.reason, shares(answer)) == (False, reason, expected)
        assert answer.unplaced_replicas == query["replicas"] - sum(expected.values())
        assert remedy in answer.message


def test_a_decision_has_only_what_was_asked_for():
    clusters = [cluster("a", {"env": "prod"}, claims={"cloud": "aws"}, endpoint=Endpoint(server="https://a.test"))]
    assert json.loads(ask(clusters).encode()) == {
        "revision": 7,
        "satisfied": True,
        "unplacedReplicas": 0,
        "reason": None,
        "message": None,
        "decisions": [{"cluster": "a"}],
        "rejected": {},
    }
    full = ask(clusters, replicas=2, include=["labels", "claims", "endpoint"], explain=True)
    included = {"labels": {"env": "prod"}, "claims": {"cloud": "aws"}, "endpoint": {"server": "https://a.test"}}
    assert json.loads(full.encode())["decisions"] == [{"cluster": "a", "replicas": 2} | included]
    assert PlacementAnswer.model_validate_json(full.encode()) == full


@pytest.mark.parametrize("weights", [{}, {"weights": []}])
def test_weighted_with_no_weights_is_answered_and_gives_every_cluster_zero(weights):
    answer = ask([cluster("a"), cluster("b")], division="Weighted", replicas=3, **weights)
    assert (answer.satisfied, answer.reason, answer.rejected) == (False, "NoEligibleClusters", {"ZeroWeight": 2})


def test_ranking_only_the_best_few_gives_the_answer_that_ranking_all_does():
    rng = random.Random(7)
    taints = [[], [], [], [{"key": "a", "effect": "NoSchedule"}], [{"key": "a", "effect": "PreferNoSchedule"}]]
    fleet = fleet_of(
        cluster(f"c{n}", {"grade": str(n % 40)}, free={"cpu": str(rng.randrange(9))}, taints=rng.choice(taints))
        for n in range(300)
    )
    for _ in range(300):
        most = rng.randint(1, 8)
        query = {
            "minClusters": rng.randint(0, most),
            "maxClusters": most,
            "replicas": rng.choice([None, most, most + rng.randrange(40)]),
            "requests": rng.choice([{}, {"cpu": "1"}, {"cpu": "1"}]),
            "division": rng.choice(["Capacity", "Capacity", "Duplicate"]),
            "prefer": rng.choice(
                [[], [{"weight": 5, "labelSelector": "grade=3"}], [{"weight": -5, "resource": "cpu"}]]
            ),
            "current": as_current(
                {f"c{rng.randrange(310)}": rng.randrange(6) for _ in range(rng.randint(0, most + 1))}
            ),
        }
        assert ask(fleet, **query) == ask(fleet, **query, explain=True).replace(explanation=None), query
