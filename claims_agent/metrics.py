"""The agent's Prometheus metrics. No label takes its values from works or objects, so the series are few and fixed."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

WORK_STATES = ("available", "progressing", "degraded", "failed", "removing")
_SECONDS = (0.01, 0.05, 0.25, 1, 5, 30)


def _counter(name: str, description: str, label: str, *values: str) -> Counter:
    counter = Counter(f"claims_agent_{name}", description, [label], registry=REGISTRY)
    for value in values:  # A series that is there from the start shows its first increase.
        counter.labels(value)
    return counter


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"claims_agent_{name}", description, labels, registry=REGISTRY)


def _histogram(name: str, description: str) -> Histogram:
    return Histogram(f"claims_agent_{name}", description, buckets=_SECONDS, registry=REGISTRY)


LEADER = _gauge("leader", "Whether this agent holds the Lease.")
REGISTRY_REACHABLE = _gauge("registry_reachable", "Whether this agent leads, and its last heartbeat was accepted.")
LAST_HEARTBEAT = _gauge("last_heartbeat_timestamp_seconds", "When the registry last accepted a heartbeat.")
HEARTBEATS = _counter("heartbeats_total", "Heartbeats sent.", "result", "ok", "error")
HEARTBEAT_SECONDS = _histogram("heartbeat_duration_seconds", "How long heartbeats took.")
REPORTS = _counter("reports_total", "Reports sent.", "result", "ok", "error")
WORKS = _gauge("works", "The works that this agent reconciles.", "state")
RECONCILE_SECONDS = _histogram("work_reconcile_duration_seconds", "How long reconciles of works took.")
APPLY_ERRORS = _counter(
    "apply_errors_total",
    "Attempts to apply an object that failed.",
    "reason",
    *("AlreadyExists", "AppliedManifestFailed", "Forbidden", "ImmutableField"),
    *("KindNotServed", "NeedsAdmin", "OwnedByAnotherWork"),
)
HOOKS = _counter("hooks_total", "Hooks that ended.", "result", "succeeded", "failed")


@contextmanager
def counting(calls: Counter) -> Iterator[None]:
    """Count one call, by whether it raises."""
    try:
        yield
    except Exception:
        calls.labels("error").inc()
        raise
    calls.labels("ok").inc()
