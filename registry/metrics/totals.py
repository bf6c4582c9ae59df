"""The core's Prometheus metrics. Features register their own with `core.metrics`."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from registry.core import Core
from registry.identity.keyring import DAY, SCHEDULES
from registry.metrics import PREFIX
from registry.schema.clusters import Health, Membership

_QUERY_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1)


class Metrics(Collector):
    def __init__(self, core: Core) -> None:
        self._core = core
        self.certificate_expiry: Callable[[], float | None] = lambda: None
        """When the serving certificate expires. The process sets this, since it owns the certificate."""
        self.refusals = Counter("refusals", "Requests refused.", ["code"], PREFIX, registry=core.metrics)
        self.watchers = Gauge("watchers", "Open watches.", namespace=PREFIX, registry=core.metrics)
        self.gateway_tunnels = Gauge("gateway_tunnels", "Open tunnels.", namespace=PREFIX, registry=core.metrics)
        self.gateway_requests = Gauge(
            "gateway_requests", "Open requests through the gateway.", namespace=PREFIX, registry=core.metrics
        )
        self.query_seconds = Histogram(
            "query_seconds", "Time to decide a query.", namespace=PREFIX, buckets=_QUERY_BUCKETS, registry=core.metrics
        )
        ProcessCollector(registry=core.metrics)
        core.metrics.register(self)

    def collect(self) -> Iterator[Metric]:
        core = self._core
        columns, now = core.cluster_index.columns, core.fleet.clock.now()
        members = {health: len(columns.select(membership="Member", health=health)) for health in get_args(Health)}
        yield _gauges("members", "Members by health.", "health", members)
        clusters = dict.fromkeys(get_args(Membership), 0) | columns.count_by("membership")
        yield _gauges("clusters", "Clusters by membership.", "membership", clusters)
        expiries: dict[str, float] = {purpose: core.keyring.active(purpose).expires_at for purpose in SCHEDULES}
        if certificate_expiry := self.certificate_expiry():
            expiries["server"] = certificate_expiry
        days = {key: (expires_at - now) / DAY for key, expires_at in expiries.items()}
        yield _gauges("expiry_days", "Days until the key or certificate in use expires.", "key", days)
        for name, meaning, value in (
            ("revision", "The revision that this process answers from.", core.fleet.revision),
            ("log_lag_seconds", "Time since this process last read the log's head.", core.fleet.follower.lag_seconds),
            ("database_round_trip_seconds", "To the database and back.", core.leadership.round_trip_seconds),
            ("replicas", "Live serving processes.", core.leadership.replica_count),
            ("leading", "1 in the process that runs the leader-only tasks.", core.leadership.leading),
        ):
            yield GaugeMetricFamily(f"{PREFIX}_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: dict[str, float] | dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"{PREFIX}_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
