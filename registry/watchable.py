"""The kinds that /v1/watch serves, each with its encoding, its visibility rule and the fields that filters read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from registry.delivery.job_pools.records import POOL
from registry.delivery.job_pools.serializers import in_brief
from registry.delivery.records import WORK
from registry.delivery.serializers import WorkSerializer
from registry.fleet.cluster_index import ClusterIndex
from registry.fleet.records import CLUSTER, CLUSTER_SET
from registry.fleet.view import Kind, RecordT
from registry.identity.callers import User
from registry.scheduling.records import PLACEMENT
from registry.services.indexes import is_visible
from registry.services.records import SERVICE, ServiceRecord


def _nothing(_: object) -> Mapping[str, str]:
    return {}


@dataclass(frozen=True, eq=False)
class Watchable(Generic[RecordT]):
    kind: Kind[RecordT]
    encode: Callable[[RecordT], bytes]
    """All watchers share the result, so it must hold nothing that only some may see, unless `within` removes it."""
    visible: Callable[[RecordT, User], bool]
    labels: Callable[[RecordT], Mapping[str, str]] = _nothing
    claims: Callable[[RecordT], Mapping[str, str]] = _nothing
    namespace: Callable[[RecordT], str | None] = lambda _: None
    within: Callable[[RecordT, frozenset[str] | None], RecordT] | None = None
    """For a kind that spans cluster sets: reduces a record to the part that is in the caller's sets."""


def watchable_kinds(clusters: ClusterIndex, works: WorkSerializer) -> dict[str, Watchable[Any]]:
    """By the name of the kind."""
    watchables: list[Watchable[Any]] = [
        Watchable(
            CLUSTER_SET,
            encode=lambda each: each.to_wire().encode(),
            visible=lambda each, user: user.sees_set(each.name),
            labels=lambda each: each.labels,
        ),
        Watchable(
            CLUSTER,
            encode=clusters.encode,
            visible=lambda cluster, user: user.sees_set(cluster.cluster_set),
            labels=lambda cluster: cluster.all_labels,
            claims=lambda cluster: cluster.claims,
        ),
        Watchable(
            PLACEMENT,
            encode=lambda record: record.to_wire().encode(),
            visible=lambda record, user: record.concerns(user),
            within=lambda record, sets: record.within(sets),
            namespace=lambda record: record.namespace,
        ),
        Watchable(
            WORK,
            encode=works.for_watchers,
            visible=lambda work, user: work.visible_to(user),
            namespace=lambda work: work.namespace,
        ),
        Watchable(
            POOL,
            encode=lambda pool: in_brief(pool).encode(),
            visible=lambda pool, user: pool.visible_to(user),
            namespace=lambda pool: pool.origin.namespace,
        ),
        Watchable(
            SERVICE,
            encode=ServiceRecord.encode,
            visible=is_visible,
            labels=lambda each: each.labels,
            namespace=lambda each: each.namespace,
        ),
    ]
    return {each.kind.name: each for each in watchables}
