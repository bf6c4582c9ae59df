"""What the gateway adds, against the same API server reached directly: latency, throughput and memory.

The agent's tunnel ends at one replica. "By way of a peer" is through a second, which forwards to the first.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.figures import Figure, percentile
from benchmarks.workload import resident_mib, scratch_directory
from benchmarks.wrk import Call, requests_per_second
from registry.schema.gateway import proxy_path
from registry.schema.limits import KIB, MIB
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.kube import Etcd, KubeCluster
from testbed.registry import RegistryProcess

_MAPS = "/api/v1/namespaces/default/configmaps"
_SMALL, _LARGE = f"{_MAPS}/small", f"{_MAPS}/large"
_BINDING = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "gateway"},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
    "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "cluster-registry:role:admin"}],
}


@dataclass(frozen=True)
class _Way:
    """One way to the API server."""

    http: httpx.Client
    url: str
    token: str
    prefix: str = ""

    def milliseconds(self, method: str, count: int) -> float:
        samples = []
        for number in range(count):
            patch = {"data": {"by": f"{self.url} {number}"}} if method == "PATCH" else None
            headers = {"Content-Type": "application/merge-patch+json"} if patch else {}
            started = time.perf_counter()
            checked(self.http.request(method, self.prefix + _SMALL, json=patch, headers=headers))
            samples.append(1000 * (time.perf_counter() - started))
        return statistics.median(samples)

    def mib_per_second(self, count: int) -> float:
        started, plain = time.perf_counter(), {"Accept-Encoding": "identity"}
        size = sum(len(checked(self.http.get(self.prefix + _LARGE, headers=plain)).content) for _ in range(count))
        return size / MIB / (time.perf_counter() - started)

    def rate(self, seconds: int, scratch: Path) -> float:
        return requests_per_second(self.url, [Call("GET", self.prefix + _SMALL, self.token)], seconds, scratch)


def run(scale: float) -> list[Figure]:
    with scratch_directory() as scratch, ExitStack() as stack:
        etcd = Etcd(scratch)
        etcd.command.remove("--unsafe-no-fsync")  # The audit entry of a write is durable, so the write must be too.
        kube = stack.enter_context(KubeCluster(stack.enter_context(etcd), 1))
        holder, peer = (stack.enter_context(RegistryProcess(scratch)) for _ in range(2))
        kube.api.create(_BINDING)
        for name, size in (("small", 100), ("large", 900 * KIB)):
            checked(kube.api.http.post(_MAPS, json={"metadata": {"name": name}, "data": {"text": "x" * size}}))
        token = holder.join_token(autoApprove=True)
        agent = AgentProcess(holder.url, kube.kubeconfig, join_token=token, name="a", enable=["gateway"])
        stack.enter_context(agent).wait_until(lambda: peer.http.get(proxy_path("a") + _SMALL).is_success, "the gateway")

        direct = _Way(kube.api.http, kube.url, kube.token)
        through, relayed = (_Way(each.http, each.url, each.admin_token, proxy_path("a")) for each in (holder, peer))
        return [
            *_memory(through, holder, agent, max(10, min(int(250 * scale), 250))),
            *_speed(direct, {"through the gateway": through, "by way of a peer": relayed}, scale, scratch),
            *_other_callers(through, holder, scale),
        ]


def _speed(direct: _Way, others: dict[str, _Way], scale: float, scratch: Path) -> list[Figure]:
    count, seconds, figures = max(20, int(500 * scale)), max(1, int(10 * scale)), []
    for work, method in (("A small read", "GET"), ("A small write", "PATCH")):
        base = direct.milliseconds(method, count)
        figures.append(Figure(f"{work}, direct, median", base, "ms"))
        for name, way in others.items():
            figures.append(Figure(f"{work}, added {name}", way.milliseconds(method, count) - base, "ms"))
    for work, unit, rates in (
        ("Small reads", "a second", [way.rate(seconds, scratch) for way in (direct, *others.values())]),
        ("Large reads", "MiB a second", [way.mib_per_second(count // 2) for way in (direct, *others.values())]),
    ):
        figures.append(Figure(f"{work}, direct", rates[0], unit))
        for name, rate in zip(others, rates[1:], strict=True):
            figures.append(Figure(f"{work} {name}, to direct", rate / rates[0], "x"))
    return figures


def _memory(way: _Way, registry: RegistryProcess, agent: AgentProcess, watches: int) -> list[Figure]:
    processes = {"the registry": registry, "the agent": agent}
    way.milliseconds("GET", 5)
    before = {name: resident_mib(process) for name, process in processes.items()}
    watch = f"{way.prefix}{_MAPS}?watch=true&fieldSelector=metadata.name%3Dsmall"
    with ExitStack() as stack:
        for number in range(watches):
            if number % 100 == 0:  # A client keeps no more connections than that.
                http = stack.enter_context(registry.client(way.token))
            checked(stack.enter_context(http.stream("GET", watch)))
        return [
            Figure(f"Memory of {name} for each open watch", 1024 * (resident_mib(each) - before[name]) / watches, "KiB")
            for name, each in processes.items()
        ] + [Figure("Memory of the agent with its tunnel idle", before["the agent"], "MiB")]


def _other_callers(way: _Way, registry: RegistryProcess, scale: float) -> list[Figure]:
    """A heartbeat is answered from memory on the same event loop, as `/readyz` is."""

    def delays(count: int) -> list[float]:
        return [1000 * checked(registry.http.get("/readyz")).elapsed.total_seconds() for _ in range(count)]

    quiet, busy = delays(200), []
    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(way.mib_per_second, max(10, int(100 * scale))) for _ in range(4)]
        while not all(load.done() for load in loads):
            busy += delays(10)
        for load in loads:
            load.result()
    return [
        Figure("Another caller's request, p99, with the gateway idle", percentile(quiet, 99), "ms"),
        Figure("The same during four large reads at a time", percentile(busy, 99), "ms"),
    ]
