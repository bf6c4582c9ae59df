"""Watches: the change log as lines of `{type, object}`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson
from fastapi import Response

from registry.fleet.view import Change
from registry.schema.errors import Gone
from registry.schema.multicluster import Object
from registry.web.context import RequestContext
from registry.web.kubernetes.negotiation import form_for
from registry.web.kubernetes.options import ListOptions, Selection
from registry.web.kubernetes.reading import expired, require_version
from registry.web.kubernetes.source import Source, address_of
from registry.web.kubernetes.status import status_of
from registry.web.kubernetes.versions import Phase, last_whole_revision, last_whole_step, version_after, version_at
from registry.web.pagination import in_time_slices
from registry.web.responses import JSON
from registry.web.streams import KeepAlive, Stream, follow

_INITIAL_EVENTS_END = {"annotations": {"k8s.io/initial-events-end": "true"}}


@dataclass(frozen=True, slots=True)
class _Side:
    """An object before or after a step, and the record that decides who may see it."""

    record: Any
    document: Object


_Batch = tuple[list[Change[Any]], int]
_Step = tuple[int, _Side | None, _Side | None]


async def watch_objects(
    context: RequestContext, source: Source[Any], selection: Selection, options: ListOptions
) -> Response:
    fleet, user = context.core.fleet, context.user
    await require_version(context, options.resource_version)
    watch = _Watch(context, source, selection, options)

    def snapshot() -> tuple[list[Any], int]:
        # Oldest first: a client that is cut off here resumes from its last event, and must then get the rest.
        return sorted(source.scan(user, selection, None, None), key=source.changed_at), version_after(fleet.revision)

    initial: list[Any] = []
    version = options.resource_version or version_after(fleet.revision)
    if options.send_initial_events or (options.send_initial_events is None and not options.resource_version):
        initial, version = await context.core.fair_queue.run(user.actor, snapshot)
    if last_whole_revision(version) < fleet.feed.floor:
        raise expired(version)
    return Stream(context, watch.lines(initial, version), JSON)


class _Watch:
    def __init__(
        self, context: RequestContext, source: Source[Any], selection: Selection, options: ListOptions
    ) -> None:
        self._context, self._source, self._selection, self._options = context, source, selection, options
        self._form = form_for(context, source, options)
        seconds = options.timeout_seconds
        self._deadline = asyncio.get_running_loop().time() + seconds if seconds else None

    async def lines(self, initial: list[Any], version: int) -> AsyncGenerator[bytes]:
        async for lines in in_time_slices(self._context, self._additions(initial)):
            yield b"".join(lines)
        initial.clear()
        if self._options.send_initial_events and self._options.allow_watch_bookmarks:
            yield self._bookmark(version, _INITIAL_EVENTS_END)
        keep_alive = KeepAlive()
        keep_alive.due(sending=True)
        batches = follow(self._context, last_whole_revision(version), [self._source.stored.name])
        try:
            while batch := await self._next_in_time(batches):
                changes, reached = batch
                sent = False
                if changes:
                    async for lines in in_time_slices(
                        self._context, self._events(changes, last_whole_step(version)), has_room=True
                    ):
                        sent = True
                        yield b"".join(lines)
                version = max(version, version_after(reached))
                if keep_alive.due(sent) and self._options.allow_watch_bookmarks:
                    yield self._bookmark(version)
        except Gone:
            yield _line("ERROR", status_of(expired(version)))
        else:
            if self._options.allow_watch_bookmarks:
                yield self._bookmark(version)
        finally:
            await batches.aclose()  # Or its last batch would count against the caller until garbage is collected.

    async def _next_in_time(self, batches: AsyncIterator[_Batch]) -> _Batch | None:
        try:
            async with asyncio.timeout_at(self._deadline):
                await asyncio.sleep(0)  # A watcher that is behind never waits otherwise, and so would not time out.
                return await anext(batches, None)
        except TimeoutError:
            return None

    def _additions(self, records: list[Any]) -> Iterator[bytes]:
        for record in records:
            for document in self._source.objects(record):
                yield _line("ADDED", self._form.single(document)) if self._selection.admits(document) else b""

    def _events(self, changes: list[Change[Any]], after: int) -> Iterator[bytes]:
        for change in filter(self._matters, changes):
            for version, old, new in _steps(self._source, change, self._context.user.cluster_sets):
                was, now = self._shown(old), self._shown(new)
                # What is DELETED is shown as it last was, since the caller may not see it now.
                if version > after and (side := now or was):
                    document = self._source.stamp(side.record, side.document, version)
                    yield _line("DELETED" if not now else "MODIFIED" if was else "ADDED", self._form.single(document))
            yield b""

    def _matters(self, change: Change[Any]) -> bool:
        source, user = self._source, self._context.user
        old, new = (
            source.changed_at(record) if record and source.visible(record, user) else None
            for record in (change.old, change.new)
        )
        return old != new

    def _shown(self, side: _Side | None) -> _Side | None:
        if side and self._source.visible(side.record, self._context.user) and self._selection.admits(side.document):
            return side
        return None

    def _bookmark(self, version: int, metadata: Object | None = None) -> bytes:
        return _line("BOOKMARK", self._form.bookmark({"resourceVersion": str(version), **(metadata or {})}))


@lru_cache(maxsize=8)
def _steps(source: Source[Any], change: Change[Any], sets: frozenset[str] | None) -> list[_Step]:
    """One change as writes to single objects, which with their versions are the same on every replica."""
    before, after = (source.render(source.within(each, sets)) if each else [] for each in (change.old, change.new))
    old = {address_of(each): _Side(change.old, each) for each in before}
    bridges = [_Side(change.new, each) for each in source.bridge(before, after)]
    written = [(old.pop(address_of(each), None), _Side(change.new, each)) for each in after]
    parts: dict[Phase, list[Any]] = {
        Phase.BRIDGING: [(None, bridge) for bridge in bridges],
        Phase.WRITING: written,
        Phase.REMOVING: [(side, None) for side in (*old.values(), *bridges)],
    }
    return [
        (version_at(change.revision, phase, step), was, now)
        for phase, pairs in parts.items()
        for step, (was, now) in enumerate(pairs)
    ]


def _line(type_: str, document: Object) -> bytes:
    return orjson.dumps({"type": type_, "object": document}, option=orjson.OPT_APPEND_NEWLINE)
