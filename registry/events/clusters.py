"""The events of a cluster: membership, health, taints and labels."""

from collections.abc import Iterator

from registry.fleet.records import ClusterRecord, ConditionType
from registry.membership.edits import awaits_agent
from registry.store.events import EventNote

_Said = tuple[str, str, str | None]
"""A reason, a message, and what repeats share if that is not the message."""
_IDENTITY_CONDITIONS: tuple[ConditionType, ...] = ("IdentityConflict", "IdentityChanged")


def cluster_events(old: ClusterRecord | None, new: ClusterRecord | None) -> Iterator[EventNote]:
    if cluster := new or old:
        for reason, message, topic in _changes(old, new):
            yield EventNote(
                "Cluster", "", cluster.name, reason, message, cluster.name, cluster.cluster_set, topic=topic
            )


def _changes(old: ClusterRecord | None, new: ClusterRecord | None) -> Iterator[_Said]:
    if new is None:
        yield "Removed", "it left or was removed from the registry", None
    elif old is None or old.created != new.created:
        yield _arrival(new)
        yield from _taints(None, new)
    elif old.described != new.described:
        for aspect in (_membership, _health, _taints, _labels):
            yield from aspect(old, new)


def _arrival(cluster: ClusterRecord) -> _Said:
    if awaits_agent(cluster):
        return "Described", f"it was described in cluster set {cluster.cluster_set}, and waits for its agent", None
    if cluster.source == "Declared":
        return "Imported", f"it was imported into cluster set {cluster.cluster_set}", None
    waits = ", and waits for approval" if cluster.membership == "Pending" else ""
    return "Joined", f"it joined cluster set {cluster.cluster_set}{waits}", None


def _membership(old: ClusterRecord, new: ClusterRecord) -> Iterator[_Said]:
    if old.source != new.source:
        yield _arrival(new)
    elif old.key_thumbprint != new.key_thumbprint:
        yield "KeyChanged", "its agent rejoined or rotated its key", None
    if old.membership != new.membership and new.membership == "Member":
        yield "Approved", "it was approved as a member", None
    elif old.membership != new.membership and new.membership == "Revoked":
        yield "Revoked", "its membership was revoked", None
    if old.cluster_set != new.cluster_set:
        yield "ClusterSetChanged", f"it was moved to cluster set {new.cluster_set}", None


def _health(old: ClusterRecord, new: ClusterRecord) -> Iterator[_Said]:
    condition = new.condition("Unreachable") or new.condition("NotReady")
    if condition and old.health != new.health:
        # A member chooses the message, so repeats are told by the reason alone.
        yield new.health, condition.message, condition.reason
    elif new.health == "Ready" != old.health:
        yield "Ready", f"it is Ready, after being {old.health}", None
    for type_ in _IDENTITY_CONDITIONS:
        if (condition := new.condition(type_)) and not old.condition(type_):
            yield type_, condition.message, condition.reason
        elif old.condition(type_) and not condition:
            yield "IdentityResolved", f"the condition {type_} has ended", None


def _taints(old: ClusterRecord | None, new: ClusterRecord) -> Iterator[_Said]:
    """An admin's. The registry's own come and go with the health."""
    before, after = set(map(str, old.taints if old else ())), set(map(str, new.taints))
    if added := after - before:
        yield "Tainted", f"taint added: {', '.join(sorted(added))}", None
    if removed := before - after:
        yield "Untainted", f"taint removed: {', '.join(sorted(removed))}", None


def _labels(old: ClusterRecord, new: ClusterRecord) -> Iterator[_Said]:
    before, after = old.all_labels, new.all_labels
    if changed := sorted(key for key in before | after if before.get(key) != after.get(key)):
        edits = ", ".join(f"{key}={after[key]}" if key in after else f"{key}-" for key in changed)
        is_reported = old.labels == new.labels
        yield "LabelsChanged", f"labels {'reported' if is_reported else 'set'}: {edits}", "" if is_reported else None
