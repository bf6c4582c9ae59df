"""Node rules, elastic pools, quotas and overhead in the engine."""

import random

import pytest
from pydantic import ValidationError

from registry.placement.capacity import fit
from registry.placement.capacity.demand import demand_of_query
from registry.placement.capacity.matching import PodKind, gives_room
from registry.placement.eligibility import Closed
from registry.placement.engine import place
from registry.schema.placement import PlacementQuery
from tests.placement.fleets import NOW, as_current, ask, cluster, elastic, fleet_of, pool, pooled, shares
from tests.placement.node_problems import GPU, HOSTNAME, LABELS, random_node_kind, random_rules

MANY = 10**6
ONE_CPU = {"requests": {"cpu": "1"}}
ARM = {"nodeSelector": {"arch": "arm64"}}
GENERAL = pool((2, {"cpu": "4"}), labels={"arch": "amd64"})
DEDICATED = pool((1, {"cpu": "8"}), labels={"arch": "arm64"}, taints=[{"key": "team", "effect": "NoSchedule"}])


def room(clusters, **query):
    return MANY - ask(clusters, **ONE_CPU | query, replicas=MANY, allowPartial=True).unplaced_replicas


def affinity(key, operator, *values, field="matchExpressions"):
    return {"nodeAffinity": {"nodeSelectorTerms": [{field: [{"key": key, "operator": operator, "values": [*values]}]}]}}


@pytest.mark.parametrize(
    ("fields", "rules", "gives"),
    [
        ({"varyingLabels": {"zone": ["a", "b"]}}, affinity("zone", "In", "a", "b"), True),
        ({"varyingLabels": {"zone": ["a", "b"]}}, affinity("zone", "In", "a"), False),
        ({"varyingLabels": {"zone": ["a", None]}}, affinity("zone", "NotIn", "b"), True),
        ({"varyingLabels": {"zone": [None, "a"]}}, affinity("zone", "DoesNotExist"), False),
        ({"varyingLabels": {"zone": []}}, affinity("zone", "NotIn", "b"), False),
        ({"moreLabels": True}, affinity("zone", "DoesNotExist"), False),
        ({"moreLabels": True, "labels": {"zone": "a"}}, affinity("zone", "Exists"), True),
        ({}, affinity("zone", "DoesNotExist"), True),
        ({}, affinity("metadata.name", "NotIn", "n1", field="matchFields"), False),
        ({"labels": {"metadata.name": "n1"}}, affinity("metadata.name", "In", "n1", field="matchFields"), True),
    ],
)
def test_a_pool_gives_room_only_if_all_its_nodes_are_known_to_match(fields, rules, gives):
    assert room([pooled("a", pool((2, {"cpu": "1"}), **fields))], **rules) == 2 * gives


def test_an_autoscaler_can_choose_labels_but_not_names():
    grows = [pooled("a", elastic=[elastic(2, {"cpu": "1"}, labelChoices={"arch": ["amd64", "arm64"]})])]
    assert room(grows, **ARM) == room(grows, **affinity(HOSTNAME, "NotIn", "n1")) == 2
    assert room(grows, **ARM, **affinity("arch", "In", "amd64")) == room(grows, **affinity(HOSTNAME, "In", "n1")) == 0


def test_node_rules_are_not_checked_on_a_cluster_that_reports_no_pools():
    old = [cluster("old", free={"cpu": "3"})]
    assert room(old, **ARM) == 3
    assert room(old, nodeAffinity={"nodeSelectorTerms": [{}]}) == 0


def test_what_a_pool_has_available_bounds_its_nodes():
    assert room([pooled("a", pool((3, {"cpu": "4"}), available={"cpu": "5"}, labels={"arch": "arm64"}))], **ARM) == 5


@pytest.mark.parametrize(
    ("query", "reason", "message"),
    [
        ({"nodeSelector": {"arch": "s390x"}}, "NoMatchingNodes", "no node matches 'arch=s390x'"),
        (ARM, "NoMatchingNodes", "the taint team:NoSchedule, which is not in nodeTolerations"),
        (affinity(HOSTNAME, "In", "n1"), "NoMatchingNodes", "does not tell them from the rest of their pool"),
        ({"namespace": "shop", **ONE_CPU}, "ResourceQuotaExceeded", "namespace shop leave 500m of cpu, and a replica"),
        ({"overhead": {"cpu": "8"}, **ONE_CPU}, "InsufficientRoom", "8 of cpu free, and a replica needs 1 beside an"),
        ({"overhead": {"memory": "1Gi"}}, "InsufficientRoom", "it reports no memory, and the overhead needs 1Gi"),
        ({"requests": {"cpu": "6"}}, "InsufficientRoom", "each too small; nodes that would suit have the taint team"),
    ],
)
def test_a_rejection_names_its_cause(query, reason, message):
    general = pool((2, {"cpu": "4"}), labels={"arch": "amd64"}, varyingLabels={HOSTNAME: ["n1", "n2"]})
    answer = ask([pooled("a", general, DEDICATED, quota_room={"shop": {"cpu": 500}})], **query, explain=True)
    [verdict] = answer.explanation
    assert answer.rejected == {reason: 1}
    assert message in verdict.message
    assert message in answer.message


def test_a_request_that_no_pool_can_hold_names_the_largest_node():
    clusters = [pooled("a", GENERAL, elastic=[elastic(1, {"cpu": "64"})])]
    assert "the largest node has 64 free" in ask(clusters, requests={"cpu": "5000"}).message


