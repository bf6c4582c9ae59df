"""Converted policies, synced to a registry: the clusters that they choose, and what each cluster gets."""

import json
from pathlib import Path

import pytest

from testbed.http import checked
from testbed.processes import wait_until
from tests.convert.policies import DEPLOYMENTS, convert, labelled, policy, whole_namespace
from tests.delivery.manifests import deployment, named

CASES = Path(__file__).parents[1] / "cases"
SET_LABEL = "cluster.open-cluster-management.io/clusterset"
OCM_EFFECTS = {"NoExecute": "NoSelect", "NoSchedule": "NoSelectIfNew", "PreferNoSchedule": "PreferNoSelect"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cases(name, step):
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()[::step]]


def declare(api, clusters):
    documents = [
        {"apiVersion": "cluster-registry/v1", "kind": "Cluster", "metadata": {"name": name}}
        | {"spec": {"source": "Declared"} | spec}
        for name, spec in clusters.items()
    ]
    checked(api.http.post("/v1/documents:sync", json={"documents": documents, "source": "clusters"}))


def synced(cli, *objects):
    converted = convert(cli, *objects)
    cli("sync", "-f", "-", stdin=converted.text)
    return converted


def shares(api):
    placements = checked(api.http.get("/v1/placements", params={"limit": 1000})).json()["items"]
    return {p["name"]: {d["cluster"]: d.get("replicas") for d in p["status"]["decisions"]} for p in placements}


def rendered(api, converted, name="web"):
    """Each cluster's manifests, by kind."""
    answer = checked(api.http.post(f"/v1/namespaces/shop/works/{name}:preview", json=converted.specs("Work")[name]))
    items = answer.json()["items"]
    return {cluster: {m["kind"]: m for m in each["manifests"]} for each in items for cluster in each["clusters"]}


