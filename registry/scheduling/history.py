"""The events of a standing placement, noted in the transaction that stores it.

A move has one event for each cluster whose share changed, so that a caller who reaches only some cluster sets sees
its own part. What an event says of other clusters, or of another namespace, is in its `Detail`.
"""

from collections.abc import Iterator, Sequence

from registry.fleet.transaction import Transaction
from registry.scheduling.causes import Cause
from registry.scheduling.move_diagnosis import LatestChanges, why_it_grew, why_it_shrank
from registry.scheduling.records import PlacementRecord, changed_parts
from registry.scheduling.reservations import FleetState
from registry.schema.base import abbreviate
from registry.schema.standing import DEGRADED, UNSCHEDULABLE
from registry.store.events import Detail, EventNote

MAX_NAMED = 20
"""How many clusters that lose replicas, and how many that gain some, get an event in one move."""

REBALANCED = Cause("the placement was rebalanced")
PREEMPTING = Cause("it took room from lower priorities")


def edit_of(old: PlacementRecord, new: PlacementRecord) -> Cause:
    before, after = old.spec.root, new.spec.root
    fields = sorted(key for key in before | after if before.get(key) != after.get(key))
    return Cause(f"the placement was edited ({', '.join(fields) or 'its cluster sets'})")


def note_change(
    tx: Transaction,
    state: FleetState,
    old: PlacementRecord | None,
    new: PlacementRecord,
    cause: Cause | None = None,
    latest: LatestChanges | None = None,
) -> None:
    """Call it right after `tx.put` returned `new`. Without a `cause`, that of each move is found in the fleet."""
    if old is None:
        tx.note_events(_on_each_cluster(new, "Created"))
    elif new is not old:
        tx.note_events(_Move(tx, state, old, new).events(cause, latest) if old.decided != new.decided else ())
    tx.note_events(_status_events(old, new))


def note_deletion(tx: Transaction, record: PlacementRecord) -> None:
    tx.note_events(_on_each_cluster(record, "Deleted"))


def _placement_event(record: PlacementRecord, reason: str, message: str, topic: str | None = None) -> EventNote:
    return EventNote(
        "Placement", record.namespace, record.name, reason, message, cluster_sets=record.cluster_sets, topic=topic
    )


def _on_each_cluster(record: PlacementRecord, reason: str) -> Iterator[EventNote]:
    """Its creation or deletion, told like a move."""
    decisions, said = record.status.decisions, f"it was {reason.lower()}"
    for each in decisions[:MAX_NAMED]:
        share = f"{each.replicas} of its replicas on" if each.replicas else "its decision for"
        message, in_set = f"{said}, with {share} {each.cluster}", record.set_of[each.cluster]
        yield EventNote("Placement", record.namespace, record.name, reason, message, each.cluster, in_set)
    if len(decisions) > MAX_NAMED:
        yield _placement_event(record, reason, f"{said}, on {len(decisions)} clusters in all")
    elif not decisions:
        yield _placement_event(record, reason, f"{said}, on no cluster")


def _status_events(old: PlacementRecord | None, new: PlacementRecord) -> Iterator[EventNote]:
    status = new.status
    if not status.satisfied and (old is None or old.status.satisfied or old.status.reason != status.reason):
        yield _placement_event(new, "Unsatisfied", f"{status.reason}: {status.message}", status.reason)
    elif old and status.satisfied and not old.status.satisfied:
        yield _placement_event(new, "Satisfied", "it is met")
    for type_ in (DEGRADED, UNSCHEDULABLE):
        before, after = old and old.status.condition(type_), status.condition(type_)
        if after and after.reason != "ReplicasMoved" and not (before and before.reason == after.reason):
            yield _placement_event(new, after.reason, after.message)


