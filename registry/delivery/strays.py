"""Strays: works that a cluster holds although a restored registry has no record of giving them to it.

After a restore, each agent lists the works that its cluster holds. A stray is removed only if the registry knows the
work, and then as in a move: once the work is available wherever it should be, and keeping volumes. Any other stays, and
is shown, until someone puts or deletes that work. Members are not trusted, so a claim to hold a work can only get a
removal, never the manifests.
"""

import math
from collections.abc import Iterator
from functools import partial

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import (
    ASSIGNMENT,
    HOLDINGS,
    UNLISTED,
    AssignmentRecord,
    HoldingsRecord,
    RemovalRecord,
    WorkRecord,
    assignment_key,
    work_key,
)
from registry.delivery.summary import summarized
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.schema.base import timestamp
from registry.schema.work_protocol import Action, HeldWork
from registry.schema.works import MAX_STRAYS, Stray

_CLUSTERS_AT_ONCE = 100


def record_holdings(tx: Transaction, indexes: WorkIndexes, name: str, held: list[HeldWork] | None) -> None:
    """Store which of a cluster's works are strays. None says that it may have some, which its agent has not listed."""
    cluster, restore = indexes.clusters.get(name), indexes.last_restore()
    if cluster is None or restore is None:
        return
    issued = {work_key(each.namespace, each.name): min(each.issued_at, tx.now) for each in held or ()}
    strays = [(work, at) for work, at in sorted(issued.items()) if not _is_accounted_for(indexes, work, name, at)]
    known = indexes.holdings.get(name)
    if held is None and known and known.cluster_id == cluster.id:
        strays = list(known.strays.items())
    holdings = HoldingsRecord(
        cluster_id=cluster.id, restored_at=restore.at, strays=dict(strays[:MAX_STRAYS]), unlisted=held is None
    )
    _store(tx, name, holdings)


def remove_strays(tx: Transaction, indexes: WorkIndexes, key: str, removal: RemovalRecord) -> None:
    """For the deletion of a work: also tell the clusters that hold it, or may, without an assignment."""
    work = indexes.works.get(key)
    for name in sorted({*indexes.stray_holders.get(key, ()), *indexes.stray_holders.get(UNLISTED, ())}):
        holdings = indexes.holdings[name]
        if not (cluster := _member(indexes, name, holdings)) or not removal.rights.include_set(cluster.cluster_set):
            continue
        present = indexes.assignments.get(assignment_key(key, name))
        if key in holdings.strays:
            applies = _is_copy_of(work, cluster, holdings.strays[key]) if work else True
        else:
            applies = bool(work and not present and _is_copy_of(work, cluster, holdings.restored_at))
        if applies and not (present and present.action == "Apply"):
            _assign(tx, indexes, key, cluster, removal.action, final=True)
    tx.apply_staged()


def list_strays(indexes: WorkIndexes, user: User, after: str | None) -> Iterator[tuple[str, bytes]]:
    """Each stray that the user may see, with its position in the list."""
    first = (after or "").partition(" ")[0]
    for name in sorted(name for name, _ in indexes.holdings.items() if name >= first):
        holdings = indexes.holdings[name]
        if not (cluster := _member(indexes, name, holdings)) or not user.sees_set(cluster.cluster_set):
            continue
        found = {"": Stray(cluster=name, reason="AgentTooOld", message=_UNLISTED)} if holdings.unlisted else {}
        for key, issued_at in holdings.strays.items():
            namespace, work_name = key.split("/")
            if user.sees_namespace(namespace):
                work = indexes.works.get(key)
                known = work and work.visible_to(user) and _is_copy_of(work, cluster, issued_at)
                reason, message = ("AwaitingReplacement", _AWAITING) if known else ("UnknownWork", _UNKNOWN)
                found[key] = Stray(cluster=name, namespace=namespace, name=work_name, reason=reason, message=message)
        for key, stray in found.items():
            if (position := f"{name} {key}") > (after or ""):
                yield position, stray.encode()


def clusters_with_copies(indexes: WorkIndexes, work: WorkRecord, user: User) -> Iterator[str]:
    for name in sorted(indexes.stray_holders.get(work.key, ())):
        holdings = indexes.holdings[name]
        cluster = _member(indexes, name, holdings)
        if cluster and user.sees_set(cluster.cluster_set) and _is_copy_of(work, cluster, holdings.strays[work.key]):
            yield name


_UNLISTED = "it was given changes that the restore lost, and its agent has not listed its works; upgrade the agent"
_AWAITING = "it is removed once the work is available on all the clusters that the placement chose"
_UNKNOWN = "the registry does not know this work; it stays until the work is put again or removed"


