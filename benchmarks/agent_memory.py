"""The agent's peak memory and heartbeat gaps in a small cluster and a very large one.

The agent, the registry and the API server are real. Nodes, pods and devices come from a front that makes them up, at
about 6 KB each, and that expires the first pod watch so that the peak includes listing everything a second time.
"""

import itertools
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx
import orjson

from benchmarks.figures import Figure
from testbed.agent import AgentProcess
from testbed.kube import Etcd, KubeCluster
from testbed.registry import RegistryProcess

LEASE_SECONDS = 4

_BULK: dict[str, Any] = {
    "managedFields": [{"fieldsV1": {f"f:field-{number}": {"f:value": {}} for number in range(200)}}]
}


def make_node(number: int) -> dict[str, Any]:
    size = {"cpu": str(16 << number % 3), "memory": f"{(64 << 20 + number % 3) - number % 97}Ki", "pods": "110"}
    name = f"node-{number}.compute.internal"
    return {
        "metadata": {"name": name, "labels": node_labels(name, number)} | _BULK,
        "spec": {"taints": [] if number % 10 else [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]},
        "status": {"allocatable": size},
    }


def node_labels(name: str, number: int) -> dict[str, str]:
    """As many as a cloud provider, Karpenter and Node Feature Discovery together put on a node: about 110."""
    family, arch = number % 13, ("amd64", "arm64")[number % 13 > 9]
    instance_type, zone = f"m{family}.{4 << number % 3}xlarge", f"eu-west-1{'abc'[number // 3 % 3]}"
    return {
        "kubernetes.io/hostname": name,
        "example.com/instance-id": f"i-{number:017x}",
        "topology.kubernetes.io/region": "eu-west-1",
        "karpenter.sh/nodepool": f"pool-{number % 5}",
        "karpenter.sh/capacity-type": ("spot", "on-demand")[number % 7 > 3],
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/arch": arch for prefix in ("", "beta.")},
        **{f"{prefix}.kubernetes.io/instance-type": instance_type for prefix in ("node", "beta")},
        **{f"{prefix}.kubernetes.io/zone": zone for prefix in ("topology", "failure-domain.beta")},
        **{f"karpenter.k8s.aws/instance-detail-{each}": f"{instance_type}-{each}" for each in range(14)},
        **{f"feature.node.kubernetes.io/cpu-cpuid.FLAG{each}": "true" for each in range(77 + family)},
    }


def make_pod(number: int, nodes: int) -> dict[str, Any]:
    requests = {"cpu": f"{50 + number % 301}m", "memory": f"{64 * (1 + number % 11)}Mi"}
    return {
        "metadata": {"name": f"checkout-api-5d9c7b8f6-{number:06}", "namespace": f"team-{number % 200}"} | _BULK,
        "spec": {
            "nodeName": f"node-{number % nodes}.compute.internal",
            "containers": [{"name": "app", "resources": {"requests": requests}}],
        },
    }


def make_devices(nodes: int) -> dict[str, tuple[int, Callable[[int], object]]]:
    """Eight GPUs on every tenth node, offered through dynamic resource allocation, and a claim on each."""
    selector = {"cel": {"expression": "device.attributes['gpu.example.com'].type == 'gpu'"}}
    device_class = {
        "metadata": {"name": "gpu", "creationTimestamp": "2026-01-01T00:00:00Z"},
        "spec": {"extendedResourceName": "example.com/gpu", "selectors": [selector]},
    }

    def make_slice(number: int) -> object:
        node = f"node-{10 * number}.compute.internal"
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": f"gpu-{each}", "attributes": {"type": {"string": "gpu"}}} for each in range(8)]
        spec = {"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": devices}
        return {"metadata": {"name": node} | _BULK, "spec": spec}

    def make_claim(number: int) -> object:
        pool = f"node-{number // 8 * 10}.compute.internal"
        results = [{"driver": "gpu.example.com", "pool": pool, "device": f"gpu-{number % 8}"}]
        metadata = {"name": f"claim-{number}", "namespace": "team"}
        return {"metadata": metadata | _BULK, "status": {"allocation": {"devices": {"results": results}}}}

    root, slices = "/apis/resource.k8s.io/v1", nodes // 10
    return {
        f"{root}/deviceclasses": (min(slices, 1), lambda _: device_class),
        f"{root}/resourceslices": (slices, make_slice),
        f"{root}/resourceclaims": (8 * slices, make_claim),
    }


