"""What users do with job pools: put, get, pause, resume, cancel and delete."""

import secrets

from registry.core import Core
from registry.delivery.authorization import Permissions
from registry.delivery.job_pools.indexes import PoolIndexes
from registry.delivery.job_pools.quotas import PoolQuota
from registry.delivery.job_pools.reconciler import PoolReconciler
from registry.delivery.job_pools.records import POOL, TEMPLATE, PoolRecord, PoolRef, State, TemplateRecord, pool_key
from registry.delivery.sealing import seal_template, unseal_failure, unseal_template
from registry.fleet.dry_run import DryRun
from registry.fleet.origins import forget_origin
from registry.fleet.preconditions import check_if_match
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.schema.base import quote, timestamp
from registry.schema.errors import Conflict, Invalid, NotFound
from registry.schema.job_pools import JobFailure, JobPoolSpec
from registry.schema.job_templates import check_team_job, job_node_rules, job_requests
from registry.schema.work_manifests import Manifest, dig

_ACTION_OF_STATE = {"Active": "resume", "Paused": "pause", "Cancelled": "cancel"}


class JobPools:
    def __init__(self, core: Core, indexes: PoolIndexes, reconciler: PoolReconciler, quota: PoolQuota) -> None:
        self._fleet = core.fleet
        self._sealer = core.sealer
        self._indexes = indexes
        self._reconciler = reconciler
        self._quota = quota

    def get(self, namespace: str, name: str, user: User) -> PoolRecord:
        user.require_namespace(namespace)
        pool = self._indexes.pools.get(pool_key(namespace, name))
        if pool is None or not pool.visible_to(user):
            raise NotFound(f"there is no job pool {quote(name)} in namespace {quote(namespace)}")
        return pool

    def template(self, pool: PoolRecord) -> Manifest:
        return unseal_template(self._sealer, pool.origin.uid, self._indexes.templates[pool.origin.uid].sealed)

    def unsealed(self, origin: PoolRef, failure: JobFailure) -> JobFailure:
        return unseal_failure(self._sealer, origin.uid, failure)

    async def put(
        self,
        namespace: str,
        name: str,
        spec: JobPoolSpec,
        user: User,
        if_match: str | None,
        dry_run: DryRun | None = None,
    ) -> None:
        """A pool keeps its creator's permissions, so an admin's edit does not make a team's pool privileged."""
        user.require_namespace(namespace)
        origin = PoolRef(
            uid=secrets.token_hex(5),
            namespace=namespace,
            name=name,
            job_namespace=dig(spec.template, "metadata", "namespace") or namespace,
            rights=Permissions.of(user),
            requests=job_requests(spec.template),
            node_rules=job_node_rules(spec.template),
        )
        if not origin.rights.privileged:
            check_team_job(name, origin.job_namespace, namespace)
        settings = spec.model_dump(exclude_unset=True, exclude={"template"})
        template = TemplateRecord(sealed=seal_template(self._sealer, origin.uid, spec.template))

        def decide(tx: Transaction) -> None:
            old, edited = tx.get(POOL, pool_key(namespace, name)), tx.revision + 1
            if old:
                old.origin.rights.require_of(user, f"job pool {name}")
            check_if_match(if_match, old.edited if old else None)
            if old is None:
                self._quota.admit(namespace)
                pool = PoolRecord(origin=origin, settings=settings, created_at=timestamp(tx.now), edited=edited)
            else:
                self._check_change(old, spec)
                pool = old.replace(settings=settings, edited=edited)
            placement = self._indexes.placements.get(pool.placement_key)
            if placement and placement.rules.replicas is not None:
                raise Invalid(
                    f"placement: {spec.placement} has replicas, and a job pool needs one without",
                    code="PlacementHasReplicas",
                )
            if old and old.settings == settings:
                return
            if old:
                _refuse_if_cancelled(old)
            tx.put(POOL, pool.key, pool.replace(placed_in=self._indexes.allowed_sets(pool)))
            tx.audit(user.actor, "update" if old else "create", f"{spec.count} jobs for placement {spec.placement}")
            if old is None:
                tx.put(TEMPLATE, origin.uid, template)
            self._reconciler.reconcile(tx, pool.key)

        await (dry_run or self._fleet).write(decide)

    async def set_state(self, namespace: str, name: str, state: State, user: User, if_match: str | None) -> None:
        def decide(tx: Transaction) -> None:
            pool = self._get_to_change(namespace, name, user, if_match)
            if pool.state != state:
                _refuse_if_cancelled(pool)
                tx.put(POOL, pool.key, pool.replace(state=state, paused_by=None, edited=tx.revision + 1, waiting=None))
                tx.audit(user.actor, _ACTION_OF_STATE[state])
                self._reconciler.reconcile(tx, pool.key)

        await self._fleet.write(decide)

    async def delete(
        self, namespace: str, name: str, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> None:
        """The per-cluster records stay until each cluster has deleted its Jobs."""

        def decide(tx: Transaction) -> None:
            pool = self._get_to_change(namespace, name, user, if_match)
            tx.delete(POOL, pool.key)
            tx.audit(user.actor, "delete", f"{pool.running} jobs were running")
            tx.delete(TEMPLATE, pool.origin.uid)
            forget_origin(tx, "JobPool", pool.key)

        await (dry_run or self._fleet).write(decide)

    def check_totals(self, namespace: str, added: int) -> None:
        self._quota.admit(namespace, added)

    def _get_to_change(self, namespace: str, name: str, user: User, if_match: str | None) -> PoolRecord:
        pool = self.get(namespace, name, user)
        pool.origin.rights.require_of(user, f"job pool {name}")
        check_if_match(if_match, pool.edited)
        return pool

    def _check_change(self, old: PoolRecord, spec: JobPoolSpec) -> None:
        if self.template(old) != spec.template:
            raise Conflict("template: cannot be changed; delete the pool, or use another name", code="TemplateFixed")
        if spec.count < old.cursor:
            raise Conflict(
                f"count: {old.cursor} jobs were already sent out, so it cannot be less; cancel the pool to stop it",
                code="CountTooLow",
            )


def _refuse_if_cancelled(pool: PoolRecord) -> None:
    if pool.state == "Cancelled":
        raise Conflict(f"job pool {pool.origin.name} was cancelled; delete it to start again", code="PoolCancelled")
