"""The operations of the placements API: put, read, list, rebalance and delete, with their permission checks."""

from collections.abc import Callable, Iterator, Mapping

from registry.core import Core
from registry.fleet.dry_run import DryRun
from registry.fleet.origins import forget_origin
from registry.fleet.preconditions import check_if_match
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import check_added_fields
from registry.identity.callers import User
from registry.scheduling.affinities import Affinities
from registry.scheduling.expressions import ExpressionQuota, evaluate_in_turns, victims_expressions
from registry.scheduling.history import REBALANCED, edit_of, note_change, note_deletion
from registry.scheduling.preemption import preempt_in
from registry.scheduling.reconciler import PlacementReconciler
from registry.scheduling.records import (
    PLACEMENT,
    PlacementRecord,
    StoredSpec,
    changed_parts,
    describe_move,
    placement_key,
)
from registry.scheduling.references import check_may_refer
from registry.schema.base import quote, timestamp
from registry.schema.errors import Conflict, Forbidden, NotFound
from registry.schema.standing import MAX_PER_NAMESPACE, Move, PlacementSpec, PlacementStatus

SCHEDULER = "scheduler"
"""The actor of a move that no caller asked for."""


class Placements:
    def __init__(self, core: Core, reconciler: PlacementReconciler) -> None:
        self._core = core
        self._fleet = core.fleet
        self._fair_queue = core.fair_queue
        self._reconciler = reconciler
        self.table = core.fleet.table(PLACEMENT)
        self.by_cluster = self.table.group_by(lambda record: record.shares, changed_parts)
        """The keys of the placements that use each cluster."""
        self.affinities = Affinities(self.table, self.by_cluster)
        self._expression_quota = ExpressionQuota(self.table)
        self.waiting_by_priority = self.table.group_by(
            lambda record: [] if record.waiting_since is None else [str(record.priority)]
        )
        self._by_namespace = self.table.group_by(lambda record: [record.namespace])
        self.offer_to_pools_above: Callable[[Transaction, int], bool] = lambda tx, priority: False
        """Lets waiting job pools of a higher priority take what is free, and says whether any did. Delivery sets it."""
        self.guards: list[Callable[[str, str, User], None]] = []
        """Called with the namespace, name and user before a placement is changed or deleted. One refuses by raising."""

    def read(self, namespace: str, name: str, user: User) -> PlacementRecord:
        """The part of a placement that the user may see. Compare `get`, which returns all of it or refuses."""
        record = self.table.get(placement_key(namespace, name))
        if record is not None and record.concerns(user):
            return record.within(user.cluster_sets)
        return self.get(namespace, name, user)

    def get(self, namespace: str, name: str, user: User) -> PlacementRecord:
        record = self._find(namespace, name, user)
        if record is None:
            raise NotFound(f"there is no placement {quote(name)} in namespace {quote(namespace)}")
        return record

    def scan(self, namespace: str | None, after: str | None, user: User) -> Iterator[tuple[str, PlacementRecord]]:
        if namespace is not None:
            user.require_namespace(namespace)
        found = self.table.scan(prefix="" if namespace is None else placement_key(namespace, ""), after=after)
        return ((key, record.within(user.cluster_sets)) for key, record in found if record.concerns(user))

    async def put(
        self,
        namespace: str,
        name: str,
        spec: PlacementSpec,
        user: User,
        if_match: str | None,
        dry_run: DryRun | None = None,
        *,
        create_only: bool = False,
    ) -> PlacementRecord:
        stored_spec = StoredSpec(spec.as_given)
        user.require_namespace(namespace)
        check_may_refer(spec, user)
        of_victims = victims_expressions(self._reconciler.state, spec.priority) if spec.reserves else []
        for expression in filter(None, [spec.expression, *of_victims]):
            await evaluate_in_turns(self._core, expression, user.actor)

        def decide(tx: Transaction) -> PlacementRecord:
            check_added_fields(tx, spec)
            old = self._find(namespace, name, user)
            check_if_match(if_match, old.edited if old else None)
            if old and create_only:
                raise Conflict(f"placement {old.key} exists already", code="AlreadyExists")
            team_sets = _team_sets(old, spec, user)
            allowed_sets = _narrowed(team_sets, spec)
            if old is not None and (old.spec, old.cluster_sets) == (stored_spec, allowed_sets):
                new = tx.put(
                    PLACEMENT, old.key, self._reconciler.reconcile(old, tx.now, tx.revision, refresh_message=True)
                )
                note_change(tx, self._reconciler.state, old, new)
                return preempt_in(tx, self._reconciler, new, user.actor)
            self._run_guards(tx, namespace, name, user)
            self.affinities.check(placement_key(namespace, name), spec)
            if spec.expression:
                self._expression_quota.check(namespace, [(old, spec.expression)])
            edited = tx.revision + 1
            if old is None:
                self._check_namespace_limit(namespace)
                new = PlacementRecord(
                    namespace=namespace,
                    name=name,
                    spec=stored_spec,
                    cluster_sets=allowed_sets,
                    team_sets=team_sets,
                    created_at=timestamp(tx.now),
                    created=edited,
                    edited=edited,
                    status=PlacementStatus(revision=tx.revision, satisfied=False),
                )
            else:
                new = old.replace(spec=stored_spec, cluster_sets=allowed_sets, team_sets=team_sets, edited=edited)
            new = tx.put(PLACEMENT, new.key, self._reconciler.reconcile(new, tx.now, tx.revision, edited=True))
            tx.audit(user.actor, "update" if old else "create", describe_move(old, new))
            note_change(tx, self._reconciler.state, old, new, edit_of(old, new) if old else None)
            return preempt_in(tx, self._reconciler, new, user.actor)

        return await (dry_run or self._fleet).write(decide)

    async def delete(
        self, namespace: str, name: str, user: User, if_match: str | None, dry_run: DryRun | None = None
    ) -> None:
        def decide(tx: Transaction) -> None:
            record = self.get(namespace, name, user)
            check_if_match(if_match, record.edited)
            self._run_guards(tx, namespace, name, user)
            tx.delete(PLACEMENT, record.key)
            tx.audit(user.actor, "delete")
            note_deletion(tx, record)
            forget_origin(tx, "Placement", record.key)

        await (dry_run or self._fleet).write(decide)

    async def rebalance(self, namespace: str, name: str, user: User, if_match: str | None, *, dry_run: bool) -> Move:
        def plan(now: float, revision: int) -> tuple[PlacementRecord, PlacementRecord, Move]:
            old = self.get(namespace, name, user)
            check_if_match(if_match, old.edited)
            new, answer = self._reconciler.rebalance(old, now, revision)
            move = Move(
                name=name,
                namespace=namespace,
                before=old.status.decisions,
                after=new.status.decisions,
                satisfied=answer.satisfied,
                message=answer.message,
            )
            return old, new, move

        def decide(tx: Transaction) -> Move:
            old, new, move = plan(tx.now, tx.revision)
            note_change(tx, self._reconciler.state, old, tx.put(PLACEMENT, new.key, new), REBALANCED)
            tx.audit(user.actor, "rebalance", describe_move(old, new))
            return move

        if expression := self.get(namespace, name, user).rules.expression:
            await evaluate_in_turns(self._core, expression, user.actor)
        if dry_run:
            return await self._fair_queue.run(
                user.actor, lambda: plan(self._fleet.clock.now(), self._fleet.revision)[2]
            )
        return await self._fleet.write(decide)

    async def catch_up(self, key: str, user: User, dry_run: DryRun) -> None:
        """Reconcile it ahead of the controller, for a transaction that changes clusters and goes on to read it."""

        def in_order() -> Iterator[PlacementRecord]:
            return filter(None, map(self.table.get, [*self.affinities.followed_by(key), key]))

        def decide(tx: Transaction) -> None:
            for old in in_order():
                new = tx.put(PLACEMENT, old.key, self._reconciler.reconcile(old, tx.now, tx.revision))
                note_change(tx, self._reconciler.state, old, new)
                if move := describe_move(old, new):
                    tx.audit(SCHEDULER, "reschedule", move)
                tx.apply_staged()

        for record in in_order():
            if expression := record.rules.expression:
                await evaluate_in_turns(self._core, expression, user.actor)
        await dry_run.write(decide)

    def check_totals(self, namespace: str, expressions: Mapping[str, str | None]) -> None:
        """Refuse the placements of these keys and expressions if, written in this order, they would pass a limit."""
        self._check_namespace_limit(namespace, sum(key not in self.table for key in expressions))
        self._expression_quota.check(namespace, ((self.table.get(key), each) for key, each in expressions.items()))

    def may_write(self, key: str, user: User) -> bool:
        record = self.table[key]
        try:
            for guard in self.guards:
                guard(record.namespace, record.name, user)
        except Forbidden:
            return False
        return record.visible_to(user)

    def _run_guards(self, tx: Transaction, namespace: str, name: str, user: User) -> None:
        tx.apply_staged()
        for guard in self.guards:
            guard(namespace, name, user)

    def _check_namespace_limit(self, namespace: str, added: int = 1) -> None:
        if added and len(self._by_namespace.get(namespace, ())) + added > MAX_PER_NAMESPACE:
            raise Conflict(
                f"namespace {namespace} would hold over {MAX_PER_NAMESPACE} placements, which is the limit; "
                "delete some, or use another namespace",
                code="TooManyPlacements",
            )

    def _find(self, namespace: str, name: str, user: User) -> PlacementRecord | None:
        user.require_namespace(namespace)
        record = self.table.get(placement_key(namespace, name))
        if record is not None and not record.visible_to(user):
            raise Forbidden(
                f"placement {record.key} may use cluster sets that this token does not reach; "
                "its writer can narrow it with clusterSets"
            )
        return record


def _team_sets(old: PlacementRecord | None, spec: PlacementSpec, user: User) -> tuple[str, ...] | None:
    """The cluster sets that the placement is confined to, which are normally its writer's.

    When an admin edits a team's placement, it keeps the team's sets unless the spec names others. Otherwise the edit
    would spread it to other sets and lock the team out.
    """
    team = old.team_sets if old and user.has("admin") else None
    if team is not None and all(map(user.sees_set, team)) and set(spec.cluster_sets or ()) <= set(team):
        return team
    return None if user.cluster_sets is None else tuple(sorted(user.cluster_sets))


def _narrowed(sets: tuple[str, ...] | None, spec: PlacementSpec) -> tuple[str, ...] | None:
    if spec.cluster_sets is None:
        return sets
    return tuple(sorted({name for name in spec.cluster_sets if sets is None or name in sets}))
