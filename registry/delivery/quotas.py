"""How much one namespace may keep in the registry, all of which every process holds in memory.

What was deleted counts until its clusters have answered, or putting and deleting would pile up orders without end.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from registry.core import Core
from registry.delivery.job_pools.records import CLUSTER_JOBS, POOL
from registry.delivery.records import ASSIGNMENT, CONTENT, WORK, ContentRecord, work_of
from registry.fleet.view import Record
from registry.schema.errors import Conflict
from registry.schema.job_pools import MAX_POOLS_PER_NAMESPACE
from registry.schema.limits import MIB
from registry.schema.works import MAX_BYTES_PER_NAMESPACE, MAX_WORKS_PER_NAMESPACE


class _ObjectCounter:
    """The things in each namespace that some record still stands for."""

    def __init__(self) -> None:
        self._records: dict[str, Counter[str]] = {}

    def of(self, namespace: str) -> Counter[str]:
        return self._records.get(namespace) or Counter()

    def index(self, key_of: Callable[[str, Any], str]) -> Callable[[str, Record | None, Record | None], None]:
        """For a table. `key_of` gives a record's thing, as `namespace/...`."""

        def update(key: str, old: Record | None, new: Record | None) -> None:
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


class Quotas:
    def __init__(self, core: Core) -> None:
        self._works, self._pools = _ObjectCounter(), _ObjectCounter()
        self._bytes: Counter[str] = Counter()
        table = core.fleet.table
        table(WORK).index(self._works.index(lambda key, _: key))
        table(ASSIGNMENT).index(self._works.index(lambda key, _: work_of(key)))
        by_uid = self._pools.index(lambda _, record: f"{record.origin.namespace}/{record.origin.uid}")
        table(POOL).index(by_uid)
        table(CLUSTER_JOBS).index(by_uid)
        table(CONTENT).index(self._count_bytes)

    def admit_work(self, key: str, size: int, replaced: int) -> None:
        """The sizes are of its spec and of the one before."""
        namespace = _namespace_of(key)
        works = self._works.of(namespace)
        if key not in works and len(works) >= MAX_WORKS_PER_NAMESPACE:
            raise Conflict(_full(namespace, f"{MAX_WORKS_PER_NAMESPACE} works"), code="TooManyWorks")
        # Clusters hold on to old specs during a rollout, so one that does not grow gets leeway. Halving always ends.
        limit = MAX_BYTES_PER_NAMESPACE * (1 if size > replaced else 2)
        if 2 * size > replaced and self._bytes[namespace] + size - replaced > limit:
            raise Conflict(
                f"the works of namespace {namespace} would take over {MAX_BYTES_PER_NAMESPACE // MIB} MiB, "
                "which is the limit; delete some, or use another namespace",
                code="TooManyWorks",
            )

    def admit_pool(self, namespace: str) -> None:
        if len(self._pools.of(namespace)) >= MAX_POOLS_PER_NAMESPACE:
            raise Conflict(_full(namespace, f"{MAX_POOLS_PER_NAMESPACE} job pools"), code="TooManyJobPools")

    def _count_bytes(self, key: str, old: ContentRecord | None, new: ContentRecord | None) -> None:
        namespace = _namespace_of(key)
        self._bytes[namespace] += (new.size if new else 0) - (old.size if old else 0)
        if not self._bytes[namespace]:
            del self._bytes[namespace]


def _namespace_of(key: str) -> str:
    return key.partition("/")[0]


def _full(namespace: str, amount: str) -> str:
    return (
        f"namespace {namespace} holds {amount}, which is the limit; delete some, or use another namespace. "
        "A deleted one counts until each of its clusters has removed it or has left the fleet"
    )
