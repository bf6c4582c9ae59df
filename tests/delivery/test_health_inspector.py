"""Which pods and events are blamed, on a real API server. The test writes what controllers and a kubelet would."""

import time

from claims_agent.kube.api import KubeApi
from claims_agent.work.health.inspector import Inspector
from claims_agent.work.health.status import created_at
from testbed.processes import wait_until
from tests.delivery.manifests import definition, deployment, named, pod_spec

LOOPING = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}}
CRASHING = {
    "containerStatuses": [{"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 1} | LOOPING]
}
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def create(kube, manifest, status=None, owner=None, **metadata):
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    manifest = manifest | {"metadata": manifest["metadata"] | {"namespace": "shop"} | metadata}
    kube.api.create(manifest)
    if status:
        kube.api.set_status(kube.api.path_of(manifest), status)
    return kube.api.find(kube.api.path_of(manifest))


def add_pod(kube, name, app, status, image="nginx:1.27", **metadata):
    return create(kube, named("v1", "Pod", name, spec=pod_spec(image)), status, **({"labels": {"app": app}} | metadata))


def test_only_the_present_versions_pods_in_the_same_namespace_are_blamed(kube):
    for namespace in ("shop", "other"):
        kube.api.add_namespace(namespace)
    api = KubeApi.connect(kube.kubeconfig)
    inspect, later = Inspector(api, time.time()).inspect, Inspector(api, time.time() + 400).inspect

    def revision(number):
        return {"annotations": {"deployment.kubernetes.io/revision": str(number)}, "labels": {"app": "web"}}

    web = create(kube, deployment("web", replicas=2), {"observedGeneration": 1}, **revision(2))
    web["status"]["observedGeneration"] = web["metadata"]["generation"]
    old, new = (
        create(kube, deployment("web", kind="ReplicaSet"), owner=web, name=f"web-{n}", **revision(n)) for n in (1, 2)
    )
    add_pod(kube, "old", "web", CRASHING, owner=old)
    add_pod(kube, "abroad", "web", CRASHING, owner=new, namespace="other")
    add_pod(kube, "new", "web", UNSCHEDULABLE, owner=new)
    health = inspect(web)
    assert (health.message.partition("; ")[2], health.failure, health.unschedulable) == (
        "pod new: Unschedulable",
        None,
        1,
    )
    assert later(web).failure == "pod new: Unschedulable"

    unauthorized = Inspector(api.impersonating("nobody"), time.time()).inspect(web)
    assert (unauthorized.available, unauthorized.message) == (False, "0 of 2 ready, and not all are up to date")

    status = {"observedGeneration": 1, "replicas": 2, "updateRevision": "v2"}
    db = create(kube, deployment("db", kind="StatefulSet", replicas=2), status)
    add_pod(kube, "db-0", "db", CRASHING, owner=db, labels={"app": "db", "controller-revision-hash": "v1"})
    assert inspect(db).failure is None
    add_pod(kube, "db-1", "db", CRASHING, owner=db, labels={"app": "db", "controller-revision-hash": "v2"})
    assert inspect(db).failure == "pod db-1, container main: CrashLoopBackOff: exit code 3"

    # It reports no ready replicas, so its pods are counted.
    custom = deployment("app", image="app:2", replicas=1) | {"apiVersion": "example.com/v1", "status": {"replicas": 1}}
    custom["metadata"] |= {"namespace": "shop", "uid": "1"}
    add_pod(kube, "app-1", "app", CRASHING, image="app:1")
    assert (inspect(custom).available, inspect(custom).failure) == (False, None)
    pod = add_pod(kube, "app-2", "app", CRASHING, image="app:2")
    assert inspect(custom).failure.startswith("pod app-2,")
    ready = {"containerStatuses": [], "conditions": [{"type": "Ready", "status": "True"}]}
    kube.api.set_status(kube.api.path_of(pod), ready)
    assert (inspect(custom).available, inspect(custom).ready) == (True, 1)


def test_a_claim_that_waits_for_a_pod_and_a_resource_with_no_controller_do_not_block(kube):
    kube.api.add_namespace("shop")
    api, crd = KubeApi.connect(kube.kubeconfig), definition("Gadget")
    crd["spec"]["versions"][0]["subresources"] = {"status": {}}
    kube.api.create(crd)
    try:
        for mode in ("Immediate", "WaitForFirstConsumer"):
            name = mode.lower()
            kube.api.apply(named("storage.k8s.io/v1", "StorageClass", name, provisioner="a/b", volumeBindingMode=mode))
            spec = {
                "storageClassName": name,
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1"}},
            }
            claim = create(kube, named("v1", "PersistentVolumeClaim", name, spec=spec))
            assert Inspector(api, time.time()).inspect(claim).available == (mode != "Immediate")

        wait_until(lambda: api.discover("example.com/v1", "Gadget"), "the kind to be served")
        gadget = create(kube, named("example.com/v1", "Gadget", "g"))
        assert [Inspector(api, created_at(gadget) + age).inspect(gadget).available for age in (9, 10)] == [False, True]
    finally:
        kube.api.delete(kube.api.path_of(crd))
