"""The names of the SIG Multicluster APIs, and how to update a sliced PlacementDecision without dropping a cluster."""

from collections.abc import Sequence
from itertools import count
from math import inf
from typing import Any

Object = dict[str, Any]

GROUP = "multicluster.x-k8s.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
API_VERSIONS = (f"{GROUP}/v1alpha2", API_VERSION)
"""The newest first. The fields that the registry sets are the same in both."""
CATEGORY = "multicluster"

MANAGER = "cluster-registry"
GATEWAY_PROVIDER = f"{MANAGER}-gateway"
MANAGER_LABEL = "x-k8s.io/cluster-manager"
MEMBER_ID_LABEL = f"{GROUP}/inventory-member-id"
# KEP-4322 and its Go package disagree on the key, so both are set.
CLUSTER_SET_LABELS = (f"{GROUP}/clusterset", f"clusterset.{GROUP}")

DECISION_KEY_LABEL = f"{GROUP}/decision-key"
DECISION_INDEX_LABEL = f"{GROUP}/decision-index"
DECISION_REVISION_LABEL = f"{GROUP}/decision-revision"
PLACEMENT_KEY_LABEL = f"{GROUP}/placement-key"

SLICE_SIZE = 100
MAX_PROPERTY_NAME = 253
MAX_PROPERTY_VALUE = 1024


def in_slices(entries: list[Object]) -> list[list[Object]]:
    return [entries[start : start + SLICE_SIZE] for start in range(0, len(entries), SLICE_SIZE)]


def bridging_slices(before: Sequence[Object], after: Sequence[Object]) -> list[Object]:
    """Temporary slices for the clusters that would leave their old slice before they enter their new one.

    Write these, then `after` in order, then delete the rest: a cluster on both sides is in some slice throughout.
    """
    position_of = {_name(each): position for position, each in enumerate(after)}
    leaves_at: dict[str, float] = {}
    for each in before:
        for cluster in map(_cluster, each["decisions"]):
            leaves_at[cluster] = max(leaves_at.get(cluster, 0), position_of.get(_name(each), inf))
    exposed = [
        entry
        for position, each in enumerate(after)
        for entry in each["decisions"]
        if leaves_at.pop(_cluster(entry), inf) < position
    ]
    if not exposed:
        return []
    metadata = after[0]["metadata"]
    labels = {key: value for key, value in metadata["labels"].items() if key != DECISION_INDEX_LABEL}
    taken = {_name(each) for each in (*before, *after)}
    # No placement's name has a dot, so these cannot be another decision's.
    names = (name for number in count() if (name := f"{labels[DECISION_KEY_LABEL]}.moving-{number}") not in taken)
    common = {"namespace": metadata["namespace"], "labels": labels}
    return [
        after[0] | {"metadata": {"name": next(names), **common}, "decisions": entries} for entries in in_slices(exposed)
    ]


def _name(decision: Object) -> str:
    return str(decision["metadata"]["name"])


def _cluster(entry: Object) -> str:
    return str(entry["clusterProfileRef"]["name"])
