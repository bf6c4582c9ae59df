"""Refuses what a replica of 0.1.0 would drop or misapply, for as long as one serves the same database.

That replica is the older, so it usually leads. It cannot parse a stored spec with a field that it does not know, and it
leaves such fields out of every record that it rewrites.
"""

from collections.abc import Sequence

from pydantic.alias_generators import to_camel

from registry.fleet.transaction import Transaction
from registry.schema.base import Model
from registry.schema.clusters import ClusterPatch, DeclaredCluster
from registry.schema.errors import Conflict
from registry.schema.standing import PlacementSpec
from registry.schema.works import WorkSpec

_ADDED_FIELDS: dict[type[Model], tuple[str, ...]] = {
    ClusterPatch: ("cluster_set", "elastic"),
    DeclaredCluster: ("elastic", "node_pools", "quota_room", "source"),
    PlacementSpec: (
        *("node_selector", "node_affinity", "node_tolerations", "namespace", "overhead", "min_replicas_per_cluster"),
        *("expression", "prefer.claim", "prefer.score", "affinity", "anti_affinity"),
        *("priority", "preemptible", "addon", "failover.unschedulable_seconds"),
    ),
    WorkSpec: (
        *("rollout.stages", "rollout.on_failure", "substitute", "depends_on", "protect", "options.ready_when"),
        *("overrides.merge", "overrides.images.tag", "overrides.images.digest"),
    ),
}


def require_upgraded(tx: Transaction, feature: str) -> None:
    if tx.upgrading:
        raise Conflict(
            f"{feature} cannot be used while a replica of 0.1.0 still serves; finish the upgrade, and try again",
            code="UpgradeInProgress",
        )


def check_added_fields(tx: Transaction, body: Model) -> None:
    """Even a field that is given its default value counts, since specs are stored as they were sent."""
    for path in _ADDED_FIELDS[type(body)] if tx.upgrading else ():
        if _is_given(body, steps := path.split(".")):
            require_upgraded(tx, ".".join(map(to_camel, steps)))


def _is_given(value: object, steps: Sequence[str]) -> bool:
    if isinstance(value, list):
        return any(_is_given(each, steps) for each in value)
    if not isinstance(value, Model) or steps[0] not in value.model_fields_set:
        return False
    return len(steps) == 1 or _is_given(getattr(value, steps[0]), steps[1:])
