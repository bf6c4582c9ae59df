"""Answers given by Karmada's and Open Cluster Management's schedulers."""

import json

from registry.placement.filters import admits
from registry.schema.placement import PlacementRules
from tests.cases import DIRECTORY, load_cases
from tests.placement.fleets import ask, cluster, declared, fleet_of, shares

CLUSTERS = [declared(item) for item in json.loads((DIRECTORY / "fleet-100.json").read_bytes())["items"]]


def test_every_filter_case():
    fleet = fleet_of(CLUSTERS)
    for case in load_cases("filters"):
        answer = ask(fleet, **case["query"])
        assert sorted(shares(answer)) == [f"cluster-{number:06d}" for number in case["expected"]], case
        assert sum(answer.rejected.values()) == 100 - len(case["expected"])


def test_one_cluster_is_admitted_exactly_when_the_fleet_query_would_take_it_but_for_taints():
    fleet = fleet_of(CLUSTERS)
    for case in load_cases("filters"):
        query = case["query"] | {"tolerations": [{"operator": "Exists"}]}
        rules = PlacementRules.model_validate(query)
        assert {facts.name for facts in CLUSTERS if admits(facts, rules)} == set(shares(ask(fleet, **query))), case


def test_every_division_case():
    for case in load_cases("division"):
        weights = [{"clusters": [name], "weight": weight} for name, weight in case["weights"].items()]
        answer = ask(map(cluster, case["weights"]), replicas=case["replicas"], division="Weighted", weights=weights)
        assert answer.satisfied
        assert shares(answer) == {name: share for name, share in case["expected"].items() if share}, case
