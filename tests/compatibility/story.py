"""A fleet's life through an upgrade, told in the words of 0.1.0, on whatever runs the registry and the agents."""

from testbed.http import checked
from testbed.lab import workloads
from testbed.processes import wait_until
from tests.delivery.harness import WorksApi, holds
from tests.delivery.manifests import config_map, helm, named, secret

NAMESPACE = "shop"
ROOT = f"/v1/namespaces/{NAMESPACE}"
WORKS = ("web", "data", "team")
POOL_JOBS = 4
_APPS = f"/apis/apps/v1/namespaces/{NAMESPACE}"
_CORE = f"/api/v1/namespaces/{NAMESPACE}"
_COLLECTIONS = [
    *(f"{_APPS}/{kind}" for kind in ("deployments", "statefulsets", "daemonsets", "replicasets")),
    *(f"{_CORE}/{kind}" for kind in ("pods", "services", "secrets", "persistentvolumeclaims")),
    f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs",
    f"/apis/multicluster.x-k8s.io/v1beta1/namespaces/{NAMESPACE}/serviceimports",
]
_KEPT_FIELDS = {
    "clusters": ("name", "id", "membership", "labels", "taints", "clusterSet", "createdAt"),
    "clustersets": ("name",),
    "placements": ("name", "spec", "createdAt"),
    "works": ("name", "generation", "spec", "rights", "createdAt"),
    "job-pools": ("name", "spec", "createdAt"),
    "services": ("name", "type", "ports"),
    "tokens": ("id", "role", "namespaces"),
    "keys": ("id", "purpose"),
}


def _data():
    """The kinds whose pods or volumes an agent could most easily replace."""
    stateful, daemon = workloads.deployment("db"), workloads.deployment("node")
    stateful["spec"] |= {"serviceName": "db", "replicas": 1}
    volume = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    once = workloads.job("true") | {"metadata": {"name": "migrate"}}
    return [
        stateful | {"kind": "StatefulSet"},
        daemon | {"kind": "DaemonSet"},
        named("v1", "PersistentVolumeClaim", "data", spec=volume),
        secret("password", value="swordfish"),
        helm(once, "pre-install,pre-upgrade", policy="before-hook-creation"),
    ]


