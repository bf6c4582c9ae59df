"""What an unmet answer says to change, and the warnings."""

import pytest
from pydantic import ValidationError

from registry.schema.placement import PlacementQuery
from tests.placement.fleets import ask, cluster

REGION = "topology.kubernetes.io/region"
FLEET = [
    cluster(
        "alpha",
        {"env": "prod", REGION: "east"},
        free={"cpu": "128", "nvidia.com/gpu": "1"},
        nodes=[(2, {"cpu": "64"})],
        claims={"platform": "aws"},
        apis=["batch/v1"],
    ),
    cluster("beta", {"env": "dev", REGION: "west"}, free={"cpu": "8"}, taints=[{"key": "x", "effect": "NoSchedule"}]),
    cluster("gamma", {"env": "test"}, free={"cpu": "4"}),
    cluster("hidden", {"env": "secret", "owner": "bank"}, free={"cpu": "999", "fpga": "1"}, cluster_set="private"),
]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"requests": {"cpu": "5000"}}, "needs 5000 of cpu, and the largest node has 64 free"),
        ({"requests": {"cpu": "100"}}, "the largest node has 64 free"),
        ({"requests": {"cpu": "5"}, "labelSelector": "env=test"}, "the roomiest cluster has 4 free"),
        ({"requests": {"gpu": "1"}}, "reports gpu; did you mean 'nvidia.com/gpu'?"),
        ({"labelSelector": "env=prdo"}, "no cluster has the value 'prdo' for label env; did you mean 'prod'?"),
        ({"labelSelector": "env=PROD"}, "did you mean 'prod'?"),
        ({"labelSelector": "env=live"}, "the values are 'dev', 'prod', 'test' ("),
        ({"labelSelector": "evn=prod"}, "no cluster has the label evn; did you mean 'env'?"),
        ({"labelSelector": "platform=aws"}, "there is a claim of that name"),
        ({"claimSelector": "platfrom"}, "did you mean 'platform'?"),
        ({"spread": [{"by": "region"}]}, f"spread: no cluster has the label region; did you mean '{REGION}'?"),
        ({"clusters": ["alhpa"]}, "did you mean 'alpha'?"),
        ({"clusterSets": ["defualt"]}, "did you mean 'default'?"),
        ({"requiredApis": ["batch/v2"]}, "did you mean 'batch/v1'?"),
        ({"labelSelector": "env=dev"}, "change tolerations, which alone keeps out beta: "),
        ({"labelSelector": "env=test", "minClusters": 2}, "change labelSelector, which alone keeps out alpha: label"),
        # A toleration would not help, since beta is also too small.
        ({"labelSelector": "env=dev", "requests": {"cpu": "9"}}, "change labelSelector, which alone keeps out alpha"),
        ({"labelSelector": "env=dev", "requests": {"cpu": "200"}}, "tolerations first: more than one rule keeps out"),
        ({"expression": "cluster.labels.zone == 'a'"}, "out 2 clusters, such as alpha: the expression fails"),
        ({"affinity": [{"placement": "shop/db"}]}, "such as alpha: placement shop/db does not exist"),
        ({"requests": {"cpu": "5"}, "replicas": 99}, "change the room needed, which alone keeps out gamma: it has 4"),
        (
            {
                "requests": {"cpu": "1"},
                "replicas": 9,
                "minReplicasPerCluster": 4,
                "minClusters": 3,
                "allowPartial": True,
            },
            "minClusters is 3, with 2 eligible",
        ),
    ],
)
def test_an_unmet_answer_names_the_one_thing_to_change(query, expected):
    assert expected in ask(FLEET, visible_sets=["default"], **query).message


@pytest.mark.parametrize(
    "query",
    [
        *({"labelSelector": selector} for selector in ("env=secert", "env=secret", "ownre=bank", "owner")),
        {"claimSelector": "owner"},
        {"clusters": ["hiden"]},
        {"clusters": ["hidden"]},
        {"clusterSets": ["privat"]},
        {"requests": {"fgpa": "1"}},
        {"requests": {"cpu": "5000"}},
    ],
)
def test_hidden_clusters_leave_no_trace_in_the_advice(query):
    assert ask(FLEET, visible_sets=["default"], **query) == ask(FLEET[:-1], **query)


def test_a_least_share_that_cannot_be_given_says_what_can():
    fleet = [cluster(name, free={"cpu": "5"}) for name in "ab"]
    answer = ask(fleet, requests={"cpu": "1"}, replicas=7, minReplicasPerCluster=4)
    assert (answer.reason, answer.message.split("; ")[1]) == (
        "InsufficientCapacity",
        "lower minReplicasPerCluster to 3",
    )


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("memory", "512m", "did you mean 512Mi?"),
        ("ephemeral-storage", "20", "is in bytes"),
        ("cpu", "500M", "did you mean 500m?"),
        ("cpu", "500", "did you mean 500m?"),
        ("cpu", "2Gi", "meant for memory"),
        ("nvidia.com/gpu", "0.5", "not a whole number"),
        *((*fine, None) for fine in [("memory", "0"), ("memory", "1288490188800m"), ("memory", "1e9"), ("cpu", "64")]),
    ],
)
def test_a_doubtful_quantity_gets_a_warning(resource, quantity, expected):
    answer = ask(FLEET, requests={resource: quantity})
    assert [expected in warning for warning in answer.warnings] == ([True] if expected else [])
    assert (b"warnings" in answer.encode()) == bool(expected)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"claimSelector": {"matchExpressions": [{"key": "cost", "operator": "Gt", "values": ["1"]}]}}, "'cost<20'"),
        ({"minReplicasPerCluster": 2}, "needs replicas"),
        ({"minReplicasPerCluster": 3, "replicas": 2, "allowPartial": True}, "is above replicas"),
        ({"minReplicasPerCluster": 3, "replicas": 5, "minClusters": 2}, "times minReplicasPerCluster"),
        ({"affinity": [{"placement": "db"}]}, "NAMESPACE/NAME"),
        ({"prefer": [{"weight": 1, "claim": "a", "score": "b/c"}]}, "exactly one"),
    ],
)
def test_a_refusal_names_its_cause(query, cause):
    with pytest.raises(ValidationError, match=cause):
        PlacementQuery.model_validate(query)
