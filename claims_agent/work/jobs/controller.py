"""The one loop that reports the pools' Jobs, gets orders in return, and carries them out.

It keeps nothing that matters across a restart: the Jobs in the cluster and the registry's orders are the whole state.
"""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

import structlog

from claims_agent.features import FeatureContext
from claims_agent.kube.api import Object
from claims_agent.kube.errors import KubeError
from claims_agent.work.findings import remedy
from claims_agent.work.jobs.cache import JobCache, Jobs, PoolKey
from claims_agent.work.jobs.reconciler import JobPoolReconciler
from registry.client.agent_connection import read_reply
from registry.schema import job_protocol as protocol
from registry.schema.errors import Refusal
from registry.schema.job_protocol import JobNews, JobOrders, JobSync, PoolOrder, PoolReport, ReportedFailure
from registry.schema.job_sets import JobSet
from registry.schema.work_protocol import MAX_MESSAGE_LENGTH

_WAIT_SECONDS = 25  # Below the idle limit of common proxies.
_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 2.0
_REPORT_BYTES = protocol.MAX_SYNC_BYTES * 9 // 10

log = structlog.get_logger()


@dataclass
class _Pool:
    order: PoolOrder
    template: Object | None = None
    problem: str | None = None
    retry_at: float = 0

    @property
    def lacks_template(self) -> bool:
        return self.template is None and bool(self.order.offered or self.order.blocked)

    @property
    def is_open(self) -> bool:
        order = self.order
        return bool(order.offered or order.started or order.blocked or order.action == "Stop")


class JobPoolController:
    def __init__(self, context: FeatureContext) -> None:
        self._context = context
        self._wake = threading.Event()
        self.stock = JobCache(context.kube, self._wake.set)
        self._pools: dict[PoolKey, _Pool] = {}
        self._heard = ""
        self._heeded = ""
        self._cursor = ""
        self._sent: list[PoolReport] | None = []
        """None while it is not known whether the last ones arrived."""
        self._busy = False

    def listen(self) -> None:
        params = {"cursor": self._heard, "waitSeconds": _WAIT_SECONDS}
        reply = self._context.call("GET", protocol.NEWS_PATH, params=params, wait_seconds=_WAIT_SECONDS)
        self._heard = read_reply(reply, JobNews).cursor
        self._wake.set()

    def step(self) -> None:
        if not self._busy:
            in_doubt = self.stock.lagging or any(pool.problem for pool in self._pools.values())
            self._context.stop.sleep(_RETRY_SECONDS if in_doubt else None, self._wake)
        self._context.stop.sleep(_GATHER_SECONDS)
        self._busy = self.stock.mirror.synced.is_set()  # Stays set if the round raises.
        if self._busy:
            self._busy = self._round()

    def _round(self) -> bool:
        """Says whether anything happened, which may call for another round."""
        stock = self._take_stock()
        reports = within_one_sync(self._report(address, jobs) for address, jobs in stock.items())
        heard = self._heard
        news = heard not in (self._heeded, self._cursor) or any(pool.lacks_template for pool in self._pools.values())
        if happened := news or reports != self._sent:
            self._sync(reports)
        self._heeded = heard
        for address, pool in self._pools.items():
            # A pool that was not in this round's stock has its turn in the next.
            if address in stock and time.monotonic() >= pool.retry_at:
                happened |= self._obey(pool, stock[address])
        return happened

    def _take_stock(self) -> dict[PoolKey, Jobs]:
        """Pools with orders come first, so that no number of stray Jobs can crowd them out of a report."""
        watched, stock = self.stock.by_pool(), {}
        for address, pool in self._pools.items():
            if pool.is_open:
                jobs = watched.get(address, {})
                in_doubt = pool.order.action == "Stop" or pool.order.started - JobSet.of(jobs)
                stock[address] = self.stock.read_now(address) if in_doubt else jobs
        return stock | {address: watched[address] for address in sorted(watched.keys() - stock.keys())}

    def _report(self, address: PoolKey, jobs: Jobs) -> PoolReport:
        failed = [job for job in jobs.values() if job.outcome == "Failed"]
        report = PoolReport(
            job_namespace=address[0],
            uid=address[1],
            unfinished=JobSet.of(job.id for job in jobs.values() if not job.outcome),
            succeeded=JobSet.of(job.id for job in jobs.values() if job.outcome == "Complete"),
            failed=JobSet.of(job.id for job in failed),
        )
        if last := max(failed, key=lambda job: job.id, default=None):
            why = ReportedFailure(
                index=last.id.number, attempt=last.id.attempt, reason=last.reason or "Failed", message=last.message
            )
            report = report.replace(failure=why)
        if pool := self._pools.get(address):
            return report.replace(
                vanished=pool.order.started - JobSet.of(jobs),
                stopped=pool.order.action == "Stop" and not jobs,
                problem=pool.problem,
                has_template=pool.template is not None,
            )
        return report

    def _sync(self, reports: list[PoolReport]) -> None:
        self._sent = None
        orders = read_reply(self._context.call("POST", protocol.SYNC_PATH, JobSync(pools=reports)), JobOrders)
        self._sent, self._cursor = reports, orders.cursor
        earlier, self._pools = self._pools, {}
        for order in orders.pools:
            address = order.job_namespace, order.uid
            pool = self._pools[address] = earlier.get(address) or _Pool(order)
            if order.blocked and not pool.problem:
                self._sent = None  # The registry waits to hear that all is well, even if that is no news.
            pool.order, pool.template = order, order.template or pool.template

    def _obey(self, pool: _Pool, jobs: Jobs) -> bool:
        """A refusal holds up only its own pool."""
        hands, before = JobPoolReconciler(self._context, self.stock, pool.order, pool.template), pool.problem
        try:
            worked = hands.work(jobs)
            if pool.problem:
                hands.probe()
            pool.problem = None
        except (KubeError, Refusal) as error:
            worked = False
            problem = f"{error}{remedy(error, privileged=pool.order.privileged)}"
            pool.problem, pool.retry_at = problem[:MAX_MESSAGE_LENGTH], time.monotonic() + _RETRY_SECONDS
            if pool.problem != before:
                log.warning("jobs refused", pool=f"{pool.order.namespace}/{pool.order.name}", error=str(error))
        return worked or pool.problem != before


def within_one_sync(reports: Iterable[PoolReport]) -> list[PoolReport]:
    """The first that fit. The others are left for when these have shrunk."""
    fitting, room = [], _REPORT_BYTES
    for report in reports:
        if (size := len(report.encode())) <= room:
            fitting.append(report)
            room -= size
    return fitting[: protocol.MAX_POOLS_REPORTED]