def test_overhead_is_taken_once_and_not_again_from_a_current_cluster():
    clusters, query = [cluster(name, free={"cpu": "10"}) for name in "ab"], {"overhead": {"cpu": "3"}}
    assert room(clusters, **query) == 14
    assert room(clusters, **query, current=as_current({"a": 2})) == 2 + 10 + 7


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"replicas": 8}, {"fixed": 6, "both": 2}),
        ({"replicas": 8, "prefer": [{"weight": 100, "labelSelector": "empty"}]}, {"fixed": 6, "both": 2}),
        ({"replicas": 14}, {"fixed": 6, "both": 3, "empty": 5}),
        ({"replicas": 14, "division": "Packed"}, {"fixed": 6, "both": 8}),
        ({"replicas": 14, "maxClusters": 1}, {"empty": 14}),
        ({"replicas": 4, "minClusters": 3}, {"fixed": 2, "both": 1, "empty": 1}),
        ({"replicas": 4, "labelSelector": "empty", "fallbacks": [""]}, {"empty": 4}),
        ({"replicas": 3, "division": "Duplicate"}, {"fixed": 3, "both": 3, "empty": 3}),
    ],
)
def test_room_that_exists_is_used_before_room_that_must_be_made(query, expected):
    clusters = [
        cluster("fixed", free={"cpu": "6"}),
        cluster("both", free={"cpu": "2"}, elastic=[elastic(2, {"cpu": "4"})]),
        pooled("empty", labels={"empty": ""}, elastic=[elastic(5, {"cpu": "4"})]),
    ]
    assert shares(ask(clusters, **ONE_CPU, **query)) == expected


def test_a_cluster_that_takes_no_more_does_not_grow_either():
    fleet = fleet_of([cluster("a", elastic=[elastic(9, {"cpu": "4"})])])
    query = PlacementQuery.model_validate(
        {"replicas": 5, "allowPartial": True, "current": as_current({"a": 2})} | ONE_CPU
    )
    for closed, expected in (([], 5), ([Closed("Paused", clusters=["a"])], 2)):
        assert shares(place(fleet, query, now=NOW, revision=1, closed=closed)) == {"a": expected}


@pytest.mark.parametrize(
    "rules",
    [
        affinity("zone", "In"),
        affinity("zone", "Gt", "a"),
        affinity("spec.unschedulable", "In", "x", field="matchFields"),
        {"nodeAffinity": {"nodeSelectorTerms": []}},
        {"nodeAffinity": {"nodeSelectorTerms": [{}] * 17}},
        {"nodeSelector": {"a b": "c"}},
    ],
)
def test_node_rules_that_are_not_valid_are_refused(rules):
    with pytest.raises(ValidationError):
        PlacementQuery.model_validate(rules)


def random_pooled(rng, name):
    def described(several):
        kind = random_node_kind(rng)
        key = rng.choice(list(LABELS))
        varying = {key: rng.sample(LABELS[key], rng.randint(0, len(LABELS[key])))} if rng.random() < 0.4 else {}
        labels = {each: value for each, value in kind["labels"].items() if each not in varying}
        return kind["size"], {"labels": labels, several: varying, "taints": kind["spec"]["taints"]}

    pools = []
    for size, fields in (described("varyingLabels") for _ in range(rng.randrange(5))):
        groups = [(rng.randint(1, 3), size | {"cpu": rng.randrange(9)}) for _ in range(rng.randint(1, 3))]
        pools.append(pool(*groups, **fields, moreLabels=rng.random() < 0.1))
    one = pooled(name, *pools) if rng.random() < 0.9 else cluster(name, free={"cpu": str(rng.randrange(9))})
    if rng.random() < 0.3:
        size, fields = described("labelChoices")
        one.elastic = [elastic(rng.randrange(3), size, **fields)]
    if rng.random() < 0.3:
        one.quota_room = {"shop": {"cpu": 1000 * rng.randrange(9)}}
    return one


def test_bounds_and_earlier_reports_change_no_answer(monkeypatch):
    rng, names = random.Random(1), [f"c{number}" for number in range(150)]
    clusters = [random_pooled(rng, name) for name in names]
    fresh, changed = fleet_of(clusters), fleet_of(random_pooled(rng, name) for name in names)
    for name in rng.sample(names, 50):
        count, rules = rng.randint(1, 5), PlacementQuery.model_validate(random_rules(rng))
        kind = PodKind((("cpu", 1500), ("pods", 1000)), demand_of_query(rules).nodes, "shop")
        total = {"cpu": 1500 * count, "pods": 1000 * count}
        for fleet in (fresh, changed):
            fleet.set_reserved(name, total, dict(kind.size), {kind: total})
    for one in rng.sample(clusters, len(clusters)):
        changed.put(one)
    for _ in range(60):
        query = random_rules(rng) | {"replicas": rng.randint(1, 60), "maxClusters": rng.randint(1, 9)}
        query |= {"requests": rng.choice([{"cpu": "1"}, {"cpu": "2", GPU: "1"}]), "namespace": "shop"}
        query["current"] = as_current(dict.fromkeys(rng.sample(names, rng.choice([0, 2])), 2))
        bounded = ask(changed, **query)
        with monkeypatch.context() as patch:
            patch.setattr(fit, "_FEW", len(names))
            assert ask(fresh, **query) == bounded, query


def test_the_columns_and_the_code_for_one_pool_agree():
    rng = random.Random(2)
    clusters = [one for number in range(60) if (one := random_pooled(rng, f"c{number}")).node_pools is not None]
    fleet = fleet_of(clusters)
    for _ in range(60):
        query = random_rules(rng)
        if (rules := demand_of_query(PlacementQuery.model_validate(query)).nodes) is not None:
            expected = {
                one.name for one in clusters if any(gives_room(p, rules) for p in (*one.node_pools, *one.elastic))
            }
            assert set(shares(ask(fleet, **query))) == expected, query
