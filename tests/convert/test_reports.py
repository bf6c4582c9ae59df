"""What `convert` says of the fields that it cannot carry over. None of this needs a registry."""

import json

import pytest

from registry.cli.conversion.converter import convert as convert_inputs
from registry.cli.conversion.inputs import read_inputs
from registry.schema.errors import Invalid
from tests.convert.policies import DEPLOYMENTS, convert, labelled, policy, whole_namespace
from tests.delivery.manifests import deployment, job, named

WEB = deployment("web", replicas=2)
IDENTIFIER = {"group": "apps", "resource": "deployments", "name": "w*"}
OCM = [
    policy(
        "Placement",
        numberOfClusters=2,
        predicates=[{"requiredClusterSelector": labelled(env="prod")}],
        tolerations=[{"key": "cluster.open-cluster-management.io/unreachable", "tolerationSeconds": 90}],
        decisionStrategy={
            "groupStrategy": {"decisionGroups": [{"groupName": "Canary", "groupClusterSelector": labelled(ring="0")}]}
        },
    ),
    policy(
        "ManifestWorkReplicaSet",
        placementRefs=[
            {
                "name": "web",
                "rolloutStrategy": {
                    "type": "Progressive",
                    "progressive": {"maxConcurrency": 2, "minSuccessTime": "5m", "progressDeadline": "20m"},
                },
            }
        ],
        manifestWorkTemplate={
            "workload": {"manifests": [WEB, named("v1", "Secret", "theirs")]},
            "deleteOption": {
                "propagationPolicy": "SelectivelyOrphan",
                "selectivelyOrphans": {"orphaningRules": [IDENTIFIER]},
            },
            "manifestConfigs": [
                {
                    "resourceIdentifier": {"resource": "secrets", "name": "theirs"},
                    "updateStrategy": {"type": "ReadOnly"},
                },
                {
                    "resourceIdentifier": IDENTIFIER,
                    "updateStrategy": {
                        "type": "ServerSideApply",
                        "serverSideApply": {"ignoreFields": [{"jsonPaths": [".spec.replicas"]}]},
                    },
                },
            ],
        },
    ),
]
KARMADA = [
    policy(
        "PropagationPolicy",
        resourceSelectors=DEPLOYMENTS,
        placement={
            "clusterAffinity": {"labelSelector": {"matchExpressions": [{"key": "env", "operator": "Exists"}]}},
            "spreadConstraints": [{"maxGroups": 2}],
            "replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}},
        },
    ),
    policy(
        "OverridePolicy",
        overrideRules=[
            {
                "targetCluster": {"clusterNames": ["a"]},
                "overriders": {"plaintext": [{"operator": "replace", "path": "/spec/replicas", "value": 1}]},
            }
        ],
    ),
]
KUBEFLEET = [
    policy(
        "ClusterResourcePlacement",
        resourceSelectors=whole_namespace("shop"),
        policy={
            "placementType": "PickN",
            "numberOfClusters": 8,
            "topologySpreadConstraints": [{"topologyKey": "zone"}],
        },
        strategy={"rollingUpdate": {"maxUnavailable": "50%"}, "applyStrategy": {"whenToTakeOver": "Never"}},
    )
]


def places(value, path=()):
    """Every value of a policy with its path, but for what is passed on whole."""
    yield path, value
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            if step not in ("manifests", "matchLabels"):
                yield from places(each, (*path, step))


def convert_with(tmp_path, objects, path, value):
    changed = parent = json.loads(json.dumps(objects))
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    (tmp_path / "in.json").write_text(json.dumps([*changed, WEB]))
    return convert_inputs(read_inputs([tmp_path / "in.json"], "shop"))


@pytest.mark.parametrize(("objects", "rules"), [(OCM, "predicates"), (KARMADA, "placement"), (KUBEFLEET, "policy")])
def test_an_unknown_field_is_named_wherever_it_is_and_admits_no_cluster(tmp_path, objects, rules):
    for path in [path for path, value in places(objects) if isinstance(value, dict)]:
        conversion = convert_with(tmp_path, objects, (*path, "novel"), "x")
        notes = [*conversion.other_notes, *(note for _, notes in conversion.documents for note in notes)]
        dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in (*path[1:], "novel"))[1:]
        named_fields = [note.split(": ")[1] for note in notes if ": left out" in note]
        assert any(dotted.startswith(field) for field in named_fields), dotted
        if rules in path:
            assert conversion.documents[0][0].spec["clusters"] == []


