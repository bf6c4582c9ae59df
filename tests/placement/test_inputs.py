"""Every query field and cluster attribute is declared by the part of the engine that reads it."""

import dataclasses

import pytest

from registry.placement import inputs
from registry.placement.cluster_info import ClusterInfo
from registry.placement.filters import FILTERS
from registry.schema.placement import PlacementQuery
from tests.placement.fleets import cluster

RULES = {
    "clusterSets": ["default"],
    "clusters": ["a"],
    "excludeClusters": ["b"],
    "labelSelector": "env=prod",
    "claimSelector": "platform=aws",
    "anyOf": [{"labelSelector": "env", "claimSelector": "gpu"}],
    "kubernetesVersion": ">=1.30",
    "requiredApis": ["batch/v1"],
    "expression": "[cluster.name, cluster.kubernetesVersion] == [cluster.labels.env, cluster.claims.platform]",
}


class Spy:
    """Records which attributes of an object are read."""

    def __init__(self, target):
        self.target, self.read = target, set()

    def __getattr__(self, name):
        self.read.add(name)
        return getattr(self.target, name)


def test_every_query_field_is_declared():
    assert set(PlacementQuery.model_fields) == inputs.FIELDS_READ, "declare it in a Filter's `fields`, or in STEPS"


def test_every_cluster_attribute_is_declared():
    attributes = {field.name for field in dataclasses.fields(ClusterInfo)}
    assert attributes == inputs.ATTRIBUTES_READ, "declare it in a Filter's `attributes`, or in STEPS"


@pytest.mark.parametrize("cls", FILTERS)
def test_a_filter_reads_only_what_it_declares(cls):
    tried = 0
    for extra in ({}, {"fallbacks": ["env=test"]}):
        rules = Spy(PlacementQuery.model_validate(RULES | extra))
        for each in cls.from_rules(rules):
            info = Spy(cluster("a", {"env": "prod"}))
            each.matches(info)
            tried += 1
            assert info.read == set(cls.attributes) == {name.partition(":")[0] for name in each.dependencies()}
        assert rules.read <= set(cls.fields)
    assert tried, f"RULES needs a value for one of {cls.fields}"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"prefer": [{"weight": 1, "labelSelector": "a"}], "requests": {"cpu": "1"}}, set()),
        ({"labelSelector": "a,b=1", "claimSelector": "c"}, {"labels:a", "labels:b", "claims:c"}),
        ({"labelSelector": "a", "fallbacks": ["b"]}, {"labels:a", "labels:b"}),
        ({"anyOf": [{"labelSelector": "a"}, {"claimSelector": "b"}]}, {"labels:a", "claims:b"}),
        ({"weights": [{"labelSelector": "a", "weight": 1}]}, {"labels:a"}),
        ({"spread": [{"by": "a"}, {"byClaim": "b"}]}, {"labels:a", "claims:b"}),
        ({"kubernetesVersion": ">1.30", "requiredApis": ["v1"]}, {"kubernetes_version", "apis"}),
        (
            {"expression": "cluster.labels.a == cluster.labels['b'] || 'c' in cluster.claims"},
            {"labels:a", "labels:b", "claims:c"},
        ),
        ({"expression": "has(cluster.labels.a) && size(cluster.labels) > 1"}, {"labels"}),
        ({"affinity": [{"placement": "x/y", "by": "a"}], "antiAffinity": [{"placement": "x/z"}]}, {"labels:a"}),
        ({"include": ["labels", "endpoint"]}, {"labels", "endpoint"}),
    ],
)
def test_rules_depend_on_the_keys_that_they_read(rules, expected):
    assert inputs.dependencies_of(PlacementQuery.model_validate(rules)) == expected | inputs.COMMON_DEPENDENCIES


def test_job_pools_take_eligibility_and_weights_but_no_counts():
    taken = {PlacementQuery.model_fields[name].alias for name in inputs.JOB_POOL_FIELDS}
    assert taken >= {*RULES, "affinity", "antiAffinity", "tolerations", "weights", "fallbacks"}
    assert taken.isdisjoint({"requests", "replicas", "minClusters", "maxClusters", "spread", "prefer", "division"})
