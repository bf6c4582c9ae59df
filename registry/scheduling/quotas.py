"""The operations of the quota API, with their permission checks."""

from collections.abc import Iterator

from registry.core import Core
from registry.fleet.dry_run import DryRun
from registry.fleet.origins import forget_origin
from registry.fleet.preconditions import check_if_match
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import require_upgraded
from registry.identity.callers import User
from registry.scheduling.quota_usage import QUOTA, QuotaRecord, QuotaUsage
from registry.schema.base import quote
from registry.schema.errors import Forbidden, Invalid, NotFound
from registry.schema.quantities import format_quantity
from registry.schema.quotas import Quota, QuotaSpec, QuotaStatus, resource_of


class NamespaceQuotas:
    def __init__(self, core: Core, usage: QuotaUsage) -> None:
        self._fleet = core.fleet
        self._sets = core.cluster_sets.sets
        self._usage = usage
        self._table = usage.quotas

    def get(self, namespace: str, user: User) -> QuotaRecord:
        user.require_namespace(namespace)
        if (record := self._table.get(namespace)) is None:
            raise NotFound(f"namespace {quote(namespace)} has no quota")
        return record

    def scan(self, after: str | None, user: User) -> Iterator[tuple[str, QuotaRecord]]:
        return ((key, record) for key, record in self._table.scan(after=after) if user.sees_namespace(key))

    def to_wire(self, record: QuotaRecord, user: User) -> Quota:
        """A team needs its totals to plan by, so they are shown whole. Only the names of unseen sets are left out."""
        used = self._usage.used(record)
        spec: dict[str, object] = {"hard": record.hard}
        if record.cluster_sets is not None:
            spec["clusterSets"] = list(filter(user.sees_set, record.cluster_sets))
        status = QuotaStatus(
            used={key: format_quantity(used[resource_of(key)], resource_of(key)) for key in record.hard}
        )
        return Quota(namespace=record.namespace, spec=spec, status=status, revision=record.revision)

    def may_write(self, namespace: str, user: User) -> bool:
        try:
            _check_may_write(self.get(namespace, user), user)
        except Forbidden:
            return False
        return user.has("admin")

    async def put(
        self, namespace: str, spec: QuotaSpec, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> QuotaRecord:
        sets = None if spec.cluster_sets is None else tuple(spec.cluster_sets)
        new = QuotaRecord(namespace=namespace, hard=spec.hard, cluster_sets=sets)

        def decide(tx: Transaction) -> QuotaRecord:
            old = tx.get(QUOTA, namespace)
            for record in filter(None, (old, new)):
                _check_may_write(record, user)
            check_if_match(if_match, old.revision if old else None)
            # A misspelt set would leave the namespace with no bound at all.
            if unknown := [name for name in sets or () if name not in self._sets]:
                raise Invalid(f"clusterSets: there is no cluster set {unknown[0]}")
            require_upgraded(tx, "a quota")
            stored = tx.put(QUOTA, namespace, new)
            tx.audit(user.actor, "update" if old else "create", ", ".join(map("=".join, spec.hard.items())))
            return stored

        return await (dry_run or self._fleet).write(decide)

    async def delete(self, namespace: str, user: User, if_match: str | None, dry_run: DryRun | None = None) -> None:
        def decide(tx: Transaction) -> None:
            tx.apply_staged()
            record = self.get(namespace, user)
            _check_may_write(record, user)
            check_if_match(if_match, record.revision)
            tx.delete(QUOTA, namespace)
            tx.audit(user.actor, "delete")
            forget_origin(tx, "Quota", namespace)

        await (dry_run or self._fleet).write(decide)


def _check_may_write(record: QuotaRecord, user: User) -> None:
    if user.namespaces is not None:
        raise Forbidden("a quota bounds a team, so only an admin who is not limited to namespaces may change it")
    if user.cluster_sets is not None and not (record.cluster_sets and user.cluster_sets >= set(record.cluster_sets)):
        raise Forbidden("this quota covers cluster sets that this token does not reach; clusterSets narrows a new one")
