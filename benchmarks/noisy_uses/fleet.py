"""Lists, watches, placements, imports and bodies that are expensive to parse."""

import orjson

from benchmarks.noisy_uses.caller import NOISY, Load, NoisyCaller, use
from benchmarks.simulator import Link, for_each
from registry.schema.fleet_documents import API_VERSION
from registry.schema.limits import MAX_BODY_BYTES, MAX_JSON_VALUES, MAX_YAML_NODES
from registry.schema.works import MAX_WORK_BYTES
from testbed.fleet import make_fleet

_QUERY, _IMPORT = "/v1/placements:query", "/v1/clusters:import"
_EVERYWHERE = {"replicas": 1_000_000, "requests": {"cpu": "1m"}}
_POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "solver:1"}]}


async def waiting_pools(link: Link, namespace: str, count: int) -> None:
    """They wait because no cluster has a live agent."""
    spec = {"placement": "batch", "count": 10, "template": {"spec": {"template": {"spec": _POD}}}}
    await link.as_admin("PUT", f"/v1/namespaces/{namespace}/placements/batch", {})
    await for_each(range(count), lambda n: link.as_admin("PUT", f"/v1/namespaces/{namespace}/job-pools/p{n}", spec))


@use("151 lists of every cluster, unread", "viewer")
async def _unread_lists(caller: NoisyCaller) -> Load:
    return caller.leave_unread(["/v1/clusters?limit=10000"] * 151)


@use("Rooms, profiles and Prometheus targets, 100 each, unread", "viewer")
async def _unread_views(caller: NoisyCaller) -> Load:
    profiles = "/apis/multicluster.x-k8s.io/v1alpha1/clusterprofiles"
    return caller.leave_unread(["/v1/rooms?limit=10000", profiles, "/v1/prometheus/targets"] * 100)


