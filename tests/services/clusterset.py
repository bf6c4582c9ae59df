"""Real API servers, each with a real agent, as members of one set."""

import json

from testbed.kube_api import CRDS
from testbed.processes import wait_until
from testbed.tools import CHECKOUT

UPSTREAM = CHECKOUT.parent / "shared" / "crds"
PORT = {"name": "http", "port": 80, "protocol": "TCP"}


def condition(item, type_):
    """Its status and reason."""
    found = [each for each in (item or {}).get("status", {}).get("conditions", []) if each["type"] == type_]
    return (found[0]["status"], found[0]["reason"]) if found else None


class Site:
    """One member, seen through one namespace."""

    def __init__(self, name, kube, agent, namespace="default"):
        self.name, self.kube, self.agent, self.namespace = name, kube, agent, namespace
        self.api = kube.api
        self.id = kube.uid
        self.version = wait_until(self._served_version, "the CRDs", logs=[agent])

    def _served_version(self):
        crd = self.api.find(f"{CRDS}/serviceimports.multicluster.x-k8s.io")
        return crd and "multicluster.x-k8s.io/" + max(each["name"] for each in crd["spec"]["versions"])

    def path(self, plural, name=""):
        root = {"services": "api/v1", "endpointslices": "apis/discovery.k8s.io/v1"}.get(plural, f"apis/{self.version}")
        return f"/{root}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def put(self, version, kind, name, metadata=None, **fields):
        metadata = {"name": name, "namespace": self.namespace, **(metadata or {})}
        return self.api.apply({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})

    def put_service(self, name="web", metadata=None, **spec):
        return self.put("v1", "Service", name, metadata, spec={"ports": [PORT]} | spec)

    def put_slice(self, *endpoints, service="web", name="one", ports=({"name": "http", "port": 8080},)):
        return self.put(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            f"{service}-{name}",
            {"labels": {"kubernetes.io/service-name": service}},
            addressType="IPv4",
            ports=ports,
            endpoints=[each if isinstance(each, dict) else {"addresses": [each]} for each in endpoints],
        )

    def put_export(self, name="web", annotations=None, **spec):
        return self.put(self.version, "ServiceExport", name, {"annotations": annotations or {}}, spec=spec)

    def export(self, *endpoints, name="web", **spec):
        self.put_service(name, **spec)
        self.put_slice(*endpoints, service=name)
        self.put_export(name)
        self.wait_for_export("Ready", "True", "Exported", name)

    def unexport(self, name="web"):
        self.api.delete(self.path("serviceexports", name))

    def imported(self, name="web"):
        return self.api.find(self.path("serviceimports", name))

    def made(self, plural, name="web"):
        return self.api.items(self.path(plural), labelSelector=f"multicluster.kubernetes.io/service-name={name}")

    def addresses(self, name="web"):
        slices = self.made("endpointslices", name)
        return {endpoint["addresses"][0] for each in slices for endpoint in each["endpoints"] or ()}

    def wait(self, holds, what):
        return self.agent.wait_until(holds, f"{what} in {self.name}")

    def wait_for_export(self, type_, status, reason, name="web"):
        """Gives the condition's message."""
        path = self.path("serviceexports", name)
        self.wait(lambda: condition(self.api.get(path), type_) == (status, reason), f"{type_} {reason}")
        return next(each["message"] for each in self.api.get(path)["status"]["conditions"] if each["type"] == type_)

    def wait_for_import(self, name="web", ready=("True", "Ready"), **spec):
        def matching():
            found = self.imported(name)
            return condition(found, "Ready") == ready and spec.items() <= found["spec"].items() and found

        return self.wait(matching, f"the import of {name} with {spec}")

    def wait_for_addresses(self, *addresses, name="web"):
        self.wait(lambda: self.addresses(name) == set(addresses), f"the endpoints {addresses}")

    def wait_until_clean(self, name="web"):
        self.wait(
            lambda: not (self.imported(name) or self.made("services", name) or self.made("endpointslices", name)),
            f"the end of {name}",
        )

    def events(self, event):
        lines = [json.loads(line) for line in self.agent.output().splitlines() if line.startswith("{")]
        return [line for line in lines if line["event"] == event]
