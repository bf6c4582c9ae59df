"""A small Kubernetes client over plain dictionaries.

A resource is named by its collection's path, such as "/api/v1/namespaces/default/pods", or found from a manifest.
"""

from collections.abc import Mapping
from typing import Any

import httpx

from testbed.http import checked
from testbed.processes import wait_until

Object = dict[str, Any]

NODES = "/api/v1/nodes"
NAMESPACES = "/api/v1/namespaces"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NODE_SIZE = {"cpu": "8", "memory": "32Gi", "pods": "110"}


class KubeApi:
    def __init__(self, http: httpx.Client) -> None:
        self.http = http
        self._resources: dict[tuple[str, str], Object] = {}

    def get(self, path: str) -> Object:
        return _body(self.http.get(path))

    def find(self, path: str) -> Object | None:
        """The object, or None where there is none."""
        response = self.http.get(path)
        return None if response.status_code == 404 else _body(response)

    def items(self, path: str, **params: str) -> list[Object]:
        """A collection's objects; none where its CRD is absent."""
        response = self.http.get(path, params=params)
        return [] if response.status_code == 404 else list(_body(response)["items"])

    def create(self, manifest: Object) -> Object:
        return _body(self.http.post(self.collection_of(manifest), json=manifest))

    def apply(self, manifest: Object, manager: str = "testbed") -> Object:
        """Server-side apply, taking over any field in conflict."""
        params = {"fieldManager": manager, "force": "true"}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return _body(self.http.patch(self.path_of(manifest), json=manifest, params=params, headers=headers))

    def patch(self, path: str, patch: Object) -> Object:
        return _body(self.http.patch(path, json=patch, headers={"Content-Type": "application/merge-patch+json"}))

    def set_status(self, path: str, status: Object) -> Object:
        return self.patch(f"{path}/status", {"status": status})

    def delete(self, path: str) -> None:
        """Delete an object or a whole collection, if it exists, with no grace period: no kubelet would end one."""
        response = self.http.delete(path, params={"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        if response.status_code != 404:
            checked(response)

    def path_of(self, manifest: Object) -> str:
        return f"{self.collection_of(manifest)}/{manifest['metadata']['name']}"

    def collection_of(self, manifest: Object) -> str:
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def discover() -> Object | None:
            served = (self.find(root) or {}).get("resources", [])
            return next((each for each in served if each["kind"] == kind and "/" not in each["name"]), None)

        if (version, kind) not in self._resources:
            self._resources[version, kind] = wait_until(discover, f"{version} {kind} to be served")
        resource = self._resources[version, kind]
        if resource["namespaced"]:
            root += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def add_crd(self, manifest: Object) -> None:
        """Apply a CRD and wait until its objects can be listed."""
        spec = self.apply(manifest)["spec"]
        version = next(each["name"] for each in spec["versions"] if each["served"])
        path = f"/apis/{spec['group']}/{version}/{spec['names']['plural']}"
        wait_until(lambda: self.http.get(path).is_success, f"{path} to be served")

    def add_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> Object:
        return self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})

    def add_node(
        self,
        name: str,
        allocatable: Mapping[str, str] | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        ready: bool = True,
        spec: Object | None = None,
    ) -> Object:
        """A node as its kubelet would register it. `allocatable` is laid over NODE_SIZE."""
        size = NODE_SIZE | dict(allocatable or {})
        conditions = [{"type": "Ready", "status": str(ready)}]
        return self.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": labels},
                "spec": spec,
                "status": {"capacity": size, "allocatable": size, "conditions": conditions},
            }
        )

    def add_pod(
        self,
        name: str,
        requests: Mapping[str, str] | None = None,
        *,
        node: str | None = None,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        phase: str | None = None,
        spec: Object | None = None,
    ) -> Object:
        """A pod with one container: Running when it has a node, else Pending. `spec` is laid over the pod's."""
        # Extended resources must have a limit equal to the request.
        resources = {"requests": requests, "limits": requests}
        containers = [{"name": "main", "image": "example.invalid/app", "resources": resources}]
        manifest = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, "labels": labels},
            "spec": {"nodeName": node, "containers": containers} | (spec or {}),
        }
        self.create(manifest)
        phase = phase or ("Running" if node else "Pending")
        conditions = [{"type": "Ready", "status": str(phase == "Running")}]
        return self.set_status(self.path_of(manifest), {"phase": phase, "conditions": conditions})


def _body(response: httpx.Response) -> Object:
    body: Object = checked(response).json()
    return body
