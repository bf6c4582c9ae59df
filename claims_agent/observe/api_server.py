"""The API server's health, version and served APIs."""

from collections.abc import Callable
from typing import NamedTuple

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi
from registry.schema.limits import MAX_SERVED_APIS

FAILURE_THRESHOLD = 3
RECOVERY_THRESHOLD = 3
_PROBES_PER_DISCOVERY = 3

log = structlog.get_logger()


class ApiServerHealth:
    """Like a kubelet probe, it changes only after several failures, or several successes, in a row."""

    def __init__(self) -> None:
        self.problem = ""
        """Empty while healthy."""
        self._streak = 0

    def record(self, problem: str) -> bool:
        """Record one probe's result, and return whether the health changed."""
        self._streak = self._streak + 1 if bool(problem) != bool(self.problem) else 0
        if self._streak < (RECOVERY_THRESHOLD if self.problem else FAILURE_THRESHOLD):
            return False
        self.problem, self._streak = problem, 0
        return True


class Served(NamedTuple):
    version: str
    apis: list[str]


class ApiServer:
    def __init__(self, api: KubeApi, on_change: Callable[[], object]) -> None:
        self.health = ApiServerHealth()
        self.served: Served | None = None
        self._api = api.within(5)
        self._on_change = on_change
        self._probes = 0

    def probe(self) -> None:
        problem = ""
        try:
            self._api.check_ready()
            if self.served is None or self._probes % _PROBES_PER_DISCOVERY == 0:
                self._discover()
        except KubeError as error:
            problem = str(error)
        self._probes += 1
        if self.health.record(problem):
            log.warning("API server health changed", healthy=not problem, problem=problem)
            self._on_change()

    def _discover(self) -> None:
        groups = self._api.request("GET", "/apis")["groups"]
        apis = ["v1", *sorted(version["groupVersion"] for group in groups for version in group["versions"])]
        served = Served(self._api.request("GET", "/version")["gitVersion"], apis[:MAX_SERVED_APIS])
        if served != self.served:
            self.served = served
            self._on_change()
