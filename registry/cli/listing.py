"""Long lists: fetching one with a progress bar, and following one for `--watch`."""

from __future__ import annotations

from itertools import chain, islice
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel

from registry.cli.output import Columns, Format, Table, dump, show_list
from registry.cli.terminal import note, progress
from registry.client.cache_store import Change
from registry.client.call import Call, Collection, ResourceT
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.base import Page
from registry.schema.limits import DEFAULT_PAGE_SIZE

T = TypeVar("T")

Watch = Annotated[bool, typer.Option("--watch", "-w", help="After listing, print each change until interrupted.")]


def show_all(client: Client, listing: Call[Page[T]], output: Format, columns: Columns[T], plural: str) -> None:
    pages = client.pages(listing)
    first = next(pages)
    items = list(first.items)
    if first.continue_:
        with progress(f"Listing {plural}") as advance:
            advance(len(items))
            for page in pages:
                items += page.items
                advance(len(page.items))
    show_list(first.replace(items=items, continue_=None), output, columns, plural)


def newest(client: Client, listing: Call[Page[T]], limit: int) -> Page[T]:
    """The first items of a list that is in order of time, fetching no more pages than those take."""
    pages = client.pages(listing.where(limit=min(limit, DEFAULT_PAGE_SIZE)))
    first = next(pages)
    items = islice(chain(first.items, (item for page in pages for item in page.items)), limit)
    return first.replace(items=list(items), continue_=None)


def follow(client: Client, collection: Collection[ResourceT], output: Format, columns: Columns[ResourceT]) -> None:
    """Print what exists as ADDED, then each change. It reconnects after an outage, and ends on a permanent error."""
    from registry.client.cache import Cache  # With asyncio, which no other command needs.

    table: Table[Change[ResourceT]] = Table(
        {"EVENT": lambda change: change.type} | {heading: _of_object(get) for heading, get in columns.items()}
    )

    def print_changes(changes: list[Change[ResourceT]]) -> None:
        if output is Format.TABLE:
            table.print(changes)
            return
        for change in changes:
            assert isinstance(change.object, BaseModel)
            dump({"type": change.type, "object": change.object.model_dump(mode="json")}, output, in_stream=True)

    def report(error: RegistryError | None) -> None:
        if error and not error.transient and error.status != 410:
            raise error
        note(f"warning: {error}; reconnecting" if error else "Reconnected.")

    with Cache(client, collection, on_changes=print_changes, on_stale=report) as cache:
        cache.wait_until(lambda _: False)


def _of_object(get: Any) -> Any:
    return lambda change: get(change.object)
