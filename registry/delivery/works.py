"""What users do with works: put, get, delete and preview. A write runs its first reconcile in the same transaction."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import orjson

from registry.core import Core
from registry.delivery.authorization import Permissions
from registry.delivery.dependencies import dependencies_of, refuse_cycle
from registry.delivery.history import start_generation
from registry.delivery.indexes import WorkIndexes
from registry.delivery.protection import pending_removals
from registry.delivery.quotas import WorkQuota
from registry.delivery.reconciler import reconcile
from registry.delivery.records import (
    NAMED_CLUSTERS,
    REMOVAL,
    WORK,
    ContentRecord,
    RemovalRecord,
    Scope,
    WorkRecord,
    content_key,
    work_key,
)
from registry.delivery.redaction import refuse_redacted
from registry.delivery.rendering import Source
from registry.delivery.renderings import Renderings
from registry.delivery.revisions import SpecRevisions, scopes_of
from registry.delivery.sealing import spec_digest
from registry.delivery.stages import stage_rules
from registry.delivery.strays import remove_strays
from registry.delivery.summary import summarized
from registry.fleet.dry_run import DryRun
from registry.fleet.origins import forget_origin
from registry.fleet.preconditions import check_if_match
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import check_added_fields
from registry.identity.callers import User
from registry.scheduling.records import placement_key
from registry.schema.base import quote, timestamp
from registry.schema.errors import Conflict, Forbidden, NotFound
from registry.schema.works import WorkSpec


@dataclass(frozen=True)
class _PreparedSpec:
    """The results of validating and encrypting a spec, which is done before the write lock is taken."""

    sealed: str
    size: int
    digest: str
    needs_admin: bool
    scopes: tuple[Scope, ...]
    variables: tuple[str, ...]


class Works:
    def __init__(self, core: Core, indexes: WorkIndexes, revisions: SpecRevisions, quota: WorkQuota) -> None:
        self._core = core
        self._indexes = indexes
        self._revisions = revisions
        self._quota = quota

    def get(self, namespace: str, name: str, user: User) -> WorkRecord:
        user.require_namespace(namespace)
        work = self._indexes.works.get(work_key(namespace, name))
        if work is None or not work.visible_to(user):
            raise NotFound(f"there is no work {quote(name)} in namespace {quote(namespace)}")
        return work

    async def put(
        self, namespace: str, name: str, spec: WorkSpec, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> None:
        user.require_namespace(namespace)
        key, own = work_key(namespace, name), Permissions.of(user)
        prepare = partial(self._prepare, namespace, name, spec, own.privileged)
        prepared = await self._core.fair_queue.in_thread(user.actor, prepare)

        def decide(tx: Transaction) -> None:
            check_added_fields(tx, spec)
            stored, permissions = tx.get(WORK, key), own
            # A work that is being deleted gives up its name at once. Its removals go on without its record.
            old = stored if stored and not stored.deleted_at else None
            if old:
                old.rights.require_of(user, f"work {name}")
                # An admin's edit leaves a team's work unprivileged if it can, so that the team can still change it.
                if not old.rights.privileged and not prepared.needs_admin:
                    permissions = old.rights if own.privileged else own
            check_if_match(if_match, stored.edited if stored else None)
            if old and (old.digest, old.rights) == (prepared.digest, permissions):
                return
            replaced = self._indexes.contents[content_key(key, stored.generation)].size if stored else 0
            self._quota.admit(tx, key, prepared.size, replaced)
            if not old:
                self._check_assignments(namespace, spec.placement, permissions)
            if stored and not old:
                tx.delete(WORK, key)  # Watchers see one work end and another begin.
            work = WorkRecord(
                namespace=namespace,
                name=name,
                placement=spec.placement,
                rollout=spec.rollout.limits,
                rights=permissions,
                created_at=old.created_at if old else timestamp(tx.now),
                generation=tx.revision + 1,
                digest=prepared.digest,
            )
            content = ContentRecord(
                sealed=prepared.sealed,
                size=prepared.size,
                privileged=permissions.privileged,
                written_at=tx.now,
                manifests=len(spec.manifests),
                scopes=prepared.scopes,
                substitute=spec.substitute,
                variables=prepared.variables,
                depends_on=dependencies_of(namespace, spec, user),
                protect=spec.protect,
                stages=stage_rules(spec),
                rolls_back=spec.rollout.on_failure == "Rollback",
                author=user.actor,
            )
            refuse_cycle(self._indexes, key, content.depends_on, content.privileged, user)
            detail = f"{len(spec.manifests)} manifests for placement {spec.placement}"
            start_generation(tx, self._indexes, old, work, content, detail)
            reconcile(tx, self._indexes, key)

        await (dry_run or self._core.fleet).write(decide)

    async def delete(
        self,
        namespace: str,
        name: str,
        user: User,
        if_match: str | None,
        dry_run: DryRun | None = None,
        *,
        orphan: bool,
    ) -> None:
        """The work lasts until its objects are gone. With `orphan` they stay, and it goes at once."""
        user.require_namespace(namespace)
        key = work_key(namespace, name)
        removal = RemovalRecord(action="Orphan" if orphan else "Remove", rights=Permissions.of(user))

        def decide(tx: Transaction) -> None:
            if earlier := tx.get(REMOVAL, key):
                earlier.rights.require_of(user, f"the deletion of work {name}")
            if key not in self._indexes.works and key in self._indexes.stray_holders and removal.rights.privileged:
                check_if_match(if_match, None)
                remove_strays(tx, self._indexes, key, removal)
                tx.put(REMOVAL, key, removal)
                tx.audit(user.actor, "orphan" if orphan else "delete", "what clusters held after a restore")
            elif orphan and key not in self._indexes.works and self._indexes.status_counts(key):
                privileged = any(each.privileged for _, each in self._indexes.assignments_of(key))
                Permissions(privileged, cluster_sets=()).require_of(user, f"the deletion of work {name}")
                check_if_match(if_match, None)
                tx.put(REMOVAL, key, removal)
                tx.audit(user.actor, "orphan")
            else:
                work = self.get(namespace, name, user)
                work.rights.require_of(user, f"work {name}")
                check_if_match(if_match, work.edited)
                remove_strays(tx, self._indexes, key, removal)
                # A replica of 0.1.0 would take a record that is only marked as deleted for a live work.
                if orphan or tx.upgrading:
                    tx.delete(WORK, key)
                elif not work.deleted_at:
                    tx.put(WORK, key, summarized(self._indexes, _marked_deleted(work, tx), tx.now))
                tx.audit(user.actor, "delete", "its objects stay on the clusters" if orphan else "")
                forget_origin(tx, "Work", key)
                tx.put(REMOVAL, key, removal)
            reconcile(tx, self._indexes, key)

        await (dry_run or self._core.fleet).write(decide)

    async def confirm_removals(
        self, namespace: str, name: str, clusters: list[str] | None, user: User, if_match: str | None
    ) -> None:
        """Let a protected work leave the clusters that it is to leave now, or those of them that are named."""

        def decide(tx: Transaction) -> None:
            work = self.get(namespace, name, user)
            work.rights.require_of(user, f"work {name}")
            check_if_match(if_match, work.edited)
            # Some may be left from a deleted work of this name, which an admin wrote.
            privileged = Permissions.of(user).privileged
            pending = {each.cluster for each in pending_removals(self._indexes, work) if privileged >= each.privileged}
            if others := sorted(set(clusters or ()) - pending):
                raise Conflict(f"no removal of work {name} from {others[0]} awaits confirmation", code="NotPending")
            if confirmed := sorted(set(clusters or pending) - work.confirmed_removals):
                tx.put(WORK, work.key, work.replace(confirmed_removals=work.confirmed_removals.union(confirmed)))
                more = f" and {len(confirmed) - NAMED_CLUSTERS} more" if len(confirmed) > NAMED_CLUSTERS else ""
                tx.audit(user.actor, "confirm-removals", f"from {', '.join(confirmed[:NAMED_CLUSTERS])}{more}")
                reconcile(tx, self._indexes, work.key)

        await self._core.fleet.write(decide)

    async def preview(self, namespace: str, name: str, spec: WorkSpec, user: User) -> bytes:
        """A `WorkPreview` as JSON."""
        user.require_namespace(namespace)
        preview = partial(self._preview, namespace, name, spec, user)
        return await self._core.fair_queue.run_serially(f"previews of {user.actor}", preview)

    async def _preview(self, namespace: str, name: str, spec: WorkSpec, user: User) -> bytes:
        placement = self._indexes.placements.get(placement_key(namespace, spec.placement))
        if placement is None or not placement.concerns(user):
            raise NotFound(f"placement: there is no placement {spec.placement} in namespace {namespace}")
        shares, clusters = sorted(placement.within(user.cluster_sets).shares.items()), self._indexes.clusters
        chosen = [(clusters[cluster], replicas) for cluster, replicas in shares if cluster in clusters]
        source = Source(namespace, name, spec, Permissions.of(user).privileged)
        refuse_cycle(
            self._indexes, work_key(namespace, name), dependencies_of(namespace, spec, user), source.privileged, user
        )
        return await asyncio.to_thread(lambda: Renderings(source).preview(chosen))

    def check_totals(self, namespace: str, works: Iterable[WorkRecord], sizes: Mapping[str, int]) -> None:
        """Refuse these works if together they would pass a limit of the namespace. `sizes` are of their new specs."""
        self._quota.check_totals(namespace, sizes)
        new = [work for work in works if work.key not in self._indexes.works]
        for privileged in (False, True):
            wanted = sum(work.wanted_clusters for work in new if work.rights.privileged == privileged)
            self._require_assignments(namespace, privileged, wanted, f"the new works need {wanted} assignments")

    def _check_assignments(self, namespace: str, placement_name: str, permissions: Permissions) -> None:
        placement = self._indexes.placements.get(placement_key(namespace, placement_name))
        wanted = sum(map(permissions.include_set, placement.set_of.values())) if placement else 0
        self._require_assignments(namespace, permissions.privileged, wanted, f"the work would be on {wanted} clusters")

    def _require_assignments(self, namespace: str, privileged: bool, wanted: int, need: str) -> None:
        if wanted > (left := max(self._indexes.assignments_left(namespace, privileged), 0)):
            raise Conflict(
                f"{need}, and namespace {namespace} has only {left} assignments left "
                "(one for each work on each cluster); narrow the placement, delete works, or use another namespace",
                code="TooManyAssignments",
            )

    def _prepare(self, namespace: str, name: str, spec: WorkSpec, privileged: bool) -> _PreparedSpec:
        document = spec.model_dump_json(exclude_unset=True).encode()
        refuse_redacted(document, namespace)
        needs_admin = False
        try:
            Source(namespace, name, spec, privileged=False).check()
        except Forbidden:
            if not privileged:
                raise
            needs_admin = True
            Source(namespace, name, spec, privileged=True).check()
        sealed = self._revisions.seal(work_key(namespace, name), document)
        digest = spec_digest(self._core.sealer, orjson.loads(document))
        variables = Source(namespace, name, spec, True).variables
        return _PreparedSpec(sealed, len(document), digest, needs_admin, scopes_of(spec), variables)


def _marked_deleted(work: WorkRecord, tx: Transaction) -> WorkRecord:
    nothing_wanted = {
        "wanted_clusters": 0,
        "wanted_replicas": 0,
        "waiting": 0,
        "holds": (),
        "failed": 0,
        "failures": {},
        "confirmed_removals": frozenset(),  # They were for a move, which keeps volumes.
        "failure_notes": (),
        "stages": (),
        "history": (),
    }
    return work.replace(deleted_at=timestamp(tx.now), deleted=tx.revision + 1, **nothing_wanted)
