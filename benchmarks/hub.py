"""The baseline that users run today: kube-apiserver with its watch cache over etcd, a profile and a Lease a cluster."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workload import resident_mib
from benchmarks.wrk import Call, requests_per_second
from testbed.http import checked
from testbed.kube import Etcd, KubeCluster

_GROUP = "multicluster.x-k8s.io"
_PROFILES = f"/apis/{_GROUP}/v1alpha1/namespaces/default/clusterprofiles"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
_ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"clusterprofiles.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {"plural": "clusterprofiles", "kind": "ClusterProfile"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": _ANY_OBJECT}}],
    },
}


@dataclass(frozen=True)
class HubFigures:
    lists_per_second: float
    lease_patches_per_second: float
    resident_mib: float


def measure_hub(fleet: Sequence[dict[str, Any]], seconds: int, scratch: Path) -> HubFigures:
    """Its fleet holds still while it is measured, which favours it."""
    etcd = Etcd(scratch)
    # The testbed trades durability and memory for speed; a real hub has neither trade.
    etcd.command.remove("--unsafe-no-fsync")
    etcd.env = {}
    with etcd:
        hub = KubeCluster(etcd, 1, ["--watch-cache=true"])
        hub.env = {}
        with hub:
            load_hub(hub, fleet)
            paths = (f"{_PROFILES}?labelSelector=team%3Dteam-{team:02}&resourceVersion=0" for team in range(100))
            lists = requests_per_second(hub.url, (Call("GET", path, hub.token) for path in paths), seconds, scratch)
            memory = resident_mib(etcd, hub)
            renewals = (_renewal(fleet[turn % len(fleet)]["name"], turn, hub.token) for turn in range(2 * len(fleet)))
            return HubFigures(lists, requests_per_second(hub.url, renewals, seconds, scratch), memory)


def load_hub(hub: KubeCluster, fleet: Sequence[dict[str, Any]]) -> None:
    hub.api.add_crd(_CRD)

    def add(cluster: dict[str, Any]) -> None:
        profile = {
            "apiVersion": f"{_GROUP}/v1alpha1",
            "kind": "ClusterProfile",
            "metadata": {"name": cluster["name"], "labels": cluster["labels"]},
            "spec": {"displayName": cluster["name"], "clusterManager": {"name": "hub"}},
            "status": {"properties": [{"name": name, "value": value} for name, value in cluster["claims"].items()]},
        }
        lease = {"metadata": {"name": cluster["name"]}, "spec": {"holderIdentity": cluster["name"]}}
        checked(hub.api.http.post(_PROFILES, json=profile))
        checked(hub.api.http.post(_LEASES, json=lease))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, fleet))
    hub.wait_until(lambda: len(hub.api.get(f"{_PROFILES}?resourceVersion=0")["items"]) == len(fleet), "the hub's cache")


def _renewal(name: str, turn: int, token: str) -> Call:
    patch = {"spec": {"renewTime": f"2026-01-01T00:00:00.{turn:06}Z"}}
    return Call("PATCH", f"{_LEASES}/{name}", token, json.dumps(patch), "application/merge-patch+json")
