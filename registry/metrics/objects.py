"""The series that name clusters, placements, works, job pools and quotas.

Each scrape computes them from the view, so there is no state to keep in step. Their number is bounded by naming only so
many objects of each kind, those in trouble first.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from heapq import nsmallest
from typing import Any, Generic

import orjson

from registry.core import Core
from registry.delivery.job_pools.records import POOL
from registry.delivery.records import WORK
from registry.fleet.follower import MAX_LAG_SECONDS
from registry.fleet.records import CLUSTER
from registry.fleet.view import Kind, RecordT
from registry.identity.callers import User
from registry.metrics import PREFIX, series
from registry.scheduling.quota_usage import QUOTA
from registry.scheduling.records import PLACEMENT
from registry.scheduling.reservations import Reservations

_RECORDS_AT_ONCE = 200


@dataclass(frozen=True)
class _Named(Generic[RecordT]):
    name: str
    kind: Kind[RecordT]
    is_troubled: Callable[[RecordT], object]
    samples: Callable[[RecordT], Iterator[series.Sample]]


class ObjectMetrics:
    def __init__(self, core: Core, reservations: Reservations) -> None:
        self._fleet = core.fleet
        self._most = core.options.metrics_max_objects
        usage = reservations.quota_usage
        self._kinds: list[_Named[Any]] = [
            _Named("Cluster", CLUSTER, series.cluster_problem, lambda each: series.of_cluster(each, reservations)),
            _Named("Placement", PLACEMENT, series.placement_problem, series.of_placement),
            _Named("Work", WORK, series.work_problem, series.of_work),
            _Named("JobPool", POOL, series.pool_problem, series.of_pool),
            _Named(
                "Quota",
                QUOTA,
                lambda each: series.quota_problem(each, usage),
                lambda each: series.of_quota(each, usage),
            ),
        ]

    def exposition(self, user: User) -> Iterator[bytes]:
        """The text for a caller who reaches every cluster set, in pieces that each take little time. Some are empty.

        A process that has lost its database names nothing, since its old state would outvote the other replicas'.
        """
        if self._fleet.follower.lag_seconds > MAX_LAG_SECONDS or not self._most:
            return
        lines: defaultdict[str, list[bytes]] = defaultdict(list)
        for named in self._kinds:
            chosen, omitted = yield from self._choose(named, user)
            for record in chosen:
                for sample in named.samples(record):
                    lines[sample.metric].append(_line(sample))
                yield b""
            for state, count in omitted.items():
                sample = series.Sample("metrics_omitted", {"kind": named.name, "state": state}, count)
                lines[sample.metric].append(_line(sample))
        for metric, its_lines in lines.items():
            yield f"# HELP {PREFIX}_{metric} {series.MEANINGS[metric]}\n# TYPE {PREFIX}_{metric} gauge\n".encode()
            yield b"".join(its_lines)

    def _choose(self, named: _Named[Any], user: User) -> Generator[bytes, None, tuple[list[Any], dict[str, int]]]:
        """The records to name, and how many are left out. Going by name makes every replica choose the same ones."""
        table = self._fleet.table(named.kind)
        keys = [key for key, _ in table.items()]
        troubled: dict[str, Any] = {}
        sound: dict[str, Any] = {}
        for start in range(0, len(keys), _RECORDS_AT_ONCE):
            for key in keys[start : start + _RECORDS_AT_ONCE]:
                is_visible = named.kind is CLUSTER or user.sees_namespace(key.partition("/")[0])
                if is_visible and (record := table.get(key)):
                    (troubled if named.is_troubled(record) else sound)[key] = record
            yield b""
        chosen: list[Any] = []
        omitted = {}
        for state, records in (("troubled", troubled), ("sound", sound)):
            first = nsmallest(self._most - len(chosen), records)
            chosen += map(records.__getitem__, first)
            omitted[state] = len(records) - len(first)
            yield b""
        return chosen, omitted


def _line(sample: series.Sample) -> bytes:
    """prometheus_client would write a whole metric at a stretch. Labels hold validated names, quoted as in JSON."""
    labels = b",".join(b"%b=%b" % (name.encode(), orjson.dumps(value)) for name, value in sample.labels.items())
    return b"%b_%b{%b} %r\n" % (PREFIX.encode(), sample.metric.encode(), labels, float(sample.value))
