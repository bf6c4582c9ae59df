"""Multi-cluster services: 1,000 services over 20 simulated members, then 500 headless pods between two real ones."""

import asyncio
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from benchmarks.figures import Figure
from benchmarks.simulator import Member, for_each, join_members, link_to
from registry.schema import jose
from registry.schema import service_exchange as exchange
from registry.schema.agent import ClusterState
from registry.schema.service_exchange import Endpoint, Export, Slice, SlicePort
from registry.schema.services import ServicePort
from testbed.agent import AgentProcess
from testbed.kube import Etcd, KubeCluster
from testbed.kube_api import Object
from testbed.processes import wait_until
from testbed.registry import RegistryProcess

SERVICES = 1_000
MEMBERS = 20
NAMESPACES = 5
ENDPOINTS = 10
PODS = 500
PODS_PER_SLICE = 100
CHANGES = 20

_MCS = "multicluster.x-k8s.io/v1beta1"
_LATENCY = "about 2 s"


def run(scale: float) -> list[Figure]:
    services, pods = max(MEMBERS, round(SERVICES * scale)), max(PODS_PER_SLICE, round(PODS * scale))
    with TemporaryDirectory() as directory, RegistryProcess(Path(directory), lease_seconds=600) as registry:
        return asyncio.run(_simulated(registry, services)) + _real(registry, Path(directory), services, pods)


class _Exporter:
    def __init__(self, member: Member, keys: list[str]) -> None:
        self.member, self.keys = member, keys
        self.sequence = self.revision = 0

    async def publish(self, exports: dict[str, Export | None], slices: dict[str, Slice | None]) -> None:
        member = self.member
        self.sequence += 1
        publication = exchange.Publication(
            id=member.name, run=member.run, epoch=member.epoch, sequence=self.sequence, exports=exports, slices=slices
        )
        signed = jose.sign(publication, member.key, exchange.PUBLICATION_TYPE)
        if refused := (await member.call("POST", exchange.EXPORTS_PATH, {"publication": signed}))["refused"]:
            raise RuntimeError(f"refused: {refused}")

    async def publish_all(self) -> None:
        export = Export(ports=(ServicePort(name="http", port=80),), created_at=datetime.now(UTC))
        for start in range(0, len(self.keys), exchange.MAX_PUBLICATION_ITEMS):
            keys = self.keys[start : start + exchange.MAX_PUBLICATION_ITEMS]
            await self.publish(dict.fromkeys(keys, export), {f"{key}/one": _slice(0) for key in keys})

    async def list_imports(self) -> int:
        """Gives the bytes that it took."""
        pages = [await self.member.call("GET", exchange.IMPORTS_PATH)]
        while after := pages[-1]["continue"]:
            pages.append(await self.member.call("GET", exchange.IMPORTS_PATH, params={"continue": after}))
        self.revision = pages[0]["revision"]
        return len(orjson.dumps(pages))

    async def poll(self) -> Any:
        params = {"since": self.revision, "waitSeconds": exchange.MAX_WAIT_SECONDS}
        changes = await self.member.call("GET", exchange.IMPORT_CHANGES_PATH, params=params)
        self.revision = changes["revision"]
        return changes


def _slice(version: int) -> Slice:
    addresses = [f"10.{version}.0.1", *(f"10.0.1.{number}" for number in range(1, ENDPOINTS))]
    return Slice(ports=(SlicePort(port=80, target=8080),), endpoints=tuple(map(Endpoint, addresses)))


