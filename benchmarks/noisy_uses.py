"""The uses that `noisy_callers` tries. Each prepares what it needs, and returns the load itself, not yet started."""

import asyncio
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from benchmarks.simulator import Link, for_each, join_members
from registry.schema.agent import ClusterState
from registry.schema.limits import KIB, MAX_BODY_BYTES, MAX_JSON_VALUES, MAX_YAML_NODES
from registry.schema.works import MAX_WORK_BYTES
from testbed.fleet import make_fleet
from testbed.registry import RegistryProcess

Load = Coroutine[Any, Any, object]

_NOISY = "/v1/namespaces/noisy"
_QUERY, _IMPORT = "/v1/placements:query", "/v1/clusters:import"
_EVERYWHERE = {"replicas": 1_000_000, "requests": {"cpu": "1m"}}
_POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "solver:1"}]}


@dataclass
class NoisyCaller:
    registry: RegistryProcess
    link: Link
    token: str
    clusters: list[str]
    statuses: Counter[int] = field(default_factory=Counter)
    last_refusal: bytes = b""
    made: set[str] = field(default_factory=set)
    """Paths to delete afterwards, so that the next use meets the same fleet."""

    async def send(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> None:
        data = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        if method == "PUT":
            self.made.add(path.partition("?")[0])
        with suppress(aiohttp.ClientConnectionError):  # A large body that is refused early may be cut off.
            async with self.link.session.request(method, path, data=data, headers=headers) as response:
                content = await response.read()
            self.statuses[response.status] += 1
            if response.status >= 400 and response.status not in (401, 429):
                self.last_refusal = content[:300]

    async def flood(self, method: str, requests: Iterable[tuple[str, object]], at_once: int = 80) -> None:
        await for_each(requests, lambda request: self.send(method, *request), at_once)

    async def leave_unread(self, paths: Iterable[str]) -> None:
        """Ask for each on a connection of its own, and read only the status line."""
        tls, opened = ssl.create_default_context(cafile=self.registry.ca_file), []

        async def ask(path: str) -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.registry.port, ssl=tls)
            opened.append(writer)
            writer.write(f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {self.token}\r\n\r\n".encode())
            status = int((await reader.readline()).split()[1])
            self.statuses[status] += 1

        try:
            await asyncio.gather(*map(ask, paths))
            await asyncio.Event().wait()
        finally:
            for writer in opened:
                writer.transport.abort()

    async def make(self, path: str, body: dict[str, Any]) -> Any:
        self.made.add(path)
        return await self.link.as_admin("PUT", path, body)

    async def clean_up(self) -> None:
        async def delete(path: str) -> None:
            headers = {"Authorization": f"Bearer {self.link.admin_token}"}
            params = {"orphan": "true"} if "/works/" in path else {}
            async with self.link.session.delete(path, params=params, headers=headers):
                pass

        await for_each((path for path in self.made if "/works/" in path), delete)
        await for_each(self.made, delete)


@dataclass(frozen=True)
class Use:
    name: str
    role: str
    prepare: Callable[[NoisyCaller], Awaitable[Load]]
    status: int
    """That at least one reply must have."""
    target: str


USES: list[Use] = []


def _use(
    name: str, role: str, status: int = 200, target: str = "about 1"
) -> Callable[[Callable[[NoisyCaller], Awaitable[Load]]], None]:
    return lambda prepare: USES.append(Use(name, role, prepare, status, target))


async def waiting_pools(link: Link, namespace: str, count: int) -> None:
    """They wait because no cluster has a live agent."""
    spec = {"placement": "batch", "count": 10, "template": {"spec": {"template": {"spec": _POD}}}}
    await link.as_admin("PUT", f"/v1/namespaces/{namespace}/placements/batch", {})
    await for_each(range(count), lambda n: link.as_admin("PUT", f"/v1/namespaces/{namespace}/job-pools/p{n}", spec))


def _claims(version: int) -> dict[str, str]:
    return {f"c{number}": f"{version:08}" * 12_500 for number in range(10)}


def _work(version: int, size: int) -> dict[str, Any]:
    data = {"text": f"{version:08}" * (size // 64)}
    manifests = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"m{n}"}, "data": data} for n in range(8)
    ]
    return {"placement": "all", "manifests": manifests}


@_use("151 lists of every cluster, unread", "viewer")
async def _unread_lists(caller: NoisyCaller) -> Load:
    return caller.leave_unread(["/v1/clusters?limit=10000"] * 151)


@_use("Rooms, profiles and Prometheus targets, 100 each, unread", "viewer")
async def _unread_views(caller: NoisyCaller) -> Load:
    profiles = "/apis/multicluster.x-k8s.io/v1alpha1/clusterprofiles"
    return caller.leave_unread(["/v1/rooms?limit=10000", profiles, "/v1/prometheus/targets"] * 100)


