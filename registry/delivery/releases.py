"""What users do with a work's rollout: promote, pause, resume and roll back."""

from collections.abc import Callable

from registry.core import Core
from registry.delivery import history
from registry.delivery.dependencies import refuse_cycle
from registry.delivery.indexes import WorkIndexes
from registry.delivery.quotas import WorkQuota
from registry.delivery.reconciler import reconcile
from registry.delivery.records import WORK, PastGeneration, WorkRecord, content_key
from registry.delivery.summary import summarized
from registry.delivery.works import Works
from registry.fleet.dry_run import DryRun
from registry.fleet.preconditions import check_if_match
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import require_upgraded
from registry.identity.callers import User
from registry.schema.base import quote
from registry.schema.errors import Conflict, NotFound
from registry.schema.rollouts import Promotion


class Releases:
    def __init__(self, core: Core, indexes: WorkIndexes, works: Works, quota: WorkQuota) -> None:
        self._fleet = core.fleet
        self._indexes = indexes
        self._works = works
        self._quota = quota

    async def promote(self, namespace: str, name: str, promotion: Promotion, user: User) -> None:
        """Only a stage that is waiting can be promoted, so a repeated request never approves the next one unseen."""

        def change(tx: Transaction, work: WorkRecord) -> None:
            looked_at = promotion.generation or work.generation
            reconcile(tx, self._indexes, work.key)  # The controller may have yet to see the last status.
            work = tx.get(WORK, work.key) or work
            if looked_at != work.generation:
                raise Conflict(
                    f"work {name} is at generation {work.generation}, not {looked_at}; look at it again first",
                    code="GenerationChanged",
                )
            if not (stage := work.present_stage) or stage.state != "AwaitingApproval":
                state = f"its rollout is {work.outcome}" if stage is None else f"stage {stage.name} is {stage.state}"
                raise Conflict(f"no stage of work {name} awaits approval: {state}", code="NothingToPromote")
            if promotion.stage and promotion.stage != stage.name:
                raise Conflict(
                    f"the stage of work {name} that awaits approval is {stage.name}, not {quote(promotion.stage)}",
                    code="NothingToPromote",
                )
            approved = stage.replace(approved_by=user.actor, state="RollingOut")
            tx.put(WORK, work.key, work.replace(stages=tuple(approved if s is stage else s for s in work.stages)))
            tx.audit(user.actor, "promote", f"generation {work.generation} to stage {stage.name}")

        await self._write(namespace, name, user, change)

    async def set_paused(self, namespace: str, name: str, user: User, if_match: str | None, *, paused: bool) -> None:
        def change(tx: Transaction, work: WorkRecord) -> None:
            check_if_match(if_match, work.edited)
            if paused != (work.paused_by is not None):
                tx.put(WORK, work.key, work.replace(paused_by=user.actor if paused else None))
                tx.audit(user.actor, "pause" if paused else "resume", f"generation {work.generation}")

        await self._write(namespace, name, user, change)

    async def roll_back(
        self,
        namespace: str,
        name: str,
        generation: int | None,
        user: User,
        if_match: str | None,
        dry_run: DryRun | None = None,
    ) -> None:
        def change(tx: Transaction, work: WorkRecord) -> None:
            check_if_match(if_match, work.edited)
            if generation == work.generation:
                raise Conflict(f"generation {generation} is the present one of work {name}", code="NothingToRollBack")
            target = self.find(work, generation) if generation else self._last_complete(work)
            present = self._indexes.contents[content_key(work.key, work.generation)]
            content = self._indexes.contents[content_key(work.key, target.generation)]
            if present.origin != (content.origin or target.generation):  # Or else it is there already.
                refuse_cycle(self._indexes, work.key, content.depends_on, work.rights.privileged, user)
                self._quota.admit(tx, work.key, content.size, present.size, keep=target.generation)
                history.roll_back(tx, self._indexes, work, target, user.actor)

        await self._write(namespace, name, user, change, dry_run)

    def generations(self, work: WorkRecord) -> tuple[PastGeneration, ...]:
        return history.generations(self._indexes, summarized(self._indexes, work, self._fleet.clock.now()))

    def find(self, work: WorkRecord, generation: int) -> PastGeneration:
        """A generation whose spec is stored. Those of an earlier work with the same name are not among them."""
        known = self.generations(work)
        found = next((each for each in known if each.generation == generation), None)
        if found is None:
            listed = ", ".join(str(each.generation) for each in known)
            raise NotFound(f"work {work.name} has no generation {generation}; its history has {listed}")
        if content_key(work.key, generation) not in self._indexes.contents:
            raise NotFound(f"the spec of generation {generation} was dropped to keep its namespace within the quota")
        return found

    def _last_complete(self, work: WorkRecord) -> PastGeneration:
        for each in history.earlier_generations(self._indexes, work):
            if each.complete:
                return self.find(work, each.generation)
        raise Conflict(
            f"no earlier generation of work {work.name} was rolled out in full; name one of its history",
            code="NothingToRollBack",
        )

    async def _write(
        self,
        namespace: str,
        name: str,
        user: User,
        change: Callable[[Transaction, WorkRecord], None],
        dry_run: DryRun | None = None,
    ) -> None:
        def decide(tx: Transaction) -> None:
            work = self._works.get(namespace, name, user)
            work.rights.require_of(user, f"work {name}")
            if work.deleted_at:
                raise Conflict(f"work {name} is being deleted")
            require_upgraded(tx, "pausing, promoting and rolling back")
            change(tx, work)
            reconcile(tx, self._indexes, work.key)

        await (dry_run or self._fleet).write(decide)
