"""The entry point to stored objects: `table` reads them from memory, and `write` changes them."""

from collections.abc import Callable, Collection
from typing import TypeVar

from registry.fleet.clock import Clock
from registry.fleet.feed import Feed
from registry.fleet.follower import LogFollower
from registry.fleet.transaction import Transaction
from registry.fleet.view import Kind, RecordT, Table, View
from registry.fleet.writer import Writer
from registry.schema.errors import Unavailable
from registry.store.database import Database
from registry.store.log import read_blobs

T = TypeVar("T")

MIN_REVISION_WAIT_SECONDS = 5


class Fleet:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.database = database
        self.clock = clock
        self._view = View()
        self.feed = Feed(self._view, database)
        self.follower = LogFollower(self._view, self.feed, database)
        self.writer = Writer(self._view, self.follower, database, clock)

    @property
    def revision(self) -> int:
        return self._view.revision

    def table(self, kind: Kind[RecordT]) -> Table[RecordT]:
        return self._view.table(kind)

    async def write(self, decide: Callable[[Transaction], T]) -> T:
        """Run `decide` on the event loop under the write lock. Returns once its changes are committed and in the view.

        `decide` must not block, and must have no side effects except through the transaction, since it may be run
        again. If it raises, nothing is stored.
        """
        return await self.writer.write(decide)

    async def read_blobs(self, kind: str, keys: Collection[str]) -> dict[str, bytes]:
        return await self.database.read(lambda connection: read_blobs(connection, kind, keys))

    async def reach(self, revision: int) -> None:
        """Wait until the view holds this revision."""
        if revision > self.revision:
            await self.feed.wait_past(revision - 1, MIN_REVISION_WAIT_SECONDS)
        if revision > self.revision:
            raise Unavailable(
                f"minRevision: {revision} was not reached in {MIN_REVISION_WAIT_SECONDS} s; "
                f"the registry is at {self.revision}",
                code="RevisionNotReached",
            )