@use("A watch for every five clusters, from before 25 versions of a placement on all, unread", "viewer")
async def _old_watches(caller: NoisyCaller) -> Load:
    since = (await caller.make(f"{NOISY}/placements/all", {}))["revision"]
    for version in range(1, 26):
        await caller.make(f"{NOISY}/placements/all", {"replicas": version * 100_000, "clusters": caller.clusters})
    decisions = f"/apis/multicluster.x-k8s.io/v1alpha1/placementdecisions?watch=true&resourceVersion={since}99999"
    return caller.leave_unread([f"/v1/watch?since={since}", decisions] * (len(caller.clusters) // 10))


@use("80 PUTs of a placement on every cluster", "scheduler")
async def _large_puts(caller: NoisyCaller) -> Load:
    return caller.flood("PUT", ((f"{NOISY}/placements/p{n}", _EVERYWHERE) for n in range(80)))


@use("The same as dry runs", "scheduler")
async def _dry_runs(caller: NoisyCaller) -> Load:
    return caller.flood("PUT", ((f"{NOISY}/placements/p{n}?dryRun=true", _EVERYWHERE) for n in range(80)))


@use("Preempting on 128 clusters", "scheduler")
async def _preemption(caller: NoisyCaller) -> Load:
    rules = {"requests": {"cpu": "1"}, "allowPartial": True, "replicas": 2**31 - 1}
    await caller.make(f"{NOISY}/placements/low", rules | {"preemptible": True, "priority": -1})
    return caller.flood("PUT", [(f"{NOISY}/placements/high", rules)])


@use("Simulating the loss of half the fleet under 5 such placements", "viewer")
async def _simulations(caller: NoisyCaller) -> Load:
    for number in range(5):
        await caller.make(f"{NOISY}/placements/p{number}", _EVERYWHERE)
    return caller.flood("POST", [("/v1/placements:simulate", {"lose": "env=prod"})] * 80)


@use("Explained queries, each with a new expression", "viewer")
async def _expressions(caller: NoisyCaller) -> Load:
    expression = 'cluster.labels.all(k, cluster.labels[k] + k != "{}")'
    return caller.flood("POST", ((_QUERY, {"explain": True, "expression": expression.format(n)}) for n in range(80)), 4)


@use("Scores for every cluster, again and again", "scheduler")
async def _scores(caller: NoisyCaller) -> Load:
    values = ({"values": dict.fromkeys(caller.clusters, n)} for n in range(1000))
    return caller.flood("PUT", ((f"{NOISY}/scores/s{n % 32}", each) for n, each in enumerate(values)), 60)


@use("JSON of empty objects, as large as a work may be", "scheduler", status=422)
async def _dense_json(caller: NoisyCaller) -> Load:
    body = b'{"manifests":[%b{}]}' % (b"{}," * (MAX_WORK_BYTES // 3 - 10))
    return caller.flood("PUT", [(f"{NOISY}/works/w", body)] * 2)


@use("YAML of one-letter items, as large as a query may be", "viewer", status=422)
async def _dense_yaml(caller: NoisyCaller) -> Load:
    return caller.send("POST", _QUERY, b"clusters: [%ba]" % (b"a," * (MAX_BODY_BYTES // 2 - 10)), "application/yaml")


@use("The same, as large as an import may be", "admin", status=422)
async def _dense_yaml_import(caller: NoisyCaller) -> Load:
    return caller.send("POST", _IMPORT, b"items: [%ba]" % (b"a," * (MAX_YAML_NODES - 10)), "application/yaml")


@use("JSON of short strings, as large as an import may be", "admin", status=422)
async def _dense_import(caller: NoisyCaller) -> Load:
    return caller.send("POST", _IMPORT, b'{"items":[%b{}]}' % (b'"short",' * (MAX_JSON_VALUES - 10)))


@use("An import that changes every cluster", "admin", target="one import")
async def _import(caller: NoisyCaller) -> Load:
    return caller.send("POST", _IMPORT, {"items": make_fleet(len(caller.clusters), seed=2)})


@use("Scrapes of the metrics, 300 unread", "viewer", every_set=True)
async def _scrapes(caller: NoisyCaller) -> Load:
    return caller.leave_unread(["/metrics"] * 300)


@use("Events, audit entries and documents, 200 pages each, unread", "admin", every_set=True)
async def _unread_history(caller: NoisyCaller) -> Load:
    return caller.leave_unread([f"/v1/{path}?limit=10000" for path in ("events", "audit", "documents")] * 200)


@use("Searches of all events that find none", "viewer")
async def _event_searches(caller: NoisyCaller) -> Load:
    return caller.flood("GET", [("/v1/events?kind=Work&limit=10000", None)] * 5000, 60)


@use("kubectl's OpenAPI documents, 1,000 at once", "viewer")
async def _schemas(caller: NoisyCaller) -> Load:
    return caller.flood("GET", [("/openapi/v3/apis/multicluster.x-k8s.io/v1alpha2", None)] * 20_000, 1000)


@use("A dry run of a sync of 100 placements on every cluster", "scheduler")
async def _sync(caller: NoisyCaller) -> Load:
    names = ({"name": f"p{n}", "namespace": "noisy"} for n in range(100))
    documents = [{"apiVersion": API_VERSION, "kind": "Placement", "metadata": each, "spec": {}} for each in names]
    return caller.send("POST", "/v1/documents:sync", {"source": "noisy", "dryRun": True, "documents": documents})


@use("A sync of empty objects, as many as a body may have", "scheduler", status=413)
async def _dense_sync(caller: NoisyCaller) -> Load:
    spec = {"clusters": orjson.Fragment(b"[%b{}]" % (b"{}," * (MAX_JSON_VALUES // 2 - 100)))}
    document = {"apiVersion": API_VERSION, "kind": "Placement", "metadata": {"name": "p"}, "spec": spec}
    return caller.flood("POST", [("/v1/documents:sync", {"source": "noisy", "documents": [document]})] * 2)
