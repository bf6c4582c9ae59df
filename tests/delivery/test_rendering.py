"""From a spec to one cluster's objects."""

import json

import pytest
from pydantic import ValidationError

from registry.delivery.rendering import Source
from registry.schema.base import describe_invalid
from registry.schema.errors import Invalid
from registry.schema.works import WorkSpec
from tests.delivery.manifests import config_map, deployment, job, named, pod_spec, replace, secret

PLACED = {"cluster-registry/placement": "front", "cluster-registry/placement-namespace": "shop"}


def source(*manifests, **fields):
    spec = WorkSpec.model_validate({"placement": "front", "manifests": list(manifests), **fields}, by_name=False)
    return Source("shop", "web", spec, privileged=True)


def render(*manifests, replicas=None, **fields):
    checked = source(*manifests, **fields)
    checked.check()
    return checked.render(replicas, range(len(checked.spec.overrides)))


@pytest.mark.parametrize(
    ("manifests", "fields", "expected"),
    [
        ([deployment("cache", replicas=1), deployment("web")], {}, [1, 7]),
        ([job("seed"), deployment("db", kind="StatefulSet"), deployment("api", replicas=2)], {}, [None, 7, 2]),
        (
            [deployment("web", kind="DaemonSet"), named("example.com/v1", "App", "x", spec={"replicas": 0})],
            {},
            [None, 7],
        ),
        ([deployment("web"), deployment("api")], {"replicaTarget": {"name": "api"}}, [None, 7]),
        ([deployment("web")], {"overrides": [{"patch": replace("/spec/replicas", 1)}]}, [1]),
    ],
)
def test_one_manifest_gets_the_share(manifests, fields, expected):
    assert [each.manifest["spec"].get("replicas") for each in render(*manifests, replicas=7, **fields)] == expected


def test_pods_are_labelled_with_the_placement_and_selectors_are_not():
    cron = named("batch/v1", "CronJob", "tick", spec={"jobTemplate": {"spec": job("tick")["spec"]}})
    web, tick, pod = (
        each.manifest for each in render(deployment("web"), cron, named("v1", "Pod", "p", spec=pod_spec()))
    )
    assert web["spec"]["template"]["metadata"]["labels"] == {"app": "web"} | PLACED
    assert web["spec"]["selector"] == {"matchLabels": {"app": "web"}}
    assert tick["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["labels"] == pod["metadata"]["labels"] == PLACED


def test_a_custom_resources_pods_are_labelled_only_if_its_template_has_labels():
    labelled = deployment("web") | {"apiVersion": "example.com/v1"}
    bare = named("example.com/v1", "App", "x", spec={"template": {"spec": pod_spec()}})
    first, second = (each.manifest["spec"] for each in render(labelled, bare))
    assert (first["template"]["metadata"]["labels"], second) == ({"app": "web"} | PLACED, bare["spec"])


@pytest.mark.parametrize(
    ("image", "prefix", "expected"),
    [
        ("nginx:1", None, "mirror.example/m/library/nginx:1"),
        ("team/app@sha256:ab", "docker.io", "mirror.example/m/team/app@sha256:ab"),
        ("localhost:5000/app", None, "mirror.example/m/app"),
        ("quay.example/team/app", "quay.example/team/", "mirror.example/m/app"),
        ("quay.example/teams/app", "quay.example/team", "quay.example/teams/app"),
        ("nginx", "quay.example", "nginx"),
    ],
)
def test_images_are_rewritten_by_whole_path_segments(image, prefix, expected):
    [web] = render(deployment("web", image), overrides=[{"images": [{"from": prefix, "to": "mirror.example/m"}]}])
    assert web.manifest["spec"]["template"]["spec"]["containers"][0]["image"] == expected


def test_what_kubectl_get_adds_is_left_out():
    printed = config_map("one") | {"status": {}}
    printed["metadata"] |= {"uid": "u", "resourceVersion": "7", "creationTimestamp": None, "managedFields": []}
    assert render(printed)[0].manifest == config_map("one", "shop")


PORT = {"port": 80, "protocol": "TCP"}
ASSIGNED = {"clusterIP": "10.0.0.9", "ports": [PORT | {"nodePort": 30080}]}
PORT_MANAGED = {"f:spec": {"f:ports": {'k:{"port":80,"protocol":"TCP"}': {"f:nodePort": {}}}}}


def last_applied(**fields):
    return {"uid": "u", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(fields)}}


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"creationTimestamp": None}, ASSIGNED),
        ({"uid": "u"}, {"ports": [PORT]}),
        (last_applied(spec={"ports": [PORT]}), {"ports": [PORT]}),
        (last_applied(spec=ASSIGNED), ASSIGNED),
        (last_applied(spec=7, metadata=[]), {"ports": [PORT]}),
        ({"managedFields": [{"manager": "helm", "fieldsV1": PORT_MANAGED}]}, {"ports": ASSIGNED["ports"]}),
    ],
)
def test_an_address_is_kept_only_if_a_person_chose_it(metadata, expected):
    service = named("v1", "Service", "web", spec=ASSIGNED)
    service["metadata"] |= metadata
    assert render(service)[0].manifest["spec"] == expected


