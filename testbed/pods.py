"""Runs a chart's pod as a local process, in place of a kubelet.

Volumes become directories, the image becomes this checkout, the ServiceAccount becomes a kubeconfig, and 0.0.0.0
becomes loopback. The arguments, variables and probes are the pod's own.
"""

import base64
import re
import subprocess
from pathlib import Path

import httpx

from testbed import agent, registry
from testbed.kube import KubeCluster
from testbed.kube_api import Object
from testbed.processes import Process, checkout_env, run

PROGRAMS = {"cluster-registry": registry.COMMAND, "claims-agent": agent.COMMAND}
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


class PodProcess(Process):
    """`root` stands for the container's file system, so pods given one root share their volumes."""

    def __init__(self, kube: KubeCluster, pod: Object, root: Path) -> None:
        self.root = root
        self._kube = kube
        self._namespace = pod["metadata"]["namespace"]
        [self._container] = pod["spec"]["containers"]
        self._mounts = {mount["name"]: mount["mountPath"] for mount in self._container["volumeMounts"]}
        for volume in pod["spec"]["volumes"]:
            self._mount(volume)

        env = checkout_env() | {each["name"]: self._local(each["value"]) for each in self._container.get("env", [])}
        if account := pod["spec"].get("serviceAccountName"):
            env["KUBECONFIG"] = str(kube.service_account_kubeconfig(self._namespace, account))
        program, *arguments = self._container["command"] + self._container["args"]
        super().__init__([*PROGRAMS[program], *map(self._local, arguments)], root / "pod.log", env=env)

    def ready(self) -> bool:
        return all(self._passes(self._container[probe]["httpGet"]) for probe in PROBES if probe in self._container)

    def exec(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """As `kubectl exec` would."""
        return run(*PROGRAMS[program], *map(self._local, arguments), env=self.env)

    def _passes(self, probe: Object) -> bool:
        ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        url = f"{probe['scheme'].lower()}://127.0.0.1:{ports[probe['port']]}{probe['path']}"
        try:
            return httpx.get(url, verify=False, trust_env=False).is_success  # A kubelet does not verify either.
        except httpx.TransportError:
            return False

    def _local(self, text: str) -> str:
        mounted = "|".join(map(re.escape, self._mounts.values()))
        text = re.sub(f"(^|=)({mounted})(?=/|$)", lambda found: f"{found[1]}{self.root}{found[2]}", text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def _mount(self, volume: Object) -> None:
        directory = self.root / self._mounts[volume["name"]].lstrip("/")
        directory.mkdir(parents=True, exist_ok=True)
        if claim := volume.get("persistentVolumeClaim"):
            self._kube.api.get(f"/api/v1/namespaces/{self._namespace}/persistentvolumeclaims/{claim['claimName']}")
        if projected := volume.get("projected"):
            for stale in directory.iterdir():
                stale.unlink()
            for source in projected.get("sources") or []:
                for name, content in self._project(source).items():
                    (directory / name).write_bytes(content)
                    (directory / name).chmod(projected["defaultMode"])

    def _project(self, source: Object) -> dict[str, bytes]:
        [(kind, reference)] = source.items()
        path = f"/api/v1/namespaces/{self._namespace}/{kind.lower()}s/{reference['name']}"
        if reference.get("optional") and not self._kube.api.find(path):
            return {}
        data = self._kube.api.get(path)["data"]
        items = reference.get("items") or [{"key": key, "path": key} for key in data]
        items = [item for item in items if item["key"] in data or not reference.get("optional")]
        decode = base64.b64decode if kind == "secret" else str.encode
        return {item["path"]: decode(data[item["key"]]) for item in items}