async def _simulated(registry: RegistryProcess, services: int) -> list[Figure]:
    keys = [f"team-{number % NAMESPACES}/service-{number}" for number in range(services)]
    async with link_to(registry) as link:
        members = await join_members(link, {f"member-{number}": ClusterState() for number in range(MEMBERS)})
        source, *others = everyone = [_Exporter(each, keys[n::MEMBERS]) for n, each in enumerate(members)]
        started = time.perf_counter()
        await for_each(everyone, _Exporter.publish_all)
        published = time.perf_counter()
        sizes = await asyncio.gather(*(each.list_imports() for each in everyone))
        listed = time.perf_counter()

        delays, deltas = [], []
        for version in range(1, CHANGES + 1):
            polls = asyncio.gather(*(each.poll() for each in others))
            await asyncio.sleep(0.1)  # So that the polls are waiting, as they would be.
            changed = time.perf_counter()
            await source.publish({}, {f"{source.keys[0]}/one": _slice(version)})
            deltas += await polls
            delays.append(time.perf_counter() - changed)
    subject = f"{services:,} services over {MEMBERS} simulated members"
    return [
        Figure(f"{subject}: publishing all", published - started, "s"),
        Figure(f"{subject}: every member lists all", listed - published, "s"),
        Figure(f"{subject}: an endpoint's change reaches all, median", median(delays), "s", _LATENCY),
        Figure(f"{subject}: largest delta", max(len(d["slices"]) + len(d["services"]) for d in deltas), "objects", "1"),
        Figure(f"{subject}: a full listing's bytes over a delta's", sizes[1] / len(orjson.dumps(deltas[-1])), "x"),
    ]


def _real(registry: RegistryProcess, directory: Path, services: int, pods: int) -> list[Figure]:
    """The real members join the same set, so they also carry the simulated members' services."""
    with ExitStack() as stack:
        source, importer = clusters = stack.enter_context(Etcd(directory / "kube")).start_clusters(2)
        token = registry.join_token(autoApprove=True, uses=2)
        agents = [
            AgentProcess(registry.url, each.kubeconfig, join_token=token, enable=["services"]) for each in clusters
        ]
        wait = partial(wait_until, logs=[stack.enter_context(agent) for agent in agents])

        for start in range(0, pods, PODS_PER_SLICE):
            source.api.apply(_pod_slice(start, pods, ready=True))
        spec = {"clusterIP": "None", "ports": [{"name": "sql", "port": 5432}]}
        source.api.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": spec})
        source.api.create({"apiVersion": _MCS, "kind": "ServiceExport", "metadata": {"name": "db"}})
        wait(lambda: _ready_count(_imported_slices(importer)) == pods, "the import")

        delays, rewritten = [], []
        for number in range(CHANGES):
            before, ready = _imported_slices(importer), bool(number % 2)
            changed = time.perf_counter()
            source.api.apply(_pod_slice(0, pods, ready=ready))
            wait(partial(_has_ready, importer, pods if ready else pods - 1), "the change")
            delays.append(time.perf_counter() - changed)
            rewritten.append(sum(each not in before for each in _imported_slices(importer)))

        started, count = time.perf_counter(), len(range(0, services, NAMESPACES))
        importer.api.add_namespace("team-0")
        last = max(f"service-{number}" for number in range(0, services, NAMESPACES))  # Imports are made in name order.
        wait(lambda: importer.api.find(f"/apis/{_MCS}/namespaces/team-0/serviceimports/{last}"), "the imports")
        rate = count / (time.perf_counter() - started)
    subject = f"Headless service of {pods} pods, between real API servers"
    return [
        Figure(f"{subject}: an endpoint's change arrives, median", median(delays), "s", _LATENCY),
        Figure(f"{subject}: an endpoint's change arrives, worst of {CHANGES}", max(delays), "s", _LATENCY),
        Figure(f"{subject}: most slices rewritten by one change", max(rewritten), "slices", "1"),
        Figure(f"Importing {count} services into a new namespace", rate, "/s"),
    ]


def _pod_slice(start: int, pods: int, *, ready: bool) -> Object:
    """`ready` is of its first pod."""
    endpoints = [
        {
            "addresses": [f"10.8.{n // 250}.{n % 250}"],
            "hostname": f"db-{n}",
            "conditions": {"ready": ready or n > start},
        }
        for n in range(start, min(start + PODS_PER_SLICE, pods))
    ]
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": f"db-{start}", "labels": {"kubernetes.io/service-name": "db"}},
        "addressType": "IPv4",
        "ports": [{"name": "sql", "port": 5432}],
        "endpoints": endpoints,
    }


def _imported_slices(kube: KubeCluster) -> list[Object]:
    return kube.api.items(
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", labelSelector="cluster-registry/import=db"
    )


def _ready_count(slices: list[Object]) -> int:
    return sum(endpoint["conditions"]["ready"] for each in slices for endpoint in each["endpoints"])


def _has_ready(kube: KubeCluster, count: int) -> bool:
    return _ready_count(_imported_slices(kube)) == count