def test_an_export_loses_its_finalizers_and_generated_secrets():
    account = named("v1", "ServiceAccount", "app", imagePullSecrets=[{"name": "app-dockercfg-x7k2p"}, {"name": "own"}])
    account["metadata"] |= {"uid": "u", "finalizers": ["a/b"], "annotations": {"cluster-registry/orphan": "true"}}
    found = render(account)[0].manifest
    assert found["metadata"] == {"name": "app", "namespace": "shop", "annotations": {}}
    assert found["imagePullSecrets"] == [{"name": "own"}]


TOKEN = "kubernetes.io/service-account-token"
ROUTE = "route.openshift.io/v1 Route"
CLAIM = {"namespace": "shop", "name": "data"}


@pytest.mark.parametrize(
    ("kind", "annotations", "fields", "expected"),
    [
        ("v1 Pod", {}, {"spec": pod_spec(nodeName="n", ephemeralContainers=[{}])}, {"spec": pod_spec()}),
        ("v1 Pod", last_applied(spec={"nodeName": "n"})["annotations"], {"spec": pod_spec(nodeName="n")}, None),
        ("v1 PersistentVolume", {}, {"spec": {"claimRef": CLAIM | {"uid": "u"}}}, {"spec": {"claimRef": CLAIM}}),
        ("v1 Secret", {}, {"type": TOKEN, "data": {"token": "eA==", "own": "eA=="}}, {"data": {"own": "eA=="}}),
        ("v1 Secret", {}, {"type": "Opaque", "data": {"token": "eA=="}}, None),
        (ROUTE, {"openshift.io/host.generated": "true"}, {"spec": {"host": "a.example"}}, {"spec": {}}),
        (ROUTE, {}, {"spec": {"host": "a.example"}}, None),
    ],
)
def test_an_export_loses_only_what_its_cluster_assigned(kind, annotations, fields, expected):
    manifest, expected = named(*kind.split(), "one", **fields), expected or fields
    manifest["metadata"] |= {"uid": "u", "annotations": annotations | {"cni.projectcalico.org/podIP": "10.0.0.9/32"}}
    found = render(manifest)[0].manifest
    assert {field: found[field] for field in expected} == expected
    assert "podIP" not in str(found)


@pytest.mark.parametrize("prefix", ["nginx:1.27", "nginx", "docker.io/library/nginx", "quay.example/app:1", "team/app"])
def test_an_image_rewrite_that_could_never_match_is_refused(prefix):
    with pytest.raises(Invalid, match=r"images\[0\].from: .* would match nothing"):
        render(deployment("web"), overrides=[{"images": [{"from": prefix, "to": "mirror.example"}]}])