class StrayController:
    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._fleet = core.fleet
        self._indexes = indexes

    async def check(self) -> None:
        now, replaced = self._fleet.clock.now(), dict[str, bool]()
        due = [name for name, _ in self._indexes.holdings.items() if self._is_due(name, now, replaced)]
        for start in range(0, len(due), _CLUSTERS_AT_ONCE):
            await self._fleet.write(partial(self._reconcile, due[start : start + _CLUSTERS_AT_ONCE]))

    def _is_due(self, name: str, now: float, replaced: dict[str, bool]) -> bool:
        indexes, holdings = self._indexes, self._indexes.holdings[name]
        cluster = _member(indexes, name, holdings)
        return cluster is None or any(
            _is_accounted_for(indexes, key, name, issued_at) or self._removable(key, cluster, issued_at, now, replaced)
            for key, issued_at in holdings.strays.items()
        )

    def _reconcile(self, names: list[str], tx: Transaction) -> None:
        indexes, replaced = self._indexes, dict[str, bool]()
        for name in names:
            if (holdings := indexes.holdings.get(name)) is None:
                continue
            if (cluster := _member(indexes, name, holdings)) is None:
                tx.delete(HOLDINGS, name)
                continue
            for key, issued_at in holdings.strays.items():
                if work := self._removable(key, cluster, issued_at, tx.now, replaced):
                    _assign(tx, indexes, key, cluster, "Remove", final=bool(work.deleted_at))
            tx.apply_staged()
            left = {key: at for key, at in holdings.strays.items() if not _is_accounted_for(indexes, key, name, at)}
            _store(tx, name, holdings.replace(strays=left))

    def _removable(
        self, key: str, cluster: ClusterRecord, issued_at: float, now: float, replaced: dict[str, bool]
    ) -> WorkRecord | None:
        """The stray's work, if the stray may go now. `replaced` caches the answer for each work."""
        indexes, work = self._indexes, self._indexes.works.get(key)
        if not work or assignment_key(key, cluster.name) in indexes.assignments:
            return None
        if key not in replaced:
            replaced[key] = _is_replaced(summarized(indexes, work, now))
        has_turn = indexes.status_counts(key)["removing", None] < (work.rollout.max_clusters or math.inf)
        may_go = work.deleted_at or (replaced[key] and has_turn)
        return work if may_go and _is_copy_of(work, cluster, issued_at) else None


def _is_replaced(work: WorkRecord) -> bool:
    met = all(each.status == "True" for each in work.conditions if each.type in ("Available", "Placed"))
    return met and work.summary.available > 0 and not work.waiting


def _is_copy_of(work: WorkRecord, cluster: ClusterRecord, issued_at: float) -> bool:
    """False for an earlier or a later work of that name, and for a cluster that this work could never have reached."""
    issued = timestamp(issued_at)
    return work.created_at <= issued <= (work.deleted_at or issued) and work.rights.include_set(cluster.cluster_set)


def _is_accounted_for(indexes: WorkIndexes, work: str, cluster: str, issued_at: float) -> bool:
    """Whether an assignment covers what the cluster holds. An agent ignores a removal that is older than that."""
    assignment = indexes.assignments.get(assignment_key(work, cluster))
    return assignment is not None and (assignment.action == "Apply" or assignment.issued_at >= issued_at)


def _member(indexes: WorkIndexes, name: str, holdings: HoldingsRecord) -> ClusterRecord | None:
    cluster = indexes.clusters.get(name)
    return cluster if cluster and (cluster.id, cluster.membership) == (holdings.cluster_id, "Member") else None


def _assign(
    tx: Transaction, indexes: WorkIndexes, key: str, cluster: ClusterRecord, action: Action, *, final: bool
) -> None:
    work, content = indexes.works.get(key), indexes.latest_content(key)
    assignment = AssignmentRecord(
        cluster=cluster.name,
        cluster_id=cluster.id,
        action=action,
        generation=work.generation if work else 0,
        privileged=work.rights.privileged if work else True,
        issued_at=tx.now,
        final=final,
        withheld=action == "Remove" and bool(content and content.protect),
    )
    tx.put(ASSIGNMENT, assignment_key(key, cluster.name), assignment)
    if holdings := tx.get(HOLDINGS, cluster.name):
        left = {each: issued_at for each, issued_at in holdings.strays.items() if each != key}
        _store(tx, cluster.name, holdings.replace(strays=left))


def _store(tx: Transaction, cluster: str, holdings: HoldingsRecord) -> None:
    if holdings.strays or holdings.unlisted:
        tx.put(HOLDINGS, cluster, holdings)
    else:
        tx.delete(HOLDINGS, cluster)
