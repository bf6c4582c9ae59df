"""Works, their renderings and their history."""

from typing import Any

import orjson

from benchmarks.noisy_uses.caller import NOISY, Load, NoisyCaller, use
from registry.schema.limits import KIB
from registry.schema.works import MAX_WORK_BYTES

_LARGEST = MAX_WORK_BYTES - 4 * KIB


def _work(version: int, size: int) -> dict[str, Any]:
    data = {"text": f"{version:08}" * (size // 64)}
    manifests = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"m{n}"}, "data": data} for n in range(8)
    ]
    return {"placement": "all", "manifests": manifests}


def _growing_work(doublings: int, clusters: list[str]) -> dict[str, Any]:
    """A short spec whose patch doubles it again and again, and that differs on each of these clusters."""
    copies = [{"op": "copy", "from": "/spec", "path": f"/spec/{n}"} for n in range(doublings)]
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "spec": {"text": "x" * 100}}
    target = {"kind": "ConfigMap"}
    marks = [
        {"target": target, "clusters": [c for n, c in enumerate(clusters) if n >> bit & 1], "merge": {f"b{bit}": 1}}
        for bit in range((len(clusters) - 1).bit_length())
    ]
    return {"placement": "all", "manifests": [manifest], "overrides": [*marks, {"target": target, "patch": copies}]}


@use("Works of 4 MiB for every cluster", "scheduler")
async def _works(caller: NoisyCaller) -> Load:
    await caller.make(f"{NOISY}/placements/all", {})
    return caller.flood("PUT", ((f"{NOISY}/works/w{n}", _work(n, _LARGEST)) for n in range(8)))


@use("500 reads at once of a work and a placement on every cluster", "viewer", every_set=True)
async def _single_reads(caller: NoisyCaller) -> Load:
    await caller.make(f"{NOISY}/placements/all", {})
    await caller.make(f"{NOISY}/works/w", _work(0, KIB))
    return caller.flood("GET", [(f"{NOISY}/works/w", None), (f"{NOISY}/placements/all", None)] * 250, 500)


@use("Previews of works of 4 MiB", "scheduler")
async def _work_previews(caller: NoisyCaller) -> Load:
    await caller.make(f"{NOISY}/placements/all", {})
    return caller.flood("POST", [(f"{NOISY}/works/w:preview", orjson.dumps(_work(0, _LARGEST)))] * 16)


@use("A preview of a short work that patches grow to 4 MiB, differently on 200 clusters", "scheduler", status=413)
async def _growing_preview(caller: NoisyCaller) -> Load:
    await caller.make(f"{NOISY}/placements/all", {})
    return caller.send("POST", f"{NOISY}/works/w:preview", _growing_work(15, caller.clusters[:200]))


@use("500 previews at once of a work that is filled in for each cluster", "scheduler")
async def _filled_previews(caller: NoisyCaller) -> Load:
    await caller.make(f"{NOISY}/placements/all", {})
    spec: dict[str, Any] = _work(0, 2 * KIB) | {"substitute": True}
    spec["manifests"][0]["data"] = {"name": "${cluster.name}"}
    return caller.flood("POST", [(f"{NOISY}/works/w:preview", spec)] * 500, 500)


@use("500 PUTs at once of a short work that patches grow to 4 MiB", "scheduler")
async def _growing_puts(caller: NoisyCaller) -> Load:
    return caller.flood("PUT", [(f"{NOISY}/works/w", _growing_work(15, caller.clusters[:1]))] * 500, 500)


async def _with_history(caller: NoisyCaller) -> list[int]:
    """The generations of a work of 4 MiB on every cluster."""
    await caller.make(f"{NOISY}/placements/all", {})
    return [(await caller.make(f"{NOISY}/works/w", _work(n, _LARGEST)))["generation"] for n in range(3)]


@use("500 reads of the history of a work of 4 MiB, unread", "viewer", every_set=True)
async def _history(caller: NoisyCaller) -> Load:
    paths = [f"{NOISY}/works/w/revisions/{generation}" for generation in await _with_history(caller)]
    return caller.leave_unread([f"{NOISY}/works/w/revisions", *paths] * 125)


@use("Rolling it back and forth on every cluster", "admin", every_set=True)
async def _rollbacks(caller: NoisyCaller) -> Load:
    earlier = (await _with_history(caller))[:2]
    return caller.flood("POST", [(f"{NOISY}/works/w:rollback", {"generation": each}) for each in earlier] * 4)