class Front(ThreadingHTTPServer):
    """Passes requests on to `upstream`, noting when, except for the collections that it makes up."""

    def __init__(self, upstream: httpx.Client, made_up: dict[str, tuple[int, Callable[[int], object]]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.made_up = upstream, made_up
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen: list[tuple[str, float]] = []
        self.pod_watches = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """The agent hangs up when it stops."""


class _Handler(BaseHTTPRequestHandler):
    server: Front
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.seen.append((url.path, time.monotonic()))
        if url.path not in self.server.made_up:
            self._forward()
        elif "watch" not in query:
            count, make = self.server.made_up[url.path]
            start = int(query.get("continue", 0))
            end = min(start + int(query["limit"]), count)
            metadata = {"resourceVersion": "1", "continue": str(end) if end < count else ""}
            self._reply(200, [orjson.dumps({"metadata": metadata, "items": list(map(make, range(start, end)))})])
        else:
            self.server.pod_watches += url.path.endswith("pods")
            if url.path.endswith("pods") and self.server.pod_watches == 1:
                self._reply(410, [b"{}"])
            else:
                time.sleep(int(query["timeoutSeconds"]))
                self._reply(200, [])

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        with self.server.upstream.stream(self.command, self.path, content=body, headers=headers) as reply:
            self._reply(reply.status_code, reply.iter_bytes())

    def _reply(self, status: int, chunks: Any) -> None:
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in itertools.chain(filter(None, chunks), [b""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, format: str, *args: object) -> None:
        pass


def measure(registry: RegistryProcess, kube: KubeCluster, nodes: int, pods: int) -> tuple[float, float, float]:
    """Peak MiB, seconds to the first report, and the longest gap between heartbeats in intervals."""
    made_up: dict[str, tuple[int, Callable[[int], object]]] = {
        "/api/v1/nodes": (nodes, make_node),
        "/api/v1/pods": (pods, lambda number: make_pod(number, nodes)),
        **make_devices(nodes),
    }
    with Front(kube.api.http, made_up) as api, Front(registry.client(), {}) as hub:
        config = json.loads(kube.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": api.url}
        kubeconfig = kube.kubeconfig.with_name("front.kubeconfig")
        kubeconfig.write_text(json.dumps(config))
        free_slots, started = str(110 * nodes - pods), time.monotonic()

        def reported() -> bool:
            room = registry.http.get("/v1/clusters/measured/room")
            return room.is_success and room.json()["free"].get("pods") == free_slots

        with AgentProcess(
            hub.url, kubeconfig, join_token=registry.join_token(autoApprove=True), name="measured"
        ) as agent:
            agent.wait_until(reported, "the first report", timeout=600)
            first_report = time.monotonic() - started
            agent.wait_until(lambda: api.pod_watches > 1, "the second list", timeout=600)
            time.sleep(LEASE_SECONDS)
            status = dict(line.split(":", 1) for line in Path(f"/proc/{agent.pid}/status").read_text().splitlines())
            beats = [at for path, at in hub.seen if path == "/v1/agent/heartbeat"]
            agent.leave()
        api.shutdown()
        hub.shutdown()
    gap = max(later - earlier for earlier, later in itertools.pairwise(beats)) / (LEASE_SECONDS / 4)
    return int(status["VmHWM"].split()[0]) / 1024, first_report, gap


def run(scale: float) -> list[Figure]:
    figures = []
    with (
        TemporaryDirectory() as directory,
        Etcd(Path(directory)) as etcd,
        RegistryProcess(Path(directory), lease_seconds=LEASE_SECONDS) as registry,
    ):
        kube = etcd.start_cluster()
        for nodes, pods, bound in ((3, 50, 100), (max(1, int(5_000 * scale)), int(100_000 * scale), 200)):
            peak, first_report, gap = measure(registry, kube, nodes, pods)
            size = f"Agent, {nodes:,} nodes and {pods:,} pods"
            figures += [
                Figure(f"{size}: peak memory", peak, "MiB", f"at most {bound}"),
                Figure(f"{size}: longest gap between heartbeats", gap, "intervals", "under 2; a lease is 4"),
                Figure(f"{size}: from start to first report", first_report, "s"),
            ]
    return figures