@pytest.mark.parametrize("objects", [OCM, KARMADA, KUBEFLEET])
def test_a_value_of_the_wrong_type_is_refused_or_converted_but_never_crashes(tmp_path, objects):
    refusals = []
    for path, _ in list(places(objects))[1:]:
        for value in (None, -1, "?", [[]]):
            try:
                convert_with(tmp_path, objects, path, value)
            except Invalid as error:
                refusals.append(str(error))
    assert refusals
    assert all("in.json: " in each for each in refusals)


def test_a_replica_set_becomes_a_work_with_stages_and_options(offline):
    converted = convert(offline, *OCM)
    target = {"kind": "Deployment", "name": "web"}
    assert converted.specs("Work")["web"] == {
        "placement": "web",
        "manifests": [WEB],
        "options": [
            {"adopt": True},
            {"target": target, "ignoreFields": ["/spec/replicas"]},
            {"target": target, "orphan": True},
        ],
        "rollout": {
            "timeoutSeconds": 1200,
            "maxClusters": 2,
            "stages": [{"name": "canary", "soakSeconds": 300} | labelled(ring="0")],
        },
    }
    assert converted.specs("Placement")["web"]["failover"] == {"afterSeconds": 90}
    for field in ("spec.clusterSets", "manifestConfigs[0]", "serverSideApply.force", "minSuccessTime"):
        assert converted.names(field)


def test_a_manifest_that_some_clusters_must_not_get_is_left_out(offline):
    rules = [{"clusterSelector": {"clusterSelectorTerms": [labelled(env="test")]}, "overrideType": "Delete"}]
    selectors = [{"group": "", "version": "v1", "kind": "Secret", "name": "key"}]
    override = policy("ResourceOverride", resourceSelectors=selectors, policy={"overrideRules": rules})
    converted = convert(offline, *KUBEFLEET, override, WEB, named("v1", "Secret", "key"), flags=["--adopt"])
    work = converted.specs("Work")["web"]
    assert (work["manifests"], work["options"], work["rollout"]) == ([WEB], [{"adopt": True}], {"maxClusters": 4})
    assert converted.names("Secret key")
    assert converted.names("overrideRules[0]")


def test_annotations_that_change_their_meaning_are_named(offline):
    annotations = {"helm.sh/hook": "pre-install", "work.karmada.io/conflict-resolution": "overwrite"}
    migration = job("migrate")
    migration["metadata"]["annotations"] = annotations
    propagation = policy("PropagationPolicy", resourceSelectors=[{"apiVersion": "batch/v1", "kind": "Job"}])
    notes = convert(offline, propagation, migration).notes
    assert all(any(key in note for note in notes) for key in annotations)


def test_names_are_made_valid_and_a_note_stays_one_comment(offline):
    objects = [policy("Placement", "web-v1"), policy("Placement", "web.v1", **{"x\nkind: Work\u2028y: 1": 1})]
    assert list(convert(offline, *objects).specs("Placement")) == ["web-v1", "web-v1-2"]


def test_input_that_cannot_be_converted_prints_no_document(offline):
    def error(*objects):
        return offline.error("convert", "-f", "-", stdin=json.dumps(objects))

    assert "found no placement" in error()
    assert "Placement web: spec.numberOfClusters: must be a whole number" in error(
        policy("Placement", numberOfClusters="2")
    )
    assert "with other contents" in error(policy("Placement"), policy("Placement", numberOfClusters=2))


def test_an_override_reaches_what_an_envelope_wraps(offline):
    group = "placement.kubernetes-fleet.io"
    inner = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "inner", "namespace": "shop"}}
    envelope = {
        "apiVersion": f"{group}/v1",
        "kind": "ResourceEnvelope",
        "metadata": {"name": "e"},
        "data": {"a": inner},
    }
    patch = [{"op": "add", "path": "/data", "value": {"ring": "canary"}}]
    rule = {"clusterSelector": {"clusterSelectorTerms": [labelled(env="canary")]}, "jsonPatchOverrides": patch}
    selector = {"group": "", "version": "v1", "kind": "ConfigMap", "name": "inner"}
    override = policy("ResourceOverride", resourceSelectors=[selector], policy={"overrideRules": [rule]})
    placement = policy("ClusterResourcePlacement", resourceSelectors=whole_namespace("shop"))
    converted = convert(offline, placement, envelope, override)
    work = converted.specs("Work")["web"]
    assert (work["manifests"], [each["patch"] for each in work["overrides"]]) == ([inner], [patch])
    assert [note for note in converted.notes if "left out" in note] == []
