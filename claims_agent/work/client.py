"""Long-polls the registry for the works' desired state, and sends their status in batches.

Only the latest status of each work is sent. It stays queued until the registry has accepted it.
"""

import threading
from itertools import islice

import structlog

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.work.applied_work import AppliedWorkStore
from registry.client.agent_connection import read_reply
from registry.schema import work_protocol as protocol
from registry.schema.work_protocol import Orders, Outcome, Outcomes

# Below the idle limit of common proxies.
_WAIT_SECONDS = 25
_DEBOUNCE_SECONDS = 0.05
_BATCH_BYTES = protocol.MAX_OUTCOMES_BYTES * 9 // 10

log = structlog.get_logger()


class WorkClient:
    def __init__(self, context: FeatureContext) -> None:
        self._context = context
        self._cursor: str | None = None
        self._lock = threading.Lock()
        self._unsent: dict[tuple[str, str], Outcome] = {}
        self._wake = threading.Event()

    def fetch(self) -> Orders:
        params = {"cursor": self._cursor, "waitSeconds": _WAIT_SECONDS} if self._cursor else {}
        reply = self._context.call("GET", protocol.ORDERS_PATH, params=params, wait_seconds=_WAIT_SECONDS)
        changes = read_reply(reply, Orders)
        if changes.list_held:
            self._report_held()
        self._cursor = changes.cursor
        return changes

    def _report_held(self) -> None:
        try:
            held = list(islice(AppliedWorkStore(self._context).held(), protocol.MAX_HELD_WORKS))
        except KubeError as error:
            if error.transient:
                raise
            if error.status != 404:  # Without the CRD, the cluster has never had a work.
                log.warning("cannot tell the restored registry which works this cluster holds", error=str(error))
                return
            held = []
        self._context.call("POST", protocol.OUTCOMES_PATH, Outcomes(items=[], held=held))

    def queue_status(self, status: Outcome) -> None:
        with self._lock:
            self._unsent[status.namespace, status.name] = status
        self._wake.set()

    def flush(self) -> None:
        if not self._unsent:
            self._context.stop.sleep(None, self._wake)
            self._context.stop.sleep(_DEBOUNCE_SECONDS)
        with self._lock:
            waiting = list(self._unsent.items())[: protocol.MAX_OUTCOMES]
        batch, size = [], 0
        for _, status in waiting:
            fitting = within(status, _BATCH_BYTES)
            if (size := size + len(fitting.encode())) > _BATCH_BYTES:
                break
            batch.append(fitting)
        if batch:
            self._context.call("POST", protocol.OUTCOMES_PATH, Outcomes(items=batch))
        with self._lock:
            for key, status in waiting[: len(batch)]:
                if self._unsent[key] is status:
                    del self._unsent[key]


def within(status: Outcome, size: int) -> Outcome:
    """Shrink a status to `size` bytes. Feedback goes first, then the objects, so the work's conditions always fit."""
    if len(status.encode()) <= size:
        return status
    objects = [
        each.replace(feedback=[value.replace(value=None, problem="TooLarge") for value in each.feedback])
        for each in status.objects
    ]
    shorter = status.replace(objects=objects)
    return shorter if len(shorter.encode()) <= size else status.replace(objects=[])
