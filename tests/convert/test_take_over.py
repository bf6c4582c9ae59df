"""The take-over of docs/moving-in.md, on Deployments that are left as each tool's agent leaves them."""

import json

from registry.schema.documents import load_documents
from registry.schema.names import PLACEMENT_LABEL
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.registry import RegistryProcess
from tests.convert.policies import DEPLOYMENTS, convert, policy, whole_namespace
from tests.delivery.harness import WorksApi
from tests.delivery.manifests import definition, deployment, named

MANAGERS = {"ocm": "work-agent", "karmada": "karmada-controller-manager", "kubefleet": "work-api-agent"}


def manifest(tool, image="nginx:1.27", **spec):
    body = deployment(tool, image=image, replicas=2, **spec)
    body["metadata"]["namespace"] = tool
    return body


def test_running_workloads_are_taken_over_with_no_restart(new_clusters, offline, tmp_path):
    [kube] = new_clusters(1)
    kube.api.add_crd(definition("Inventory", "Cluster"))
    kube.start_controllers("deployment", "replicaset", "garbagecollector")
    owner = kube.api.create(named("example.com/v1", "Inventory", "of-kubefleet"))
    reference = {"apiVersion": "example.com/v1", "kind": "Inventory", "blockOwnerDeletion": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    for tool, manager in MANAGERS.items():
        kube.api.add_namespace(tool)
        live = manifest(tool, "mirror.example/nginx:1.27" if tool == "karmada" else "nginx:1.27", minReadySeconds=5)
        live["metadata"]["ownerReferences"] = [reference] if tool == "kubefleet" else []
        (tmp_path / "live.json").write_text(json.dumps(live))
        verb = ["apply", "--server-side"] if tool == "ocm" else ["create"]
        kube.kubectl(*verb, f"--field-manager={manager}", "-f", str(tmp_path / "live.json"))

    def pods():
        return {each["metadata"]["uid"] for each in kube.api.items("/api/v1/pods")}

    def live_spec(tool):
        return kube.api.get(kube.api.path_of(manifest(tool)))["spec"]

    def converted(**spec):
        mirror = {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example"}]}
        template = {"workload": {"manifests": [manifest("ocm", **spec)]}}
        return convert(
            offline,
            policy("Placement", "ocm"),
            policy("ManifestWorkReplicaSet", "ocm", placementRefs=[{"name": "ocm"}], manifestWorkTemplate=template),
            policy(
                "ClusterPropagationPolicy",
                "karmada",
                resourceSelectors=[DEPLOYMENTS[0] | {"name": "karmada"}],
                placement={"replicaScheduling": {}},
            ),
            policy("ClusterOverridePolicy", resourceSelectors=DEPLOYMENTS, overriders=mirror),
            policy("ClusterResourcePlacement", "kubefleet", resourceSelectors=whole_namespace("kubefleet")),
            manifest("karmada", **spec),
            manifest("kubefleet", **spec),
            flags=["--adopt"],
        )

    with RegistryProcess(tmp_path / "registry") as registry:

        def sync(**spec):
            body = {"documents": load_documents(converted(**spec).text), "source": "moving-in"}
            checked(registry.http.post("/v1/documents:sync", json=body))

        token = registry.join_token(autoApprove=True)
        with AgentProcess(registry.url, kube.kubeconfig, join_token=token, name="east", enable=["work"]) as agent:
            registry.wait_for_cluster("east", health="Ready")
            running = agent.wait_until(lambda: len(found := pods()) == 6 and found, "the pods")
            before = {tool: live_spec(tool) for tool in MANAGERS}
            kube.kubectl("delete", "inventorys", "--all", "--cascade=orphan")

            sync(minReadySeconds=5)
            for tool in MANAGERS:
                WorksApi(registry.http, "shop" if tool == "ocm" else tool, [agent]).until_true("Applied", tool)
                metadata = kube.api.get(kube.api.path_of(manifest(tool)))["metadata"]
                assert metadata["annotations"]["cluster-registry/work"].endswith(f"/{tool}")
                assert not metadata.get("ownerReferences")
            assert {tool: live_spec(tool) for tool in MANAGERS} == before
            assert pods() == running

            # The old manager still shares each field, so one that is taken out stays until that manager is removed.
            for tool in ("ocm", "kubefleet"):
                path = kube.api.path_of(manifest(tool))
                managers = [each["manager"] for each in kube.api.get(path)["metadata"]["managedFields"]]
                entry = f"/metadata/managedFields/{managers.index(MANAGERS[tool])}"
                patch = [
                    {"op": "test", "path": f"{entry}/manager", "value": MANAGERS[tool]},
                    {"op": "remove", "path": entry},
                ]
                kube.kubectl("-n", tool, "patch", "deployment", tool, "--type=json", "-p", json.dumps(patch))
            assert {tool: live_spec(tool) for tool in MANAGERS} == before

            sync(image="nginx:1.28")
            agent.wait_until(
                lambda: all(PLACEMENT_LABEL in live_spec(tool)["template"]["metadata"]["labels"] for tool in MANAGERS),
                "the next release to bring the labels",
            )
            assert [tool for tool in MANAGERS if "minReadySeconds" in live_spec(tool)] == ["karmada"]
