"""Get and list. A page's records are selected at one revision, and then encoded in time slices."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

import orjson
from fastapi import Response

from registry.schema.base import Model
from registry.schema.errors import Gone, Invalid
from registry.schema.multicluster import Object
from registry.web.context import RequestContext
from registry.web.kubernetes.negotiation import Whole, form_for
from registry.web.kubernetes.options import ListOptions, Selection
from registry.web.kubernetes.source import Address, Source, address_of
from registry.web.kubernetes.versions import last_whole_revision, revision_of, version_after
from registry.web.pagination import json_array
from registry.web.responses import JSON
from registry.web.streams import Stream


class _Continue(Model):
    revision: int
    """Of the first page. Every page names it, so a watch from any of them misses nothing."""
    after: Address
    unfinished: int | None = None
    """If the page ended among one record's objects: when that record had last changed."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(urlsafe_b64decode(text))
        except ValueError:
            raise Invalid("continue: this is not a token from an earlier page") from None

    def __str__(self) -> str:
        return urlsafe_b64encode(self.encode()).decode()


def expired(version: int) -> Gone:
    return Gone(f"resourceVersion {version} was compacted or is from before a restore; list again", code="Expired")


async def require_version(context: RequestContext, version: int | None) -> None:
    """Catch up to a resourceVersion, which may come from a replica that is ahead of this one."""
    fleet = context.core.fleet
    if version and revision_of(version) > fleet.revision:
        await fleet.follower.catch_up()
        if revision_of(version) > fleet.revision:
            raise expired(version)


def find_object(context: RequestContext, source: Source[Any], address: Address) -> Object | None:
    record = source.find(address)
    if record is None or not source.visible(record, context.user):
        return None
    objects = source.objects(source.within(record, context.user.cluster_sets))
    return next((each for each in objects if address_of(each) == address), None)


async def list_objects(
    context: RequestContext, source: Source[Any], selection: Selection, options: ListOptions
) -> Response:
    fleet = context.core.fleet
    start = _Continue.parse(options.continue_) if options.continue_ else None
    await require_version(context, version_after(start.revision) if start else options.resource_version)
    page = await context.core.fair_queue.run(
        context.user.actor, lambda: _Page(context, source, selection, options.limit, start)
    )
    if page.revision < fleet.feed.floor:
        raise expired(version_after(page.revision))
    if options.resource_version_match == "Exact" and last_whole_revision(options.resource_version or 0) < page.revision:
        raise Gone("resourceVersion: only the newest version can be listed exactly", code="Expired")
    form = form_for(context, source, options)
    opening = b'%b,"%b":' % (orjson.dumps(form.list_head())[:-1], form.items_field.encode())
    return Stream(context, json_array(context, page.encode(form), opening, page.closing), JSON)


class _Page:
    def __init__(
        self,
        context: RequestContext,
        source: Source[Any],
        selection: Selection,
        limit: int | None,
        start: _Continue | None,
    ) -> None:
        self._source, self._selection, self._limit, self._start = source, selection, limit, start
        self.revision = start.revision if start else context.core.fleet.revision
        self._next: _Continue | None = None
        self._records = []
        if start and start.unfinished is not None:
            record = source.find(start.after)
            # Half of an old decision and half of a new one could leave out a cluster that is in both.
            if not (record and source.visible(record, context.user) and source.changed_at(record) == start.unfinished):
                raise Gone("continue: a decision changed between two of its pages; list again", code="Expired")
            self._records.append(source.within(record, context.user.cluster_sets))
        most = limit + 1 if limit else None
        self._records += islice(source.scan(context.user, selection, start.after if start else None, most), most)

    def encode(self, form: Whole) -> Iterator[bytes]:
        """`limit` counts the objects looked at, so a page may be short and yet not the last."""
        last: _Continue | None = None
        for count, (record, document, is_final) in enumerate(self._objects(), 1):
            if last:
                self._next = last
                return
            yield orjson.dumps(form.item(document)) if self._selection.admits(document) else b""
            if count == self._limit:
                unfinished = None if is_final else self._source.changed_at(record)
                last = _Continue(revision=self.revision, after=address_of(document), unfinished=unfinished)

    def closing(self) -> bytes:
        """The metadata comes last, since only `encode` finds where the page ends."""
        metadata = {"resourceVersion": str(version_after(self.revision))}
        return b',"metadata":%b}' % orjson.dumps(metadata | ({"continue": str(self._next)} if self._next else {}))

    def _objects(self) -> Iterator[tuple[Any, Object, bool]]:
        for record in self._records:
            objects = self._source.objects(record)
            if self._start and self._start.unfinished is not None and record is self._records[0]:
                addresses = [address_of(each) for each in objects]
                objects = objects[addresses.index(self._start.after) + 1 :] if self._start.after in addresses else []
            for document in objects:
                yield record, document, document is objects[-1]