class Story:
    def __init__(self, http, clusters, logs=()):
        """`clusters` are the members. They are labelled env=prod, and their agents run works and services."""
        self.http, self.clusters, self.logs = http, clusters, logs
        self.works_api = WorksApi(http, NAMESPACE, logs)
        self._probes = 0

    def wait(self, condition, what):
        try:
            return wait_until(condition, what, 280, logs=self.logs)
        except TimeoutError as error:
            for work in self.get("/v1/works")["items"]:
                error.add_note(f"{work['name']}: {work['status']['conditions']}")
            raise

    def get(self, path):
        return checked(self.http.get(path)).json()

    def fill(self):
        for cluster in self.clusters:
            cluster.api.add_namespace(NAMESPACE)
            account = f"--serviceaccount={NAMESPACE}:default"
            cluster.kubectl("-n", NAMESPACE, "create", "rolebinding", "team", "--clusterrole=cluster-admin", account)
        checked(self.http.put("/v1/clustersets/edge", json={}))
        # Enough for a placement that is stored as patches, which 0.1.0 cannot read.
        declared = [{"name": f"edge-{number}", "clusterSet": "edge"} for number in range(120)]
        checked(self.http.post("/v1/clusters:import", json={"items": declared}))
        self.works_api.place("wide", clusterSets=["edge"], labelSelector="!away")
        evenly = [{"labelSelector": "env=prod", "weight": 1}]
        self.works_api.place("web", labelSelector="env=prod", replicas=2, requests={"cpu": "10m"}, weights=evenly)
        self.works_api.place("all", labelSelector="env=prod")

        note = [{"op": "add", "path": "/spec/template/metadata/annotations", "value": {"site": "first"}}]
        override = {"clusters": ["cluster-1"], "target": {"kind": "Deployment"}, "patch": note}
        self._put("web", *workloads.exported_server("web"), placement="web", overrides=[override])
        self._put("data", *_data())
        body = {"name": "team", "role": "scheduler", "namespaces": [NAMESPACE]}
        team = {"Authorization": f"Bearer {checked(self.http.post('/v1/tokens', json=body)).json()['token']}"}
        self._put("team", workloads.deployment("team"), headers=team, rollout={"maxClusters": 2})
        pool = {"placement": "all", "count": POOL_JOBS, "template": workloads.job("sleep 100000")}
        checked(self.http.put(f"{ROOT}/job-pools/batch", json=pool))

        self.wait(lambda: self.get(f"{ROOT}/job-pools/batch")["status"]["running"] == POOL_JOBS, "the pool's jobs")
        for cluster in self.clusters:
            self.wait(lambda: len(cluster.api.items(_COLLECTIONS[-1])) == 1, "the import")  # noqa: B023
        self.wait(lambda: len(self.pods()) == 5 * len(self.clusters) + POOL_JOBS, "every pod")

    def _put(self, name, *manifests, placement="all", **fields):
        self.works_api.put(*manifests, config_map(name, state="wanted"), name=name, placement=placement, **fields)

    def pods(self):
        return [(each, pod) for each in self.clusters for pod in each.api.items(f"{_CORE}/pods")]

    def state(self):
        """All that an upgrade must leave as it is, in the registry and on the members."""
        state = {}
        for kind, fields in _KEPT_FIELDS.items():
            for item in self.get(f"/v1/{kind}")["items"]:
                state[kind, item[fields[0]]] = {field: item[field] for field in fields}
        for name in ("web", "all", "wide"):
            state["decisions", name] = self.get(f"{ROOT}/placements/{name}")["status"]["decisions"]
        for cluster in self.clusters:
            for path in _COLLECTIONS:
                for item in cluster.api.items(path):
                    metadata, containers = item["metadata"], item.get("status", {}).get("containerStatuses", ())
                    state[cluster.name, path, metadata["name"]] = {
                        **{field: metadata.get(field) for field in ("uid", "deletionTimestamp")},
                        **{field: item.get(field) for field in ("spec", "data")},
                        "containers": [(each.get("containerID"), each["restartCount"]) for each in containers],
                    }
        return state

    def exercise(self, *replicas):
        """Has every agent look at every work again, and takes a work through its life by way of each replica."""
        for cluster in self.clusters:
            for name in WORKS:
                cluster.api.patch(f"{_CORE}/configmaps/{name}", {"data": {"state": "edited"}})
        for name in WORKS:
            self._wait_for_config_map(name, {"state": "wanted"})

        first, *others = replicas or [self.http]
        for creator, editor in zip([first, *others], [*others, first], strict=True):
            self._probes += 1
            name = f"probe-{self._probes}"
            for step, http in (("created", creator), ("edited", editor)):
                WorksApi(http, NAMESPACE).put(config_map(name, step=step), name=name, placement="all")
                self._wait_for_config_map(name, {"step": step})
            WorksApi(creator, NAMESPACE).delete(name)
            self._wait_for_config_map(name, None)
            self.wait(lambda: editor.get(f"{ROOT}/works/{name}").status_code == 404, "its end")  # noqa: B023
            self._relabel(creator, editor, "yes", 119)
            self._relabel(editor, creator, None, 120)

        for name in WORKS:
            self.works_api.until(lambda status: holds(status, "Applied"), name)
        for cluster in self.clusters:
            self.wait(lambda: self.get(f"/v1/clusters/{cluster.name}")["health"] == "Ready", "health")  # noqa: B023

    def _relabel(self, writer, reader, value, chosen):
        checked(writer.patch("/v1/clusters/edge-7", json={"labels": {"away": value}}))
        path = f"{ROOT}/placements/wide"
        self.wait(lambda: len(checked(reader.get(path)).json()["status"]["decisions"]) == chosen, "the decision")

    def _wait_for_config_map(self, name, data):
        def found():
            return [(each.api.find(f"{_CORE}/configmaps/{name}") or {}).get("data") for each in self.clusters]

        self.wait(lambda: found() == [data] * len(self.clusters), f"ConfigMap {name} to be {data}")