def container(manifests):
    return manifests["Deployment"]["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture
def fleet(sqlite_api):
    region, room = "topology.kubernetes.io/region", {"cpu": "10", "pods": "100"}
    clusters = {
        "a": {"labels": {"env": "prod", region: "east"}, "claims": {"nodes": "3"}},
        "b": {"labels": {"env": "prod", region: "east"}, "claims": {"nodes": "12"}},
        "c": {"labels": {"env": "test", region: "west"}},
    }
    declare(sqlite_api, {name: spec | {"resources": {"allocatable": room}} for name, spec in clusters.items()})
    return sqlite_api


@pytest.mark.parametrize("with_cel", [False, True])
def test_placements_choose_what_open_cluster_managements_scheduler_chose(cli, sqlite_api, with_cel):
    clusters = json.loads((CASES / "fleet-100.json").read_text())["items"]
    declare(sqlite_api, {each.pop("name"): each for each in clusters})
    placements, expected = [], {}
    for number, case in enumerate(cases("filters.jsonl", 20 if with_cel else 7)):
        query = case["query"]
        assert query.keys() <= {"anyOf", "tolerations"}
        cel = {"celSelector": {"celExpressions": ["managedCluster.metadata.name != 'x'"]}} if with_cel else {}
        predicates = [{"requiredClusterSelector": each | cel} for each in query.get("anyOf", [])]
        tolerations = [each | {"effect": OCM_EFFECTS.get(each.get("effect"))} for each in query.get("tolerations", [])]
        placements.append(policy("Placement", f"p{number}", predicates=predicates, tolerations=tolerations))
        expected[f"p{number}"] = dict.fromkeys(f"cluster-{each:06}" for each in case["expected"])
    synced(cli, *placements)
    assert shares(sqlite_api) == expected


def test_static_weights_divide_as_karmadas_scheduler_did(cli, sqlite_api):
    found = cases("division.jsonl", 12)
    declare(sqlite_api, {name: {} for case in found for name in case["weights"]})
    objects, expected = [], {}
    for number, case in enumerate(found):
        weights = [
            {"targetCluster": {"clusterNames": [name]}, "weight": each} for name, each in case["weights"].items()
        ]
        placement = {"replicaScheduling": {"weightPreference": {"staticWeightList": weights}}}
        name = f"p{number}"
        objects.append(deployment(name, replicas=case["replicas"]))
        selectors = [DEPLOYMENTS[0] | {"name": name}]
        objects.append(policy("PropagationPolicy", name, resourceSelectors=selectors, placement=placement))
        expected[name] = {cluster: count for cluster, count in case["expected"].items() if count}
    synced(cli, *objects)
    assert shares(sqlite_api) == expected


def test_bindings_and_both_types_of_set_bound_a_placement(cli, fleet):
    member = policy("ManagedCluster", "c", taints=[{"key": "gpu", "effect": "NoSelect"}])
    member["metadata"]["labels"] = {SET_LABEL: "edge"}
    gpu = [{"key": "gpu", "operator": "Exists", "effect": "NoSelect"}]
    unknown_cel = [{"requiredClusterSelector": {"celSelector": {"celExpressions": ["managedCluster.scores('x')"]}}}]
    synced(
        cli,
        member,
        policy("ManagedClusterSet", "edge"),
        policy("ManagedClusterSet", "prod", clusterSelector={"selectorType": "LabelSelector"} | labelled(env="prod")),
        *(policy("ManagedClusterSetBinding", name, clusterSet=name) for name in ("edge", "prod")),
        policy("Placement", "bound", tolerations=gpu),
        policy("Placement", "untolerated"),
        policy("Placement", "edge", clusterSets=["edge", "global"], tolerations=gpu),
        policy("Placement", "unbound", clusterSets=["global"]),
        policy("Placement", "none", numberOfClusters=0),
        policy("Placement", "too-few", numberOfClusters=5),
        policy("Placement", "scored", predicates=unknown_cel),
    )
    chosen = {name: "".join(sorted(each)) for name, each in shares(fleet).items()}
    assert chosen == {"bound": "abc", "untolerated": "ab", "edge": "c", "too-few": "ab"} | dict.fromkeys(
        ("unbound", "none", "scored"), ""
    )
    checked(fleet.http.patch("/v1/clusters/b", json={"labels": {"env": "test"}}))
    wait_until(lambda: shares(fleet)["too-few"] == {"a": None}, "the cluster that stopped matching to be left")


def test_karmadas_defaults_and_which_policy_wins(cli, fleet):
    def propagation(name, **placement):
        return policy(
            "PropagationPolicy", name, resourceSelectors=[DEPLOYMENTS[0] | {"name": name}], placement=placement
        )

    weights = [{"targetCluster": {}, "weight": 1}, {"targetCluster": {"clusterNames": ["c"]}, "weight": 4}]
    east = {"fieldSelector": {"matchExpressions": [{"key": "region", "operator": "In", "values": ["east"]}]}}
    policies = [
        propagation("copied", clusterAffinity={"clusterNames": []}),
        propagation("even", replicaScheduling={}, clusterAffinity=east),
        propagation("greatest", replicaScheduling={"weightPreference": {"staticWeightList": weights}}),
        propagation("packed", replicaScheduling={"replicaDivisionPreference": "Aggregated"}),
        propagation("primary", clusterAffinities=[{"clusterNames": ["b"]}, {"clusterNames": ["c"]}]),
        propagation("fallback", clusterAffinities=[labelled(env="none"), labelled(env="test")]),
        propagation("regions", spreadConstraints=[{"spreadByField": "region", "minGroups": 2, "maxGroups": 2}]),
    ]
    catch_all = policy("ClusterPropagationPolicy", "all", resourceSelectors=DEPLOYMENTS, priority=9)
    converted = synced(cli, catch_all, *policies, *(deployment(e["metadata"]["name"], replicas=6) for e in policies))
    found = shares(fleet)
    assert found["copied"] == {"a": None, "b": None, "c": None}
    assert found["even"] == {"a": 3, "b": 3}
    assert found["greatest"] == {"a": 1, "b": 1, "c": 4}
    assert list(found["packed"].values()) == [6]
    assert (found["primary"], found["fallback"]) == ({"b": None}, {"c": None})
    assert sorted(found["regions"]) in (["a", "c"], ["b", "c"])
    assert "all" not in converted.specs("Work")


def test_karmadas_overrides_and_dependencies(cli, fleet):
    web = deployment("web", image="nginx:1.27", replicas=2)
    container({"Deployment": web}).update(args=["-v", "-x"], envFrom=[{"configMapRef": {"name": "settings"}}])
    mirror = {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example:5000"}]}
    testing = {
        "imageOverrider": [{"component": "Tag", "operator": "add", "value": "-debug"}],
        "argsOverrider": [
            {"containerName": container({"Deployment": web})["name"], "operator": "remove", "value": ["-x"]}
        ],
        "labelsOverrider": [{"operator": "add", "value": {"a/b": "c"}}, {"operator": "replace", "value": {"no": "x"}}],
        "plaintext": [{"operator": "add", "path": "/metadata/annotations/note", "value": "test"}],
    }
    rules = [{"targetCluster": labelled(env="test"), "overriders": testing}]
    converted = synced(
        cli,
        web,
        named("v1", "ConfigMap", "settings"),
        policy("PropagationPolicy", resourceSelectors=DEPLOYMENTS, propagateDeps=True),
        policy("OverridePolicy", resourceSelectors=DEPLOYMENTS, overrideRules=rules),
        policy("ClusterOverridePolicy", "z", overriders=mirror),
    )
    clusters = rendered(fleet, converted)
    assert clusters["a"].keys() == {"Deployment", "ConfigMap"}
    assert [(container(clusters[name])["image"], container(clusters[name])["args"]) for name in "ac"] == [
        ("mirror.example:5000/nginx:1.27", ["-v", "-x"]),
        ("mirror.example:5000/nginx:1.27-debug", ["-v"]),
    ]
    assert "nginx:1.27-debug" in cli("apply", "web", "-n", "shop", "-f", "-", "--dry-run", stdin=converted.text).out
    metadata = clusters["c"]["Deployment"]["metadata"]
    assert (metadata["labels"], metadata["annotations"]) == ({"a/b": "c"}, {"note": "test"})


def test_kubefleets_properties_variables_and_stages(cli, fleet):
    many_nodes = {"propertySelector": {"matchExpressions": [{"name": "nodes", "operator": "Ge", "values": ["5"]}]}}
    affinity = {"clusterAffinity": {REQUIRED: {"clusterSelectorTerms": [many_nodes, labelled(env="test")]}}}
    patch = [{"op": "add", "path": "/data/site", "value": "${MEMBER-CLUSTER-NAME}.${MEMBER-CLUSTER-LABEL-KEY-env}"}]
    rules = [
        {"clusterSelector": {"clusterSelectorTerms": []}, "jsonPatchOverrides": patch},
        {"jsonPatchOverrides": [{"op": "remove", "path": "/data"}]},
    ]
    tasks = [{"type": "Approval"}, {"type": "TimedWait", "waitTime": "1h30m"}]
    stages = [{"name": "test", "afterStageTasks": tasks} | labelled(env="test"), {"name": "prod", "labelSelector": {}}]
    settings = [{"group": "", "version": "v1", "kind": "ConfigMap", "name": "settings"}]
    converted = synced(
        cli,
        named("v1", "Namespace", "shop"),
        named("v1", "ConfigMap", "settings", data={"script": "$${a} ${cluster.name}"}),
        policy(
            "ClusterResourcePlacement",
            resourceSelectors=whole_namespace("shop"),
            policy={"affinity": affinity},
            strategy={"type": "External"},
        ),
        policy("ClusterResourcePlacement", "nowhere", policy={"placementType": "PickFixed"}),
        policy("ResourceOverride", resourceSelectors=settings, policy={"overrideRules": rules}),
        policy("ClusterStagedUpdateStrategy", stages=stages),
    )
    assert shares(fleet)["nowhere"] == {}
    assert {name: each["ConfigMap"]["data"] for name, each in rendered(fleet, converted).items()} == {
        "b": {"script": "$${a} ${cluster.name}", "site": "b.prod"},
        "c": {"script": "$${a} ${cluster.name}", "site": "c.test"},
    }
    assert converted.specs("Work")["web"]["rollout"]["stages"] == [
        {"name": "test", "maxClusters": 1, "soakSeconds": 5400} | labelled(env="test"),
        {"name": "prod", "maxClusters": 1, "approval": True},
    ]
