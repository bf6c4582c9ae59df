"""Limits on the works of one namespace, since every registry process holds them all in memory.

A deleted one counts until its clusters confirm the removal. Otherwise creating and deleting in a loop would pile up
pending removals without limit. Earlier specs count too, but they give way: the oldest are dropped when room is needed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import ASSIGNMENT, CONTENT, WORK, ContentRecord, content_key, work_of
from registry.fleet.transaction import Transaction
from registry.schema.errors import Conflict
from registry.schema.limits import MIB
from registry.schema.works import MAX_BYTES_PER_NAMESPACE, MAX_WORKS_PER_NAMESPACE

_DROPPED_AHEAD = 200
"""The most earlier specs that are dropped beyond need, so that a full namespace is not searched at every write."""


class ObjectCounter:
    """Counts references to each work or pool, by namespace. It exists for as long as any record refers to it."""

    def __init__(self) -> None:
        self._records: dict[str, Counter[str]] = {}

    def of(self, namespace: str) -> Counter[str]:
        return self._records.get(namespace) or Counter()

    def index(self, key_of: Callable[[str, Any], str]) -> Callable[[str, object, object], None]:
        """An index callback for a table. `key_of` gives the object that a record refers to, as `namespace/...`."""

        def update(key: str, old: object, new: object) -> None:
            if (old is None) == (new is None):
                return
            object_key = key_of(key, new or old)
            namespace = _namespace_of(object_key)
            counts = self._records.setdefault(namespace, Counter())
            counts[object_key] += 1 if new else -1
            if not counts[object_key]:
                del counts[object_key]
            if not counts:
                del self._records[namespace]

        return update


class WorkQuota:
    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._indexes = indexes
        self._works = ObjectCounter()
        self._bytes: Counter[str] = Counter()
        table = core.fleet.table
        table(WORK).index(self._works.index(lambda key, _: key))
        table(ASSIGNMENT).index(self._works.index(lambda key, _: work_of(key)))
        table(CONTENT).index(self._count_bytes)

    def admit(self, tx: Transaction, key: str, size: int, replaced: int, keep: int | None = None) -> None:
        """Raise `Conflict` if over quota. `size` is the new spec's in bytes, and `replaced` the previous one's.

        The work's generation `keep` is not dropped to make room.
        """
        namespace = _namespace_of(key)
        self._check_count(namespace, [key])
        freed = self._drop_history(tx, namespace, size, content_key(key, keep or 0))
        # Old generations count until a rollout ends, so a spec that does not grow gets twice the limit.
        # One that at least halves is always admitted, since that cannot be repeated for ever.
        limit = MAX_BYTES_PER_NAMESPACE * (1 if size > replaced else 2)
        if 2 * size > replaced and self._bytes[namespace] - freed + size - replaced > limit:
            raise _too_large(namespace)

    def check_totals(self, namespace: str, sizes: Mapping[str, int]) -> None:
        """For several new specs together, given by work. Earlier specs that `admit` could drop do not count."""
        self._check_count(namespace, sizes)
        indexes = self._indexes
        growth = sum(size - (old.size if (old := indexes.latest_content(key)) else 0) for key, size in sizes.items())
        if growth > 0 and self._bytes[namespace] + growth > MAX_BYTES_PER_NAMESPACE:
            spare = (
                indexes.contents.get(content_key(key, generation)) for _, generation, key in self._spare(namespace)
            )
            if self._bytes[namespace] + growth - sum(each.size for each in spare if each) > MAX_BYTES_PER_NAMESPACE:
                raise _too_large(namespace)

    def _check_count(self, namespace: str, keys: Iterable[str]) -> None:
        works = self._works.of(namespace)
        if (added := sum(key not in works for key in keys)) and len(works) + added > MAX_WORKS_PER_NAMESPACE:
            raise Conflict(quota_message(namespace, f"{MAX_WORKS_PER_NAMESPACE} works"), code="TooManyWorks")

    def _spare(self, namespace: str) -> Iterator[tuple[bool, int, str]]:
        """Each generation that no cluster uses: whether it is its work's last good one, its number, and that work."""
        for key, work in self._indexes.works.scan(prefix=f"{namespace}/"):
            in_use = self._indexes.generations_in_use(key)
            good = next((each for each in work.history if each.outcome == "Complete"), None)
            yield from ((each is good, each.generation, key) for each in work.history if each.generation not in in_use)

    def _drop_history(self, tx: Transaction, namespace: str, size: int, keep: str) -> int:
        """Returns the bytes freed. The specs that a rollback would go to by default are the last to be dropped."""
        needed = self._bytes[namespace] + size - MAX_BYTES_PER_NAMESPACE
        if needed <= 0:
            return 0
        indexes = self._indexes
        freed, ahead, plenty = 0, 0, needed + MAX_BYTES_PER_NAMESPACE // 64
        for is_good, generation, key in sorted(self._spare(namespace)):
            if freed >= needed and (is_good or ahead >= _DROPPED_AHEAD or freed >= plenty):
                break
            if (stored := content_key(key, generation)) != keep and (content := indexes.contents.get(stored)):
                ahead += freed >= needed
                freed += content.size
                tx.delete(CONTENT, stored)
        return freed

    def _count_bytes(self, key: str, old: ContentRecord | None, new: ContentRecord | None) -> None:
        namespace = _namespace_of(key)
        self._bytes[namespace] += (new.size if new else 0) - (old.size if old else 0)
        if not self._bytes[namespace]:
            del self._bytes[namespace]


def _namespace_of(key: str) -> str:
    return key.partition("/")[0]


def _too_large(namespace: str) -> Conflict:
    return Conflict(
        f"the works of namespace {namespace} would take over {MAX_BYTES_PER_NAMESPACE // MIB} MiB, "
        "which is the limit; delete some, or use another namespace",
        code="TooManyWorks",
    )


def quota_message(namespace: str, amount: str) -> str:
    return (
        f"namespace {namespace} would hold over {amount}, which is the limit; delete some, or use another namespace. "
        "A deleted one counts until each of its clusters has removed it or has left the fleet"
    )