@_use("A watch for every five clusters, from before 25 versions of a placement on all, unread", "viewer")
async def _old_watches(caller: NoisyCaller) -> Load:
    since = (await caller.make(f"{_NOISY}/placements/all", {}))["revision"]
    for version in range(1, 26):
        await caller.make(f"{_NOISY}/placements/all", {"replicas": version * 100_000, "clusters": caller.clusters})
    decisions = f"/apis/multicluster.x-k8s.io/v1alpha1/placementdecisions?watch=true&resourceVersion={since}99999"
    return caller.leave_unread([f"/v1/watch?since={since}", decisions] * (len(caller.clusters) // 10))


@_use("80 PUTs of a placement on every cluster", "scheduler")
async def _large_puts(caller: NoisyCaller) -> Load:
    return caller.flood("PUT", ((f"{_NOISY}/placements/p{n}", _EVERYWHERE) for n in range(80)))


@_use("The same as dry runs", "scheduler")
async def _dry_runs(caller: NoisyCaller) -> Load:
    return caller.flood("PUT", ((f"{_NOISY}/placements/p{n}?dryRun=true", _EVERYWHERE) for n in range(80)))


@_use("Preempting on 128 clusters", "scheduler")
async def _preemption(caller: NoisyCaller) -> Load:
    rules = {"requests": {"cpu": "1"}, "allowPartial": True, "replicas": 2**31 - 1}
    await caller.make(f"{_NOISY}/placements/low", rules | {"preemptible": True, "priority": -1})
    return caller.flood("PUT", [(f"{_NOISY}/placements/high", rules)])


@_use("Simulating the loss of half the fleet under 5 such placements", "viewer")
async def _simulations(caller: NoisyCaller) -> Load:
    for number in range(5):
        await caller.make(f"{_NOISY}/placements/p{number}", _EVERYWHERE)
    return caller.flood("POST", [("/v1/placements:simulate", {"lose": "env=prod"})] * 80)


@_use("Explained queries, each with a new expression", "viewer")
async def _expressions(caller: NoisyCaller) -> Load:
    expression = 'cluster.labels.all(k, cluster.labels[k] + k != "{}")'
    return caller.flood("POST", ((_QUERY, {"explain": True, "expression": expression.format(n)}) for n in range(80)), 4)


@_use("Scores for every cluster, again and again", "scheduler")
async def _scores(caller: NoisyCaller) -> Load:
    values = ({"values": dict.fromkeys(caller.clusters, n)} for n in range(1000))
    return caller.flood("PUT", ((f"{_NOISY}/scores/s{n % 32}", each) for n, each in enumerate(values)), 60)


@_use("Works of 4 MiB for every cluster", "scheduler")
async def _works(caller: NoisyCaller) -> Load:
    await caller.make(f"{_NOISY}/placements/all", {})
    return caller.flood("PUT", ((f"{_NOISY}/works/w{n}", _work(n, MAX_WORK_BYTES - 4 * KIB)) for n in range(8)))


@_use("500 reads at once of a work and a placement on every cluster", "viewer")
async def _single_reads(caller: NoisyCaller) -> Load:
    await caller.make(f"{_NOISY}/placements/all", {})
    await caller.make(f"{_NOISY}/works/w", _work(0, KIB))
    return caller.flood("GET", [(f"{_NOISY}/works/w", None), (f"{_NOISY}/placements/all", None)] * 250, 500)


@_use("Previews of works of 4 MiB", "scheduler")
async def _work_previews(caller: NoisyCaller) -> Load:
    await caller.make(f"{_NOISY}/placements/all", {})
    return caller.flood("POST", [(f"{_NOISY}/works/w:preview", orjson.dumps(_work(0, MAX_WORK_BYTES - 4 * KIB)))] * 16)


@_use("A member's reports of 1 MiB", "viewer")
async def _reports(caller: NoisyCaller) -> Load:
    [member] = await join_members(caller.link, {"noisy": ClusterState()})
    caller.made.add("/v1/clusters/noisy")

    async def report() -> None:
        for version in range(200):
            with suppress(RuntimeError):  # Past its part of the log.
                await member.report(ClusterState(claims=_claims(version)))
                caller.statuses[200] += 1

    return report()


@_use("JSON of empty objects, as large as a work may be", "scheduler", status=422)
async def _dense_json(caller: NoisyCaller) -> Load:
    body = b'{"manifests":[%b{}]}' % (b"{}," * (MAX_WORK_BYTES // 3 - 10))
    return caller.flood("PUT", [(f"{_NOISY}/works/w", body)] * 2)


@_use("YAML of one-letter items, as large as a query may be", "viewer", status=422)
async def _dense_yaml(caller: NoisyCaller) -> Load:
    return caller.send("POST", _QUERY, b"clusters: [%ba]" % (b"a," * (MAX_BODY_BYTES // 2 - 10)), "application/yaml")


@_use("The same, as large as an import may be", "admin", status=422)
async def _dense_yaml_import(caller: NoisyCaller) -> Load:
    return caller.send("POST", _IMPORT, b"items: [%ba]" % (b"a," * (MAX_YAML_NODES - 10)), "application/yaml")


@_use("JSON of short strings, as large as an import may be", "admin", status=422)
async def _dense_import(caller: NoisyCaller) -> Load:
    return caller.send("POST", _IMPORT, b'{"items":[%b{}]}' % (b'"short",' * (MAX_JSON_VALUES - 10)))


@_use("An import that changes every cluster", "admin", target="one import")
async def _import(caller: NoisyCaller) -> Load:
    return caller.send("POST", _IMPORT, {"items": make_fleet(len(caller.clusters), seed=2)})
