"""What the agent does to objects, on one real API server. The test plays the Deployment controller and the others."""

import base64
import copy
import itertools

import pytest
import yaml

from claims_agent.kube.api import KubeApi
from testbed.processes import wait_until
from tests.delivery.cluster_works import ClusterWork
from tests.delivery.manifests import config_map, definition, deployment, job, named, pod_spec, replace, secret
from tests.delivery.real_clusters import Site

CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CONTAINER = "/spec/template/spec/containers/0"
PLACEMENT_LABEL = "cluster-registry/placement"


@pytest.fixture(scope="module")
def cluster(new_clusters):
    [kube] = new_clusters(1)
    controllers = "namespace", "garbagecollector", "statefulset", "pvc-protection", "clusterrole-aggregation"
    kube.start_controllers(*controllers, "serviceaccount")
    return kube


@pytest.fixture
def work(cluster, request):
    namespace = request.node.name.removeprefix("test_").replace("_", "-")[:40].strip("-")
    cluster.api.add_namespace(namespace)
    return ClusterWork(cluster, namespace)


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


def service(name, *ports, **spec):
    return named("v1", "Service", name, spec={"ports": list(ports), **spec})


def claim(name, **spec):
    return named("v1", "PersistentVolumeClaim", name, spec=CLAIM_SPEC | spec)


def autoscaler(target, maximum=10):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    spec = {"scaleTargetRef": reference, "minReplicas": 1, "maxReplicas": maximum}
    return named("autoscaling/v2", "HorizontalPodAutoscaler", target, spec=spec)


def pem(text):
    return base64.b64encode(f"-----BEGIN CERTIFICATE-----\n{text}".encode()).decode()


def applied(status):
    assert status.applied.holds, status.applied
    return status


def test_a_grown_share_is_reached_and_then_left_to_the_autoscaler(work):
    web, hpa = deployment("web"), autoscaler("web")

    def counts():
        return work.replicas(web), work.find(hpa)["spec"]["minReplicas"]

    work.put(hpa, web, share=1)
    work.set_ready(web, 1)
    assert applied(work.put(hpa, web, share=6)).replicas == 6
    work.restart()
    assert counts() == (6, 6)
    work.set_ready(web, 6)
    work.reconcile()
    assert counts() == (6, 1)
    work.scale(web, 2, "kube-controller-manager")
    work.put(hpa, deployment("web", "nginx:2"), share=6)
    assert counts() == (2, 1)
    work.scale(web, 9, "kube-controller-manager")
    for share in (7, 3):
        work.put(hpa, web, share=share)
        assert work.replicas(web) == 9
    work.put(hpa, web, share=0)
    assert work.replicas(web) == 0


def test_any_autoscalers_count_stands_but_a_persons_does_not(work):
    web = deployment("web", replicas=2)
    work.put(web)
    for count in (5, 0):
        work.scale(web, count, "kubectl")
        work.reconcile()
        assert work.replicas(web) == 2
    for count in (7, 0, 3):
        work.scale(web, count, "keda")
        work.restart(), work.put(deployment("web", f"nginx:{count}", replicas=2))
        assert work.replicas(web) == count
    work.put(web, share=4)
    assert work.replicas(web) == 4

    work.create(autoscaler("web"))
    for count in (0, 8):
        work.scale(web, count, "kubectl")
        work.reconcile(), work.reconcile()
        assert work.replicas(web) == count


