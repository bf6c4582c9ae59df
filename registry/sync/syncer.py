"""Runs a sync: checks the documents, plans the steps, rehearses them all, and only then writes."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import orjson

from registry.delivery.records import ASSIGNMENT
from registry.fleet.origins import ORIGIN
from registry.fleet.records import ClusterRecord
from registry.fleet.view import Change
from registry.identity.callers import User
from registry.membership.edits import awaits_agent
from registry.previews.answers import Previews
from registry.scheduling.records import PLACEMENT, PlacementRecord
from registry.schema.errors import Invalid, TooLarge
from registry.schema.fleet_documents import MAX_SHOWN_BYTES, MAX_WARNINGS, SPEC_MODELS, Document, SyncRequest
from registry.schema.job_pools import MAX_POOL_BYTES
from registry.schema.limits import MAX_BODY_BYTES, MAX_IMPORT_BODY_BYTES
from registry.schema.works import MAX_WORK_BYTES
from registry.sync.limits import Totals
from registry.sync.planning import Features, Planner, placement_of
from registry.sync.pruning import Pruner
from registry.sync.steps import Step, Turns, in_order, naming

MAX_PREVIEWED_DECISIONS = 1_000_000

_PLANNING_SLICE_SECONDS = 0.004
_OWNER_TURN_SECONDS = 1
_TURN_SECONDS = 0.1
_MAX_SPEC_BYTES = {"Cluster": MAX_IMPORT_BODY_BYTES, "Work": MAX_WORK_BYTES, "JobPool": MAX_POOL_BYTES}


class Syncer:
    def __init__(self, features: Features, previews: Previews) -> None:
        self._features = features
        self._core = features.core
        self._previews = previews
        origins = self._core.fleet.table(ORIGIN)
        self._by_source = origins.group_by(lambda origin: [origin.source] if origin.source else [])

    async def sync(self, request: SyncRequest, user: User) -> bytes:
        """Returns a `SyncResult` as JSON. Each caller has one sync at a time."""
        return await self._core.fair_queue.run_serially(f"syncs of {user.actor}", lambda: self._sync(request, user))

    async def _sync(self, request: SyncRequest, user: User) -> bytes:
        parsed = await asyncio.to_thread(_parse, request.documents)
        planner, pruner = Planner(self._features, request, user), Pruner(self._features, request, user)
        await self._in_slices(user, planner.compare(parsed))
        await self._in_slices(user, pruner.search(set(self._by_source.get(request.source, ()))))
        steps = [step for kind in SPEC_MODELS for step in in_order([s for s in planner.steps if s.change.kind == kind])]
        _refuse_repeats(_cluster_ids(steps))
        warnings = planner.warnings
        if request.prune:
            steps += pruner.steps
            warnings += pruner.warnings
        else:
            warnings += [f"{step.title} is no longer named; --prune deletes it" for step in pruner.steps]
        warnings = [*self._without_placement(parsed, steps, user), *warnings]
        may_move = any(step.change.kind in ("Cluster", "Quota", "Placement") for step in steps)
        for step in steps:
            if may_move and step.placement:
                # The controller moves it only after the commit, when the work would be on its old clusters already.
                await step.prepare(partial(self._features.placements.catch_up, step.placement, user))
            if step.write:
                await step.prepare(step.write)
            await asyncio.sleep(0)

        turns = Turns(self._core.fleet, steps, _OWNER_TURN_SECONDS if user.is_owner else _TURN_SECONDS)
        result: dict[str, Any] = {"unchanged": len(parsed) - len(planner.steps)}
        rehearsed = await self._rehearse(turns, for_preview=request.dry_run)
        if request.dry_run:
            result["preview"] = orjson.Fragment(await self._previews.of_changes(user, rehearsed))
        else:
            await turns.write()
            warnings = [*self._waiting(planner.steps, user), *warnings]
        if len(warnings) > MAX_WARNINGS:
            warnings[MAX_WARNINGS:] = [f"and {len(warnings) - MAX_WARNINGS} more"]
        changes = await asyncio.to_thread(_encode_changes, steps, MAX_SHOWN_BYTES if request.dry_run else 0)
        return orjson.dumps({"changes": changes, "warnings": warnings, **result})

    async def _rehearse(self, turns: Turns, *, for_preview: bool) -> list[Change[Any]]:
        """Returns the changes that a preview needs, which are held in memory until it is done."""
        totals, decisions = Totals(), 0
        kept: list[Change[Any]] = []

        def note(changes: list[Change[Any]]) -> None:
            nonlocal decisions
            totals.add(changes)
            if not for_preview:
                return
            kept.extend(each for each in changes if each.kind is not ASSIGNMENT)
            decisions += sum(len(each.new.status.decisions) for each in changes if each.kind is PLACEMENT and each.new)
            if decisions > MAX_PREVIEWED_DECISIONS:
                raise TooLarge(
                    f"the placements that would change have over {MAX_PREVIEWED_DECISIONS} decisions, which is too "
                    "many for one dry run; change fewer at a time, or sync without one (--yes)"
                )

        await turns.rehearse(note)
        totals.check(self._features)
        return kept

    async def _in_slices(self, user: User, pieces: Iterator[None]) -> None:
        def take_slice() -> bool:
            deadline = time.thread_time() + _PLANNING_SLICE_SECONDS
            return any(time.thread_time() > deadline for _ in pieces)

        while await self._core.fair_queue.run(user.actor, take_slice):
            pass

    def _without_placement(self, parsed: list[tuple[Document, Any]], steps: list[Step], user: User) -> Iterator[str]:
        """That is no error, since the placement may come later, but more often it is a slip."""
        actions = {step.change.key: step.change.action for step in steps if step.change.kind == "Placement"}
        for document, spec in parsed:
            if key := placement_of(document, spec):
                stored = self._features.placements.table.get(key)
                if actions.get(key) == "Delete" or not (key in actions or (stored and stored.concerns(user))):
                    yield f"{document.title} names the placement {spec.placement}, which will not exist"

    def _waiting(self, steps: list[Step], user: User) -> Iterator[str]:
        for step in steps:
            match self._features.exporter.find(step.change.kind, step.change.key, user):
                case PlacementRecord(status=status) if not status.satisfied:
                    yield f"{step.title} is stored, but cannot be met yet; `placements describe` says why"
                case ClusterRecord() as cluster if awaits_agent(cluster):
                    yield f"{step.title} is Pending until its agent joins; if it is to have none, give source: Declared"


def _parse(documents: list[Document]) -> list[tuple[Document, Any]]:
    """Each spec is held to the limit of its own route."""
    parsed = []
    for document in documents:
        with naming(document.title):
            if len(orjson.dumps(document.spec)) > (limit := _MAX_SPEC_BYTES.get(document.kind, MAX_BODY_BYTES)):
                raise TooLarge(f"the spec is larger than the limit of {limit} bytes")
            parsed.append((document, document.parse_spec()))
    _refuse_repeats(document.title for document in documents)
    return parsed


def _cluster_ids(steps: list[Step]) -> Iterator[str]:
    """A rehearsal would miss a clash between two turns."""
    for step in steps:
        if step.change.kind == "Cluster" and step.change.after:
            yield f"the cluster id {step.change.after.get('id') or step.change.key}"


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise Invalid(f"documents: {name} is given {count} times")


def _encode_changes(steps: list[Step], room: int) -> list[orjson.Fragment]:
    """With their specs while there is room for those."""
    changes = []
    for step in steps:
        if room <= 0 or (room := room - len(encoded := step.change.encode())) < 0:
            encoded = step.change.replace(before=None, after=None).encode()
        changes.append(orjson.Fragment(encoded))
    return changes
