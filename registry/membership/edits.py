"""Rules for what an admin may set on a cluster. Pure: a record in, a record out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from registry.fleet.records import ClusterRecord
from registry.schema.base import describe_invalid, timestamp
from registry.schema.clusters import ClusterPatch, DeclaredCluster
from registry.schema.errors import Invalid
from registry.schema.names import RESERVED_PREFIX
from registry.schema.taints import REGISTRY_TAINTS, Taint


def awaits_agent(cluster: ClusterRecord) -> bool:
    """Whether an admin has described it ahead of its agent's joining. No other declared cluster is Pending."""
    return cluster.source == "Declared" and cluster.membership == "Pending"


def refuse_reserved(field: str, keys: Iterable[str]) -> None:
    for key in keys:
        if key.startswith(RESERVED_PREFIX):
            raise Invalid(f"{field}: {key} is reserved, as is every key that starts with {RESERVED_PREFIX}")


def admin_taints(field: str, wanted: Sequence[Taint], old: Sequence[Taint], now: float) -> tuple[Taint, ...]:
    """The taints to store for an admin's list.

    An existing taint keeps its `timeAdded`, so that `tolerationSeconds` does not restart. The registry's own taints are
    ignored, since a client that edits the list that it read sends them back.
    """
    taints = [taint for taint in wanted if taint.key not in REGISTRY_TAINTS]
    refuse_reserved(field, (taint.key for taint in taints))
    added = {str(taint): taint.time_added for taint in old}
    return tuple(
        taint.replace(time_added=taint.time_added or added.get(str(taint)) or timestamp(now)) for taint in taints
    )


def apply_patch(cluster: ClusterRecord, patch: ClusterPatch, now: float) -> ClusterRecord:
    given = patch.model_dump(exclude_unset=True, exclude={"taints", "elastic", "cluster_set"})
    present = {
        "labels": cluster.labels,
        "annotations": cluster.annotations,
        "endpoint": cluster.endpoint.model_dump() if cluster.endpoint else {},
    }
    try:
        # The limits hold for the result, not only for the patch.
        merged = DeclaredCluster.model_validate(
            {"name": cluster.name} | {field: _merge(present[field], value) for field, value in given.items()}
        )
    except ValidationError as error:
        raise Invalid(describe_invalid(error)) from None
    refuse_reserved("labels", merged.labels or ())
    changes: dict[str, Any] = {
        field: getattr(merged, field) or (None if field == "endpoint" else {}) for field in given
    }
    if "taints" in patch.model_fields_set:
        changes["taints"] = admin_taints("taints", patch.taints or (), cluster.taints, now)
    if "elastic" in patch.model_fields_set:
        changes["elastic"] = tuple(patch.elastic or ())
    return cluster.replace(**changes)


def describe_edit(old: ClusterRecord, new: ClusterRecord) -> str:
    """For the audit trail, in kubectl's notation. Annotations' values are left out: they may be large or private."""
    parts = [f"label {key}={value}" for key, value in new.labels.items() if old.labels.get(key) != value]
    parts += [f"label {key}-" for key in old.labels if key not in new.labels]
    parts += [f"taint {taint}" for taint in new.taints if taint not in old.taints]
    parts += [f"taint {taint}-" for taint in old.taints if taint not in new.taints]
    keys = old.annotations | new.annotations
    parts += [f"annotation {key}" for key in keys if old.annotations.get(key) != new.annotations.get(key)]
    if old.endpoint != new.endpoint:
        parts.append(f"endpoint {new.endpoint.server}" if new.endpoint else "endpoint-")
    if old.elastic != new.elastic:
        parts.append(
            f"elastic up to {sum(pool.max_nodes for pool in new.elastic)} nodes" if new.elastic else "elastic-"
        )
    if old.cluster_set != new.cluster_set:
        parts.append(f"cluster set {new.cluster_set}")
    return ", ".join(parts)


def _merge(present: Mapping[str, Any], patch: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if patch is None:
        return None
    return {key: value for key, value in {**present, **patch}.items() if value is not None} or None
