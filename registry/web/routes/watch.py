"""The change log as server-sent events."""

import math
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any

from fastapi import Header, Query, Response
from pydantic import Field

from registry.fleet.view import Change
from registry.identity.callers import User
from registry.schema.base import Input, quote
from registry.schema.errors import Gone, Invalid
from registry.schema.events import EventType
from registry.schema.limits import KIB
from registry.schema.names import DnsLabel
from registry.schema.selectors import ClaimSelectorText, LabelSelectorText, matches, requirements_of
from registry.watchable import Watchable
from registry.web.context import Context, RequestContext
from registry.web.guard import guarded_router
from registry.web.openapi.operations import operation
from registry.web.requests import parse_revision
from registry.web.streams import KeepAlive, Stream, follow

router = guarded_router("Watch")

EVENT_STREAM = "text/event-stream"
_SMALL_CHANGE_BYTES = 32 * KIB
_EXAMPLE = 'id: 42\ndata: {"type":"MODIFIED","kind":"Cluster","revision":42,"object":{"name":"geneva-1"}}\n\n'


class WatchFilter(Input):
    since: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """The `revision` of a list, or of the last event seen. Default: now."""
    kind: list[str] = Field(default=[], max_length=32)
    """Such as `Cluster`; repeat it, or separate with commas, for several. Default: all."""
    label_selector: LabelSelectorText | None = None
    claim_selector: ClaimSelectorText | None = None
    namespace: DnsLabel | None = None
    timeout_seconds: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """End the stream after about this long, for a client that shows only whole replies. Default: never."""

    def shows(self, watchable: Watchable[Any], record: object, user: User) -> bool:
        return (
            record is not None
            and watchable.visible(record, user)
            and self.namespace in (None, watchable.namespace(record))
            and (not self.label_selector or matches(requirements_of(self.label_selector), watchable.labels(record)))
            and (not self.claim_selector or matches(requirements_of(self.claim_selector), watchable.claims(record)))
        )


@router.get(
    "/v1/watch",
    response_class=Response,
    **operation("viewer", example=_EXAMPLE, media_type=EVENT_STREAM, errors=(410,)),
)
async def watch(
    context: Context,
    wanted: Annotated[WatchFilter, Query()],
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID", description="Overrides `since`.")] = None,
) -> Response:
    """Every change after a revision, once each and in order. An object that leaves the selector is DELETED."""
    fleet = context.core.fleet
    watchables = context.registry.watchables
    kinds = [kind for listed in wanted.kind for kind in listed.split(",") if kind] or list(watchables)
    for kind in kinds:
        if kind not in watchables:
            raise Invalid(f"kind: {quote(kind)} is not one of {', '.join(sorted(watchables))}")
    since = parse_revision("Last-Event-ID", last_event_id) if last_event_id else wanted.since
    if since is None:
        since = fleet.revision
    else:
        # The revision may come from a replica that is ahead, or the log may have just been compacted.
        await fleet.follower.catch_up()
    fleet.feed.check_resumable(since)
    return Stream(context, _events(context, wanted, since, {kind: watchables[kind] for kind in kinds}), EVENT_STREAM)


async def _events(
    context: RequestContext, wanted: WatchFilter, since: int, watchables: dict[str, Watchable[Any]]
) -> AsyncGenerator[bytes]:
    user, keep_alive = context.user, KeepAlive()
    deadline = time.monotonic() + (wanted.timeout_seconds or math.inf)

    def frames_for(changes: list[Change[Any]]) -> list[bytes]:
        frames = []
        for change in changes:
            watchable = watchables[change.kind.name]
            was, now = (wanted.shows(watchable, record, user) for record in (change.old, change.new))
            if was or now:
                type_: EventType = "DELETED" if not now else "MODIFIED" if was else "ADDED"
                sets = user.cluster_sets if watchable.within else None  # Else all callers share one frame.
                frame = _small_frame if change.size <= _SMALL_CHANGE_BYTES else _large_frame
                frames.append(frame(watchable, change, type_, sets))
        return frames

    with suppress(Gone):  # The stream ends in good order, and the client gets the 410 when it resumes.
        async for changes, _ in follow(context, since, watchables):
            frames = (
                await context.core.fair_queue.interleave(user.actor, partial(frames_for, changes)) if changes else []
            )
            if keep_alive.due(sending=bool(frames)):
                frames.append(b": keep-alive\n\n")
            if frames:
                yield b"".join(frames)
                frames.clear()
            if time.monotonic() >= deadline:
                return


def _frame(watchable: Watchable[Any], change: Change[Any], type_: EventType, sets: frozenset[str] | None) -> bytes:
    """What is DELETED is shown as it last was, since the caller may not see it now."""
    record = change.old.replace(revision=change.revision) if type_ == "DELETED" and change.old else change.new
    if record and watchable.within:
        record = watchable.within(record, sets)
    head = f'id: {change.revision}\ndata: {{"type":"{type_}","kind":"{change.kind.name}","revision":{change.revision}'
    return b'%b,"object":%b}\n\n' % (head.encode(), watchable.encode(record))


# A frame is encoded once for all watchers. Each entry keeps its change alive, so few large ones are kept.
_small_frame = lru_cache(maxsize=128)(_frame)
_large_frame = lru_cache(maxsize=2)(_frame)
