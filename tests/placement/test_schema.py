import pytest
from pydantic import ValidationError

from registry.schema.base import describe_invalid
from registry.schema.placement import PlacementQuery
from registry.schema.selectors import LabelSelector
from registry.schema.versions import in_range, parse_range, parse_version

LONG_SELECTOR = ",".join(f"k{number}" for number in range(64))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"minClusters": 3, "maxClusters": 2}, "minClusters (3) is above maxClusters (2)"),
        ({"minClusters": 3, "replicas": 2}, "minClusters (3) is above replicas (2)"),
        ({"spread": [{"by": "a", "minGroups": 3, "maxGroups": 2}]}, "minGroups (3) is above maxGroups (2)"),
        ({"spread": [{"by": "a", "minGroups": 3}], "maxClusters": 2}, "minGroups (3) is above maxClusters (2)"),
        ({"spread": [{"by": "a", "byClaim": "b"}]}, "exactly one of by, byClaim"),
        ({"spread": [{"by": "a"}] * 9}, "at most 8"),
        ({"prefer": [{"weight": 1}]}, "exactly one of"),
        ({"prefer": [{"weight": 101, "resource": "cpu"}]}, "prefer[0].weight"),
        ({"division": "Packed", "weights": [{"clusters": ["a"], "weight": 1}]}, "need division Weighted"),
        ({"weights": [{"clusters": ["a"], "weight": 2**31}]}, "weights[0].weight"),
        ({"replicas": 2**31}, "replicas"),
        ({"replicas": True}, "replicas"),
        ({"current": [{"cluster": "a"}] * 2}, "cluster a is given twice"),
        ({"kubernetesVersion": "newest"}, "not a version bound"),
        ({"kubernetesVersion": ">1.31,<1.32"}, "no version can be in the range"),
        ({"anyOf": [{"labelSelector": LONG_SELECTOR}] * 9}, "at most 512 terms"),
        ({"maxCluster": 1}, "maxCluster: unknown field"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(query, cause):
    with pytest.raises(ValidationError) as refusal:
        PlacementQuery.model_validate(query)
    assert cause in describe_invalid(refusal.value)


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        (
            ">=1.31,<1.35",
            ["v1.31.0-eks-a1", "1.34.99+k3s1", "v1.31+"],
            ["v1.30.9", "v1.35.0-rc.1", "v1.4.0", "x", None],
        ),
        ("<=1.32", ["v1.32.9"], ["v1.33.0"]),
        ("> v1.32", ["v1.33.0", "v2.0.0"], ["v1.32.9"]),
        ("1.32, != 1.32.4", ["v1.32.5"], ["v1.32.4-gke.1", "v1.33.0"]),
    ],
)
def test_version_ranges(wanted, inside, outside):
    assert [text for text in inside + outside if in_range(parse_version(text), parse_range(wanted))] == inside


def test_the_limit_on_terms_covers_a_selector_field_that_is_added_later():
    class Later(PlacementQuery):
        more: list[LabelSelector] | None = None

    widest = ",".join(f"k{number}" for number in range(64))
    Later(more=[widest] * 8)
    with pytest.raises(ValidationError, match="at most 512 terms"):
        Later(more=[widest] * 8, label_selector="a")
