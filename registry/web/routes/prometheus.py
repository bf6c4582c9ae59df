"""Prometheus' HTTP service discovery."""

import re
from typing import Annotated, Any

import orjson
from fastapi import Query, Response
from pydantic import Field

from registry.fleet.records import ClusterRecord
from registry.schema.base import Input
from registry.schema.clusters import Health
from registry.schema.multicluster import MAX_PROPERTY_VALUE
from registry.schema.names import DnsLabel
from registry.schema.selectors import ClaimSelectorText, LabelSelectorText, requirements_of
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi.operations import operation
from registry.web.pagination import json_array
from registry.web.responses import JSON
from registry.web.streams import Stream

router = guarded_router("Prometheus")

_META = "__meta_cluster_registry_"
_NOT_IN_LABEL_NAMES = re.compile(r"[^A-Za-z0-9_]")
_ENDS_IN_PORT = re.compile(r":[0-9]+$")
_EXAMPLE = [
    {
        "targets": ["geneva-1.example.com:6443"],
        "labels": {"cluster": "geneva-1", "__scheme__": "https", f"{_META}label_env": "prod"},
    }
]


class TargetFilter(Input):
    label_selector: LabelSelectorText | None = None
    claim_selector: ClaimSelectorText | None = None
    cluster_set: DnsLabel | None = None
    health: Health | None = None
    """Default: any, so that a cluster in trouble shows as down rather than vanishing."""
    address: Annotated[str, Field(pattern=r"^([A-Za-z0-9.-]|\{name\})+(:[0-9]{1,5})?$", max_length=255)] | None = None
    """What to scrape, such as `prometheus.{name}.example.com:9090`. Default: the API server in each `endpoint`."""


@router.get("/v1/prometheus/targets", response_model=list[dict[str, Any]], **operation("viewer", example=_EXAMPLE))
async def list_prometheus_targets(context: Context, wanted: Annotated[TargetFilter, Query()]) -> Response:
    """A target group for `http_sd` for each member that has an `endpoint` or, with `address`, for every member."""
    cluster_index, user = context.core.cluster_index, context.user
    sets = user.cluster_sets
    if wanted.cluster_set:
        user.require_set(wanted.cluster_set)
        sets = frozenset([wanted.cluster_set])

    def choose() -> list[ClusterRecord]:
        names = cluster_index.columns.select(
            labels=requirements_of(wanted.label_selector),
            claims=requirements_of(wanted.claim_selector),
            cluster_sets=sets,
            membership="Member",
            health=wanted.health,
        )
        return [cluster_index.clusters[name] for name in names]

    clusters = await context.core.fair_queue.run(user.actor, choose)
    return Stream(context, json_array(context, (_target_group(each, wanted.address) for each in clusters)), JSON)


def _target_group(cluster: ClusterRecord, address: str | None) -> bytes:
    if address:
        return orjson.dumps({"targets": [address.replace("{name}", cluster.name)], "labels": _labels(cluster)})
    if not cluster.endpoint:
        return b""
    host, _, prefix = cluster.endpoint.server.removeprefix("https://").partition("/")
    labels = _labels(cluster) | {"__scheme__": "https"}
    if prefix := prefix.strip("/"):
        labels["__metrics_path__"] = f"/{prefix}/metrics"
    return orjson.dumps({"targets": [host if _ENDS_IN_PORT.search(host) else f"{host}:443"], "labels": labels})


def _labels(cluster: ClusterRecord) -> dict[str, str]:
    # The admin's labels come last: a member's key that reads the same once cleaned must not replace one.
    meta = {
        "name": cluster.name,
        "id": cluster.id,
        "cluster_set": cluster.cluster_set,
        "health": cluster.health,
        "kubernetes_version": cluster.kubernetes_version or "",
        **{f"claim_{name}": value for name, value in cluster.claims.items() if len(value) <= MAX_PROPERTY_VALUE},
        **{f"label_{key}": value for key, value in cluster.all_labels.items()},
    }
    return {"cluster": cluster.name} | {_META + _NOT_IN_LABEL_NAMES.sub("_", key): text for key, text in meta.items()}
