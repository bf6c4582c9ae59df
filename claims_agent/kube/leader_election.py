"""Leader election with a Lease, after client-go's.

The leader renews the Lease four times in each lease duration. A standby polls it, and takes over when the Lease's
resourceVersion has not changed for a whole duration. That time is measured on the standby's own clock: the timestamps
in the Lease are written but never read, so clock skew does not matter.

The election favours a quick takeover over strict exclusion. Two leaders for a moment are harmless, because the registry
accepts only the later epoch. A long time with no leader would make the cluster Unreachable.
"""

import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.workers import StopSignal

LEASES = Resource("coordination.k8s.io/v1", "leases", "Lease")
LEASE_NAME = "claims-agent"
MAX_LEASE_SECONDS = 15
_RELEASE_SECONDS = 1.0

log = structlog.get_logger()


class LeaderElector:
    """One candidate. Its caller alternates `try_lead` and `wait_for_retry`."""

    def __init__(
        self, api: KubeApi, namespace: str, identity: str | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.identity = identity or f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"
        self._api = api
        self._namespace = namespace
        self._clock = clock
        self._lease_seconds = MAX_LEASE_SECONDS
        self._observed: tuple[str, float] | None = None
        self._first_attempt = True
        self._leading = False
        self._renewed_at = -math.inf
        self._lock = threading.Lock()
        self._wake = threading.Event()

    def set_heartbeat_interval(self, heartbeat_seconds: float) -> None:
        """Fit the lease duration to the heartbeat, so that a takeover ends before the registry has missed four."""
        seconds = min(math.ceil(1.5 * heartbeat_seconds), MAX_LEASE_SECONDS)
        if seconds != self._lease_seconds:
            self._lease_seconds = seconds
            self._wake.set()

    @property
    def lease_expired(self) -> bool:
        """Whether the Lease has gone unrenewed for so long that a standby may have taken it."""
        return self._clock() - self._renewed_at > self._lease_seconds

    def wait_for_retry(self, stop: StopSignal) -> None:
        """Wait until the next try or renewal is due."""
        stop.sleep(self._lease_seconds / 4 if self._leading else min(self._lease_seconds / 8, 1), self._wake)

    def try_lead(self, stop: StopSignal) -> bool:
        """Return whether this agent now holds the Lease. If this raises, it is unknown who leads."""
        # Cleared first, so that an error restarts the count: the holder could not renew during an outage either.
        observed, self._observed = self._observed, None
        lease = self._api.get(LEASES, LEASE_NAME, self._namespace)
        spec = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity")
        if not self._leading:
            self._lease_seconds = spec.get("leaseDurationSeconds") or self._lease_seconds
        replaces_holder = self._first_attempt and _has_exited(holder or "")
        self._first_attempt = False
        if lease and holder and holder != self.identity and not replaces_holder:
            version, now = lease["metadata"]["resourceVersion"], self._clock()
            self._observed = observed if observed and observed[0] == version else (version, now)
            if now - self._observed[1] < self._lease_seconds:
                self._leading = False
                return False
        with self._lock:
            stop.check()
            self._write(lease, self.identity)
            self._leading, self._renewed_at = True, self._clock()
        return True

    def release(self) -> None:
        """Give up the Lease if that is quick, so that a standby need not wait. Call it after the stop signal is set."""
        if not self._lock.acquire(timeout=_RELEASE_SECONDS):
            return
        with suppress(KubeError):
            self._api = self._api.within(_RELEASE_SECONDS)
            lease = self._api.get(LEASES, LEASE_NAME, self._namespace) if self._leading else None
            if lease and lease["spec"].get("holderIdentity") == self.identity:
                self._write(lease, None)
                log.info("released the lease")
        self._lock.release()

    def _write(self, lease: Object | None, holder: str | None) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease.get("spec", {}) if lease else {}
        if holder and spec.get("holderIdentity") != holder:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": holder, "leaseDurationSeconds": self._lease_seconds, "renewTime": now}
        if lease:
            self._api.update(LEASES, lease | {"spec": spec})
        else:
            self._api.create(LEASES, LEASES.new(LEASE_NAME, self._namespace, spec=spec))


def _has_exited(holder: str) -> bool:
    """Whether the holder was a process on this host or in this pod that has exited. Its Lease can be taken at once."""
    host, _, pid = holder.rpartition("_")[0].rpartition("_")
    if host != socket.gethostname() or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)  # Signal 0 only asks whether the process exists.
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return int(pid) == os.getpid()  # A restarted container has its predecessor's process id.
