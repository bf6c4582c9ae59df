"""Which query fields and cluster attributes each part of the engine reads, and the lists that follow from that.

Filters declare their own inputs in `filters.py`. The engine's other steps are declared in `STEPS` below. A test fails
when a field of `PlacementQuery` or an attribute of `ClusterInfo` is in neither.

A *dependency* names something about a cluster whose change can alter a standing placement's decisions: an attribute,
such as `apis`, or one key of it, such as `labels:env`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from registry.placement.filters import FILTERS, filters_of, key_of, keys_of
from registry.schema.placement import PlacementRules
from registry.schema.selectors import requirements_of

NO_EXECUTE_TAINTS = key_of("taints", "NoExecute")
COMMON_DEPENDENCIES = frozenset({"membership", "cluster_set", NO_EXECUTE_TAINTS})
"""A change to one of these can take a cluster from any placement, whatever its rules."""


@dataclass(frozen=True, slots=True)
class Step:
    """The inputs of a part of the engine that is not a `Filter`."""

    fields: tuple[str, ...]
    attributes: tuple[str, ...]
    for_job_pools: bool
    """Whether a job pool takes these fields from its placement."""
    dependencies: Callable[[PlacementRules], Iterable[str]] | None
    """Those beyond `COMMON_DEPENDENCIES`, or None if it has none."""


def _weight_keys(rules: PlacementRules) -> list[str]:
    return [key for entry in rules.weights for key in keys_of("labels", requirements_of(entry.label_selector))]


def _spread_keys(rules: PlacementRules) -> list[str]:
    return [key_of("labels" if rule.by else "claims", rule.key) for rule in rules.spread]


def _affinity_keys(rules: PlacementRules) -> list[str]:
    return [key_of("labels", term.by) for term in (*rules.affinity, *rules.anti_affinity) if term.by]


# Less room moves nothing, and more room matters only to a placement that lacks it. So the event filter has a rule of
# its own for these attributes. A job pool takes its requests from its Job template.
ROOM = Step(
    ("requests", "node_selector", "node_affinity", "node_tolerations", "namespace", "overhead"),
    ("available", "node_room", "node_pools", "elastic", "quota_room"),
    for_job_pools=False,
    dependencies=None,
)

STEPS = (
    # Only members in the caller's sets are eligible. Job pools also skip clusters by health.
    Step((), ("membership", "cluster_set", "health"), for_job_pools=True, dependencies=None),
    # `scheduling/affinities.py` says whom to reconcile when the other placement moves.
    Step(("affinity", "anti_affinity"), ("labels",), for_job_pools=True, dependencies=_affinity_keys),
    Step(("tolerations",), ("taints",), for_job_pools=True, dependencies=None),
    Step(("weights",), ("name", "labels"), for_job_pools=True, dependencies=_weight_keys),
    Step(("spread",), ("labels", "claims"), for_job_pools=False, dependencies=_spread_keys),
    ROOM,
    # Preferences choose among clusters, but never move a share or make a placement possible.
    Step(("prefer",), ("labels", "claims", "available"), for_job_pools=False, dependencies=None),
    Step(
        ("replicas", "min_replicas_per_cluster", "min_clusters", "max_clusters", "division", "allow_partial"),
        (),
        for_job_pools=False,
        dependencies=None,
    ),
    Step(("include",), ("labels", "claims", "endpoint"), for_job_pools=False, dependencies=lambda rules: rules.include),
    # Only a one-off query has these. For a standing placement, the reconciler fills them in.
    Step(("current", "key", "explain"), ("name",), for_job_pools=False, dependencies=None),
)

_DECLARED = [(each.fields, each.attributes) for each in FILTERS] + [(step.fields, step.attributes) for step in STEPS]

FIELDS_READ = frozenset(field for fields, _ in _DECLARED for field in fields)
ATTRIBUTES_READ = frozenset(attribute for _, attributes in _DECLARED for attribute in attributes)

JOB_POOL_FIELDS = frozenset(
    [field for each in FILTERS for field in each.fields]
    + [field for step in STEPS if step.for_job_pools for field in step.fields]
)
"""The fields of its placement that a job pool obeys."""

NAMING_FIELDS = frozenset(
    field for fields, attributes in _DECLARED if {"name", "cluster_set"}.intersection(attributes) for field in fields
)
"""The fields that can hold names of clusters or cluster sets, which not every reader of a placement may see."""


def dependencies_of(rules: PlacementRules) -> set[str]:
    found = set(COMMON_DEPENDENCIES)
    for each in filters_of(rules):
        found.update(each.dependencies())
    for step in STEPS:
        if step.dependencies is not None:
            found.update(step.dependencies(rules))
    return found