def test_injected_values_stand(work):
    def hook(name, bundle):
        config = {"service": {"name": "hook", "namespace": "none"}, "caBundle": bundle}
        return {"name": name, "clientConfig": config, "sideEffects": "None", "admissionReviewVersions": ["v1"]}

    hooks = [hook("blank.example.com", ""), hook("dummy.example.com", "Cg=="), hook("own.example.com", pem("own"))]
    webhooks = named("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "injected", webhooks=hooks)
    account = named("v1", "ServiceAccount", "app", imagePullSecrets=[{"name": "old"}])
    keys, settings = secret("keys", key=""), config_map("settings", filled="", typed="")
    applied(work.put(webhooks, account, keys, settings))
    for number in range(3):
        bundle = {"op": "add", "path": f"/webhooks/{number}/clientConfig/caBundle", "value": pem("injected")}
        work.edit(webhooks, [bundle], "cainjector")
    work.edit(account, [{"op": "add", "path": "/imagePullSecrets/-", "value": {"name": "members"}}], "patcher")
    work.edit(keys, {"data": {"key": "a2V5"}}, "kubectl-patch")
    work.edit(settings, {"data": {"filled": "yes"}}, "operator")
    work.edit(settings, {"data": {"typed": "yes"}})
    work.reconcile()
    applied(work.put(webhooks, account | {"imagePullSecrets": [{"name": "new"}]}, keys, settings))
    bundles = [each["clientConfig"]["caBundle"] for each in work.find(webhooks)["webhooks"]]
    assert bundles == [pem("injected"), pem("injected"), pem("own")]
    assert work.find(account)["imagePullSecrets"] == [{"name": "new"}, {"name": "members"}]
    assert (work.find(keys)["data"], work.find(settings)["data"]) == ({"key": "a2V5"}, {"filled": "yes", "typed": ""})


def test_a_fight_names_the_field_and_the_other_manager(work):
    settings = config_map("settings", level="info")
    work.put(settings)
    work.edit(settings, {"data": {"level": "debug", "extra": "theirs"}}, "tuner")
    status = work.reconcile()
    assert status.objects[0].applied.message == "tuner changed .data.level, which was put back"
    assert status.applied.reason == "AppliedWorkComplete"
    work.edit(settings, {"data": {"level": "debug"}}, "tuner")
    status = applied(work.reconcile())
    assert status.applied.reason == "FieldConflict"
    assert status.applied.message.startswith("ConfigMap settings: tuner keeps changing .data.level,")
    assert work.find(settings)["data"] == {"level": "info", "extra": "theirs"}


def test_an_edit_that_displaces_part_of_the_manifest_is_put_back(work):
    web = deployment("web", strategy={"type": "Recreate"})
    pod = web["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "data", "emptyDir": {}}]
    pod["containers"][0] |= {
        "ports": [{"name": "http", "containerPort": 80}],
        "env": [{"name": "MODE", "value": "a"}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "readinessProbe": {"tcpSocket": {"port": 80}},
    }
    named_port, bare_port = service("named", {"name": "http", "port": 80}), service("bare", {"port": 80})
    dns = service("dns", {"name": "udp", "port": 53, "protocol": "UDP"}, {"name": "tcp", "port": 53})
    applied(work.put(web, named_port, bare_port, dns))
    work.edit(dns, [{"op": "add", "path": "/spec/ports/0", "value": {"name": "theirs", "port": 9}}], "mesh")
    from_field = {"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    for manifest, path, value in (
        (named_port, "/spec/ports/0/port", 81),
        (bare_port, "/spec/ports/0/port", 81),
        (dns, "/spec/ports/2/port", 54),
        (web, f"{CONTAINER}/ports/0/containerPort", 81),
        (web, f"{CONTAINER}/volumeMounts/0/mountPath", "/other"),
        (web, f"{CONTAINER}/env/0/name", "MOOD"),
        (web, f"{CONTAINER}/name", "renamed"),
        (web, f"{CONTAINER}/env/0", from_field),
        (web, f"{CONTAINER}/readinessProbe", {"exec": {"command": ["true"]}}),
        (web, "/spec/template/spec/volumes/0", {"name": "data", "configMap": {"name": "other"}}),
        (web, "/spec/strategy", {"type": "RollingUpdate"}),
    ):
        before = work.find(manifest)["spec"]
        work.edit(manifest, replace(path, value))
        applied(work.reconcile())
        assert work.find(manifest)["spec"] == before, path

    work.edit(named_port, replace("/spec/ports/0/port", 81))
    applied(work.put(service("named", {"name": "http", "port": 82})))
    assert [each["port"] for each in work.find(named_port)["spec"]["ports"]] == [82]


def test_adoption_changes_no_pod_template_until_the_spec_does(work):
    manifests, adopt = [deployment("web"), deployment("logs", kind="DaemonSet"), job("once")], [{"adopt": True}]
    before = [work.create(each)["spec"]["template"] for each in manifests]
    applied(work.put(*manifests, options=adopt)), applied(work.restart())
    assert [work.find(each)["spec"]["template"] for each in manifests] == before
    applied(work.put(deployment("web", "nginx:2"), *manifests[1:], job("own"), options=adopt))
    labelled = [PLACEMENT_LABEL in work.find(each)["spec"]["template"]["metadata"]["labels"] for each in manifests]
    assert labelled == [True, False, False]
    applied(work.put(job("own"), placement="other"))


def test_exported_objects_are_delivered_beside_their_originals(work):
    source = ClusterWork(work.kube, "export-source")
    work.api.add_namespace(source.namespace)
    originals = [
        service("open", {"port": 80}, type="LoadBalancer", externalTrafficPolicy="Local"),
        service("headless", {"port": 80}, clusterIP="None"),
        job("once"),
        claim("data"),
    ]
    for each in originals:
        source.create(each)
    bound = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": "pvc-1"}}
    source.edit(claim("data"), bound, "kube-controller-manager")
    for flags in ([], ["--show-managed-fields"]):
        printed = work.kube.kubectl("get", "svc,job,pvc", "-n", source.namespace, "-o", "yaml", *flags).stdout
        exported = [with_metadata(each, namespace=work.namespace) for each in yaml.safe_load(printed)["items"]]
        applied(work.put(*exported))
        assert work.find(originals[1])["spec"]["clusterIP"] == "None"
        data = work.find(claim("data"))
        assert "volumeName" not in data["spec"] and "bind-completed" not in str(data["metadata"])
        work.remove()


def test_a_chart_may_set_a_variable_twice(work):
    web = deployment("web")
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": each} for each in "12"]
    applied(work.put(web))
    assert work.find(web)["spec"]["template"]["spec"]["containers"][0]["env"] == [{"name": "A", "value": "2"}]


def test_a_move_keeps_a_teams_volumes_and_a_return_takes_them_back(work):
    work.privileged = False
    account = f"--serviceaccount={work.namespace}:default"
    work.kube.kubectl("create", "rolebinding", "works", "--clusterrole=edit", account, "-n", work.namespace)
    database = deployment(
        "db",
        kind="StatefulSet",
        volumeClaimTemplates=[{"metadata": {"name": "disk"}, "spec": CLAIM_SPEC}],
        persistentVolumeClaimRetentionPolicy={"whenDeleted": "Delete"},
    )
    login = with_metadata(secret("login", password="p"), annotations={"helm.sh/resource-policy": "keep"})
    manifests = database, claim("files"), login, config_map("settings")
    work.put(*manifests)
    work.until(lambda status: status.applied.holds)
    disk = claim("disk-db-0")
    wait_until(lambda: (found := work.find(disk)) and found["metadata"].get("ownerReferences"), "an owned claim")
    uid = work.find(claim("files"))["metadata"]["uid"]

    assert work.order("Remove", keep_data=True).applied.reason == "Removing"
    # Only the reconcile that ends the removal says what was kept, and that may be the restart's own.
    if not (status := work.restart()).applied.holds:
        status = work.until(lambda status: status.applied.holds)
    assert sorted(each.name for each in status.kept) == ["disk-db-0", "files", "login"]
    assert work.find(database) is None and work.find(config_map("settings")) is None
    assert not {"ownerReferences", "deletionTimestamp"} & work.find(disk)["metadata"].keys()

    applied(work.put(*manifests))
    assert work.find(claim("files"))["metadata"]["uid"] == uid
    assert [each.name for each in work.remove().kept] == ["login"]
    assert work.find(claim("files")) is None


def owned_by(owner, manifest):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return with_metadata(manifest, ownerReferences=[reference])


def stateful_set(name, **policy):
    templates = [{"metadata": {"name": "disk"}, "spec": CLAIM_SPEC}]
    fields = {"volumeClaimTemplates": templates, "persistentVolumeClaimRetentionPolicy": policy}
    return deployment(name, kind="StatefulSet", podManagementPolicy="Parallel", **fields)


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_a_move_keeps_the_claims_that_an_operator_made_at_any_depth(cluster, scope):
    work = ClusterWork(cluster, f"operator-{scope.lower()}")
    work.api.add_namespace(work.namespace)
    database = named("example.com/v1", f"{scope}Base", "db")
    applied(work.put(definition(database["kind"], scope), database))
    [owner] = work.api.items(f"/apis/example.com/v1/{scope.lower()}bases")
    work.create(owned_by(owner, stateful_set("db", whenDeleted="Delete")))
    work.create(owned_by(work.create(owned_by(owner, config_map("between"))), claim("log")))
    unrelated = work.create(owned_by(work.create(config_map("theirs")), claim("unrelated")))
    disk = claim("disk-db-0")
    wait_until(lambda: (found := work.find(disk)) and found["metadata"].get("ownerReferences"), "an owned claim")
    assert sorted(each.name for each in work.remove(keep_data=True).kept) == ["disk-db-0", "log"]
    for each in (disk, claim("log")):
        assert not {"ownerReferences", "deletionTimestamp"} & work.find(each)["metadata"].keys()
    assert work.find(unrelated)["metadata"]["ownerReferences"]


def test_a_shrinking_share_keeps_its_claims(work):
    database, disk = stateful_set("db", whenScaled="Delete"), claim("disk-db-1")
    work.put(database, share=2)
    wait_until(lambda: work.find(named("v1", "Pod", "db-1")), "the second pod")
    work.put(database, share=1)
    work.until(lambda _: work.find(database)["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete")
    wait_until(lambda: not work.find(named("v1", "Pod", "db-1")), "the second pod to go")
    assert not {"ownerReferences", "deletionTimestamp"} & work.find(disk)["metadata"].keys()


def test_a_namespace_stays_for_what_a_cluster_scoped_object_of_someone_else_owns(cluster):
    work = ClusterWork(cluster, "shared")
    work.put(named("v1", "Namespace", "shared"))
    owner = work.api.create(named("rbac.authorization.k8s.io/v1", "ClusterRole", "stands-for-an-operand"))
    work.create(owned_by(owner, claim("theirs")))
    assert [each.name for each in work.remove().kept] == ["shared"]


def test_a_jobs_result_outlives_the_job_and_the_agent(work):
    jobs = [job(name, ttlSecondsAfterFinished=0) for name in ("good", "bad", "cut")]

    def times_to_live():
        return [work.find(each)["spec"]["ttlSecondsAfterFinished"] for each in jobs]

    work.put(*jobs)
    site = Site(work.kube, None)
    site.end(work.find(jobs[0])), site.end(work.find(jobs[1]), failed=True)
    assert times_to_live() == [86400] * 3
    work.reconcile(), work.reconcile()
    assert times_to_live() == [0, 0, 86400]
    for each in jobs:
        work.api.delete(work.path(each))
    wait_until(lambda: not any(map(work.find, jobs)), "the Jobs to go")
    assert [(each.available.reason, each.degraded.message) for each in work.restart().objects] == [
        ("Complete", ""),
        ("NotAvailable", "BackoffLimitExceeded"),
        ("NotAvailable", "it was deleted before it was seen to end"),
    ]
    assert not any(map(work.find, jobs))


def test_a_renamed_custom_workload_stays_until_its_replacement_is_ready(work):
    kind = definition("Server")
    old, new = (named("example.com/v1", "Server", name, spec={"replicas": 1}) for name in ("old", "new"))
    work.put(kind, old)
    work.edit(old, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert work.put(kind, new).applied.message == "Server old left the spec, but stays until Server new is available"
    work.edit(new, {"status": {"readyReplicas": 1}})
    work.until(lambda _: not work.find(old))


def test_a_namespace_stays_with_the_volumes_in_it(cluster):
    work, space = ClusterWork(cluster, "store"), named("v1", "Namespace", "store")
    work.put(space, claim("files"))
    assert [each.name for each in work.remove(keep_data=True).kept] == ["files", "store"]
    status = applied(work.put(space, claim("files")))
    assert [each.applied.message for each in status.objects] == ["", ""]


def test_removal_goes_in_order_and_names_what_holds_it(cluster):
    work, space = ClusterWork(cluster, "operated"), named("v1", "Namespace", "operated")
    kinds = [definition(kind) for kind in ("Gadget", "Gizmo", "Sprocket")]
    gadget = with_metadata(named("example.com/v1", "Gadget", "g"), finalizers=["example.com/cleanup"])
    operator, account = deployment("operator"), named("v1", "ServiceAccount", "operator")
    applied(work.put(gadget, operator, account, *kinds, space))
    for each in (config_map("openshift-service-ca.crt"), named("coordination.k8s.io/v1", "Lease", "leader")):
        work.create(each)
    pod = named("v1", "Pod", "operator-1", spec=pod_spec(nodeName="node", serviceAccountName="operator"))
    work.create(with_metadata(pod, labels={"app": "operator"}))

    status = work.order("Remove")
    assert (status.applied.reason, status.degraded.holds) == ("Removing", False)
    assert work.restart().applied.message == "Gadget g: waiting for the finalizer example.com/cleanup"
    assert work.find(operator)
    cluster.api.http.delete(work.path(pod))
    work.edit(gadget, {"metadata": {"finalizers": None}})
    assert work.reconcile().applied.message == "Deployment operator: waiting for its pod operator-1 to stop"
    assert work.find(account)
    cluster.api.http.delete(work.path(pod), params={"gracePeriodSeconds": 0})
    assert work.until(lambda status: status.applied.holds).kept == []
    assert not any(map(work.find, kinds))
    wait_until(lambda: not work.find(space), "the namespace to go")


def test_a_definition_stays_for_an_object_that_someone_else_owns(work):
    work.put(definition("Permit"))
    owner = work.create(config_map("theirs"))
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "theirs", "uid": owner["metadata"]["uid"]}
    work.create(with_metadata(named("example.com/v1", "Permit", "p"), ownerReferences=[reference]))
    assert [each.name for each in work.remove().kept] == ["permits.example.com"]


def test_what_runs_is_pruned_only_when_its_replacement_is_available(work):
    old, new = (deployment("old"), config_map("v1")), (deployment("new"), config_map("v2"))
    work.put(*old)
    work.set_ready(old[0], 1)
    work.put(old[0] | {"kind": "Deploymnet"}, old[1])
    assert work.find(old[0])
    message = applied(work.put(*new)).applied.message
    assert message == "Deployment old (and 1 more) left the spec, but stays until Deployment new is available"
    assert all(map(work.find, old))
    work.set_ready(new[0], 1)
    assert not work.reconcile().applied.message and not any(map(work.find, old))


def test_what_the_first_release_applied_is_taken_over_unchanged(work):
    """These are the field manager, the metadata and the AppliedWork that 0.1.0 wrote."""
    web, once, hpa = deployment("web"), job("once"), autoscaler("web")
    data = with_metadata(claim("data", volumeName="pvc-1"), resourceVersion="7")
    account = named("v1", "ServiceAccount", "app", imagePullSecrets=[{"name": "pull"}])
    manifests, listed = [web, once, hpa, data, account], []
    for ordinal, manifest in enumerate(copy.deepcopy(manifests)):
        manifest["metadata"] = {
            "name": manifest["metadata"]["name"],
            "namespace": work.namespace,
            "labels": {"cluster-registry/managed": "true"},
            "annotations": {"cluster-registry/work": f"{work.namespace}/web"},
        }
        if template := manifest.get("spec", {}).get("template"):
            labels = template.setdefault("metadata", {}).setdefault("labels", {})
            labels |= {PLACEMENT_LABEL: "web", "cluster-registry/placement-namespace": work.namespace}
        made = work.api.apply(manifest, "cluster-registry-work")["metadata"]
        group, _, version = manifest["apiVersion"].rpartition("/")
        identity = {"group": group, "version": version, "kind": manifest["kind"], "ordinal": ordinal}
        listed.append(identity | {key: made[key] for key in ("namespace", "name", "uid")})
    work.put(config_map("installs-the-definition")), work.remove()
    record = named("multicluster.x-k8s.io/v1alpha1", "AppliedWork", f"{work.namespace}.web")
    times = {"cluster-registry/issued-at": "1000000.0", "cluster-registry/written-at": "1.0"}
    work.api.create(with_metadata(record, annotations=times) | {"spec": {"workName": "web", "workNamespace": "x"}})
    work.api.set_status(work.api.path_of(record), {"appliedResources": listed})
    work.scale(web, 2, "kube-controller-manager")

    def contents():
        return [(each["metadata"]["uid"], each.get("spec")) for each in map(work.find, manifests)]

    before = contents()
    status = applied(work.put(*manifests, share=5))
    assert contents() == before and not any(each.applied.message for each in status.objects)
    assert work.find(account)["imagePullSecrets"] == [{"name": "pull"}]


def test_an_object_that_changes_between_every_read_and_write_is_still_applied(work, monkeypatch):
    settings, get, counter = config_map("busy", level="info"), KubeApi.get, itertools.count()
    work.put(settings)

    def get_and_change(self, resource, name, namespace=None):
        found = get(self, resource, name, namespace)
        if name == "busy":
            work.edit(settings, {"data": {"tick": str(next(counter))}}, "ticker")
        return found

    monkeypatch.setattr(KubeApi, "get", get_and_change)
    applied(work.put(config_map("busy", level="debug")))
    assert work.find(settings)["data"]["level"] == "debug"
