"""What the informer keeps of each pod: its node, its requests and its placement. Amounts are in thousandths."""

import sys
from functools import lru_cache
from typing import NamedTuple

from claims_agent.kube.api import Object
from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL
from registry.schema.node_groups import FrozenAmounts
from registry.schema.pod_requests import Amounts, pod_requests

COUNTED_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
ONE = 1000


class Pod(NamedTuple):
    """A cached pod. Equal parts are shared between pods, so that 100,000 take little memory."""

    node: str
    requests: FrozenAmounts
    placement: str | None
    is_daemon: bool
    """Whether a DaemonSet owns it, so that a new node would get one like it."""


def summarize_pod(pod: Object) -> Pod | None:
    node, metadata = pod["spec"].get("nodeName"), pod["metadata"]
    if not node or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return None
    labels = metadata.get("labels", {})
    placement = None
    if name := labels.get(PLACEMENT_LABEL):
        placement = sys.intern(f"{labels.get(PLACEMENT_NAMESPACE_LABEL) or metadata['namespace']}/{name}")
    elif pod["spec"].get("priority", 0) < 0:
        return None  # A placeholder, which any ordinary pod preempts.
    is_daemon = any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", ()))
    return Pod(sys.intern(node), freeze(pod_requests(pod) | {"pods": ONE}), placement, is_daemon)


def freeze(amounts: Amounts) -> FrozenAmounts:
    return _intern(tuple(sorted((sys.intern(name), amount) for name, amount in amounts.items())))


@lru_cache(maxsize=8192)
def _intern(amounts: FrozenAmounts) -> FrozenAmounts:
    """Return one shared instance for equal values."""
    return amounts
