"""The agent's reconciler on a real API server, called by the test, with desired state from the real renderer."""

import itertools
from types import SimpleNamespace

from claims_agent.kube.api import KubeApi
from claims_agent.kube.install import ensure_crd
from claims_agent.work.applied_work import AppliedWorkStore
from claims_agent.work.apply import ApplyCache
from claims_agent.work.discovery import Discovery
from claims_agent.work.reconciler import WorkReconciler
from claims_agent.workers import StopSignal
from registry.delivery.rendering import Source
from registry.schema.work_protocol import Order
from registry.schema.works import WorkSpec
from testbed.http import checked
from testbed.processes import wait_until

_times = itertools.count(1)


class ClusterWork:
    """The work `web` of one namespace."""

    def __init__(self, kube, namespace, *, privileged=True):
        self.kube, self.api, self.namespace, self.privileged = kube, kube.api, namespace, privileged
        client, stop = KubeApi.connect(kube.kubeconfig), StopSignal()
        self._context = SimpleNamespace(
            kube=client, stop=stop, namespace="cluster-registry", ensure_crd=lambda crd: ensure_crd(client, crd, stop)
        )
        self._discovery = Discovery(client)

    def put(self, *manifests, share=None, placement="web", restores=None, **fields):
        spec = WorkSpec.model_validate({"placement": placement, "manifests": list(manifests), **fields})
        self._source = Source(self.namespace, "web", spec, self.privileged)
        return self.order("Apply", objects=self._source.render(share, ()), restores=restores)

    def reshare(self, share):
        """The same generation, with another share."""
        now = next(_times)
        self._order = self._order.replace(version=now, issued_at=now, objects=self._source.render(share, ()))
        return self.restart()

    @property
    def next_time(self):
        return self._order.version + 1

    @property
    def generation(self):
        return self._order.generation

    def order(self, action, **fields):
        now = next(_times)
        fields = {"generation": now} | fields
        fields |= {"version": now, "issued_at": now, "written_at": now, "privileged": self.privileged}
        self._order = Order(namespace=self.namespace, name="web", action=action, **fields)
        return self.restart()

    def restart(self):
        self._cache = ApplyCache()
        return self.reconcile()

    def reconcile(self):
        store = AppliedWorkStore(self._context)
        return WorkReconciler(self._context, self._discovery, store, self._order, self._cache).reconcile()

    def until(self, test):
        return wait_until(lambda: test(status := self.reconcile()) and status, "a status")

    def remove(self, **fields):
        status = self.order("Remove", **fields)
        return status if status.applied.holds else self.until(lambda status: status.applied.holds)

    def path(self, manifest):
        return self.api.path_of(manifest | {"metadata": {"namespace": self.namespace} | manifest["metadata"]})

    def find(self, manifest):
        return self.api.find(self.path(manifest))

    def create(self, manifest):
        return self.api.create(manifest | {"metadata": {"namespace": self.namespace} | manifest["metadata"]})

    def delete(self, manifest):
        checked(self.api.http.delete(self.path(manifest), params={"propagationPolicy": "Background"}))

    def edit(self, manifest, patch, manager="kubectl-edit", subresource=""):
        """A JSON Patch if `patch` is a list, and else a merge patch."""
        headers = {"Content-Type": f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"}
        url, params = self.path(manifest) + subresource, {"fieldManager": manager}
        checked(self.api.http.patch(url, json=patch, headers=headers, params=params))

    def scale(self, manifest, replicas, manager):
        self.edit(manifest, {"spec": {"replicas": replicas}}, manager, "/scale")

    def replicas(self, manifest):
        return self.find(manifest)["spec"]["replicas"]

    def set_ready(self, manifest, count):
        """As the workload's controller would."""
        counts = dict.fromkeys(("replicas", "readyReplicas", "updatedReplicas", "availableReplicas"), count)
        generation = self.find(manifest)["metadata"]["generation"]
        self.api.set_status(self.path(manifest), counts | {"observedGeneration": generation})