class _Move:
    def __init__(self, tx: Transaction, state: FleetState, old: PlacementRecord, new: PlacementRecord) -> None:
        self._tx, self._state, self._old, self._new = tx, state, old, new
        before, after = (part.shares if part else {} for part in changed_parts(old, new))
        self._before, self._after = before, after
        self._shrunk = [name for name in before if _size(after, name) < _size(before, name)]
        self._grown = [name for name in after if _size(after, name) > _size(before, name)]

    def events(self, given: Cause | None, latest: LatestChanges | None) -> Iterator[EventNote]:
        tx, old, new = self._tx, self._old, self._new
        found = {name: given or why_it_shrank(self._state, old, new, name, tx.now) for name in self._shrunk[:MAX_NAMED]}
        # The first cluster with a cause of its own is also why the others changed.
        root_cause = given or next((self._because_of(name, cause) for name, cause in found.items() if cause), None)
        preempted = new.preempted_from if new.preemption and not _same_losses(old, new) else ()
        for name, cause in found.items():
            cause = cause or root_cause or self._why_it_made_way(name, latest)
            yield self._event("Preempted" if name in preempted else "MovedFrom", name, cause, self._grown)
        for name in self._grown[:MAX_NAMED]:
            yield self._event("MovedTo", name, root_cause or why_it_grew(tx, old, name, latest), ())
        for reason, names, verb in (("MovedFrom", self._shrunk, "shrank"), ("MovedTo", self._grown, "grew")):
            if len(names) > MAX_NAMED:
                message = f"its share also {verb} on {len(names) - MAX_NAMED} more clusters"
                event = _placement_event(new, reason, f"{message}: {given.text}" if given else message)
                yield event._replace(cluster_sets={self._set_of(name) for name in names})

    def _why_it_made_way(self, cluster: str, latest: LatestChanges | None) -> Cause:
        """The cluster could still take its share, so the cause is in how the shares are divided."""
        keys = [rule.key for rule in self._new.rules.spread if rule.is_hard]
        text = f"its spread by {', '.join(keys)} needs other shares" if keys else "its rules now lead to other clusters"
        if latest and (change := latest.after(self._old.revision, cluster)):
            text += f"; the cluster's last change: {change}"
        if not self._grown:
            return Cause(text)
        sets = {self._set_of(name) for name in self._grown}
        pull = why_it_grew(self._tx, self._old, self._grown[0], latest).text
        return Cause(text, Detail(f"{text}; moved to {abbreviate(self._grown)}: {pull}", sets))

    def _because_of(self, cluster: str, cause: Cause) -> Cause:
        text = f"it had to leave {cluster}: {cause.text}"
        return Cause("it had to leave another cluster", Detail(text, [self._set_of(cluster)]))

    def _event(self, reason: str, cluster: str, cause: Cause, destinations: Sequence[str]) -> EventNote:
        message, detail = cause.after(self._change_on(cluster))
        if destinations and not detail:
            sets = {self._set_of(name) for name in destinations}
            detail = Detail(f"{message}; moved to {abbreviate(destinations)}", sets)
        namespace, name = self._new.namespace, self._new.name
        return EventNote("Placement", namespace, name, reason, message, cluster, self._set_of(cluster), detail=detail)

    def _change_on(self, cluster: str) -> str:
        before, after = self._before.get(cluster), self._after.get(cluster)
        if before or after:
            return f"replicas on {cluster} went from {before or 0} to {after or 0}"
        return f"{cluster} was {'chosen' if cluster in self._after else 'left'}"

    def _set_of(self, cluster: str) -> str:
        return self._new.set_of.get(cluster) or self._old.set_of[cluster]


def _size(shares: dict[str, int | None], cluster: str) -> int:
    """A cluster that is chosen with no `replicas` counts as one."""
    share = shares.get(cluster, 0)
    return 1 if share is None else share


def _same_losses(old: PlacementRecord, new: PlacementRecord) -> bool:
    return bool(old.preemption and new.preemption and old.preemption.replicas == new.preemption.replicas)