@pytest.mark.parametrize(
    ("kind", "spec", "ignored"),
    [
        ("keda.sh/v1alpha1 ScaledObject", {"scaleTargetRef": {"name": "web"}}, True),
        ("keda.sh/v1alpha1 ScaledObject", {"scaleTargetRef": {"name": "other"}}, False),
        ("argoproj.io/v1alpha1 Rollout", {"workloadRef": {"name": "web", "scaleDown": "onsuccess"}}, True),
        ("autoscaling.k8s.io/v1 VerticalPodAutoscaler", {"targetRef": {"kind": "Deployment", "name": "web"}}, False),
    ],
)
def test_other_autoscalers_in_the_work_own_the_replicas(kind, spec, ignored):
    web, _ = render(deployment("web"), named(*kind.split(), "scaler", spec=spec), replicas=3)
    assert (bool(web.ignore_fields), web.share) == (ignored, 3)


def test_what_a_controller_owns_is_left_out():
    web, plain = deployment("web"), named("rbac.authorization.k8s.io/v1", "ClusterRole", "plain", rules=[])
    web["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": "7", "owner": "shop"}
    gathered = plain | {"metadata": {"name": "gathered"}, "aggregationRule": {"clusterRoleSelectors": [{}]}}
    web, plain, gathered = (each.manifest for each in render(web, plain, gathered))
    assert (web["metadata"]["annotations"], "rules" in plain, "rules" in gathered) == ({"owner": "shop"}, True, False)


def test_options_add_up_and_an_autoscaler_in_the_work_owns_the_replicas():
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}
    autoscaler = named("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=target)
    options = [
        {"adopt": True, "feedback": [{"name": "all", "jsonPath": "$.*"}]},
        {"target": {"kind": "Secret"}, "orphan": True},
    ]
    web, _, login = render(deployment("web"), autoscaler, secret("login"), options=options)
    assert (web.ignore_fields, web.adopt, web.orphan, len(web.feedback)) == (["/spec/replicas"], True, False, 1)
    assert (login.adopt, login.orphan, login.feedback) == (True, True, [])


DOUBLING = [{"op": "copy", "from": "/data", "path": f"/data/{n}"} for n in range(60)]


@pytest.mark.parametrize(
    ("manifests", "fields", "message"),
    [
        ([{"kind": "ConfigMap"}], {}, "manifests[0]: apiVersion is required"),
        ([config_map(7)], {}, "metadata.name must be a string"),
        ([config_map("../nodes")], {}, "metadata.name: '../nodes' is not valid"),
        ([config_map("a"), config_map("a", "shop")], {}, "manifests[1]: ConfigMap 'a' is also manifests[0]"),
        ([config_map("a")] * 501, {}, "at most 500"),
        ([config_map("a")], {"overrides": [{"target": {"name": "b"}}]}, "overrides[0].target: matches no manifest"),
        ([config_map("a")], {"overrides": [{"patch": [{"op": "add", "path": "/x"}]}]}, "add needs a value"),
        ([config_map("a")], {"overrides": [{"patch": replace("/data/x", 1)}]}, "replace of /data/x does not fit"),
        ([config_map("a", k="v")], {"overrides": [{"patch": replace("/data/#k", "w")}]}, "does not fit"),
        ([deployment("a")], {"overrides": [{"patch": replace("/spec/template/spec/containers/+0", {})}]}, "not fit"),
        ([config_map("a")], {"overrides": [{"patch": replace("/metadata", 1)}]}, "metadata.name is required"),
        ([config_map("a", k="v" * 1000)], {"overrides": [{"patch": DOUBLING}]}, "may add at most"),
        ([config_map("a")], {"replicaTarget": {"name": "a"}}, "replicaTarget: must match one"),
        ([config_map("a")], {"options": [{"feedback": [{"name": "n", "jsonPath": "$..x"}]}]}, "may have no '..'"),
        ([config_map("a")], {"options": [{"feedback": [{"name": "n", "jsonPath": "a["}]}]}, "is not a JSONPath"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(manifests, fields, message):
    with pytest.raises((Invalid, ValidationError)) as raised:
        render(*manifests, **fields)
    assert message in (describe_invalid(raised.value) if raised.type is ValidationError else raised.value.detail)
