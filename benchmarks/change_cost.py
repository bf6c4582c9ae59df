"""What one change costs the registry in a small fleet and in a large one, beside 0.1.0.

Each figure is the CPU time of the registry's process, from a request until it is idle again. Both releases get the same
requests over HTTP. There are four works, each with a placement of its own that selects every cluster.
"""

import math
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import psutil

from benchmarks import baseline
from benchmarks.figures import Figure
from benchmarks.workload import scratch_directory
from testbed.fleet import make_fleet
from testbed.http import checked
from testbed.processes import wait_until
from testbed.registry import RegistryProcess

_ROOT = "/v1/namespaces/bench"
_WORKS = 4
_REPEATS = 20
_REPEAT_SECONDS = 3
"""Repeating is for changes that cost about one tick of the CPU clock, so it ends once this much CPU time is spent."""
_IDLE_SECONDS = 0.12
_CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "add-on"}, "data": {"a": "b"}}

_ISSUE = "Issue a work to all"
_EDIT = "Edit one cluster's label"
_ADD = "Add one cluster"
_REMOVE = "Take one cluster out by a label"
_ADD_INCLUDED = "Add one cluster, with `include`"
_TARGETS = {_ISSUE: "at most 11", _EDIT: "at most 2", _ADD: "at most 2"}

Cost = tuple[float, float]
"""Milliseconds of CPU, and KiB of log."""


def run(scale: float) -> list[Figure]:
    small, large = max(round(1000 * scale), 20), max(round(10_000 * scale), 200)
    figures = []
    for release, suffix in ((None, ""), (baseline.FIRST_RELEASE, ", 0.1.0")):
        few, many = _measure(release, small), _measure(release, large)
        for name, (milliseconds, kib) in many.items():
            target = "" if release else _TARGETS.get(name, "")
            figures += [
                Figure(f"{name}{suffix}: {large:,} clusters over {small:,}", milliseconds / few[name][0], "x", target),
                Figure(f"{name}{suffix}: CPU at {large:,}", milliseconds, "ms"),
                Figure(f"{name}{suffix}: log at {large:,}", kib, "KiB"),
            ]
    return sorted(figures, key=lambda figure: figure.name)


def _measure(commit: str | None, size: int) -> dict[str, Cost]:
    with scratch_directory() as directory:
        registry = RegistryProcess(directory)
        if commit:
            tree = baseline.install(commit)
            registry.command[:1] = [str(tree / ".venv/bin/python"), "-P"]
            registry.env["PYTHONPATH"] = str(tree)
        with registry:
            return _Scene(registry, size).measure()


class _Scene:
    def __init__(self, registry: RegistryProcess, size: int) -> None:
        self._registry = registry
        self._process = psutil.Process(registry.pid)
        self._fleet: list[dict[str, Any]] = [cluster | {"taints": []} for cluster in make_fleet(size)]
        self._chosen = size
        self._call("POST", "/v1/clusters:import", {"items": self._fleet})

    def measure(self) -> dict[str, Cost]:
        self._place({})
        costs = {_ISSUE: self._cost(self._issue, _WORKS, math.inf)}
        costs[_EDIT] = self._cost(lambda turn: self._label(turn, "note"))
        costs[_ADD] = self._cost(self._add)
        costs[_REMOVE] = self._cost(self._take_out)
        self._place({"include": ["labels", "claims"]})
        costs[_ADD_INCLUDED] = self._cost(self._add)
        return costs

    def _place(self, rules: dict[str, Any]) -> None:
        for number in range(_WORKS):
            self._call("PUT", f"{_ROOT}/placements/p{number}", {"labelSelector": "!retired"} | rules)

    def _issue(self, number: int) -> None:
        self._call("PUT", f"{_ROOT}/works/w{number}", {"placement": f"p{number}", "manifests": [_CONFIG_MAP]})

    def _label(self, turn: int, key: str) -> None:
        self._call("PATCH", f"/v1/clusters/{self._fleet[turn]['name']}", {"labels": {key: "yes"}})

    def _add(self, _: int) -> None:
        self._chosen += 1
        self._call("POST", "/v1/clusters:import", {"items": [{"name": f"new-{time.monotonic_ns()}"}]})

    def _take_out(self, turn: int) -> None:
        self._chosen -= 1
        self._label(turn, "retired")

    def _cost(self, change: Callable[[int], None], repeats: int = _REPEATS, seconds: float = _REPEAT_SECONDS) -> Cost:
        """The mean of several. It fails unless the works have reached every cluster by then."""
        revision, started, turns = self._query("SELECT revision FROM counter"), self._cpu_once_idle(), 0
        spent = 0.0
        while turns < repeats and spent < seconds:
            change(turns)
            spent, turns = self._cpu_once_idle() - started, turns + 1
        wait_until(self._all_assigned, "the works to follow")
        logged = self._query(
            "SELECT total(length(before)) + total(length(after)) FROM changes WHERE revision > ?", revision
        )
        return 1000 * spent / turns, logged / 1024 / turns

    def _all_assigned(self) -> bool:
        works = self._call("GET", f"{_ROOT}/works?clusters=false")["items"]
        return all(work["status"]["summary"]["updated"] == self._chosen for work in works)

    def _cpu_once_idle(self) -> float:
        earlier = -1.0
        while (seconds := sum(self._process.cpu_times()[:2])) - earlier > 0.015 or self._is_runnable():
            earlier = seconds
            time.sleep(_IDLE_SECONDS)
        return float(seconds)

    def _is_runnable(self) -> bool:
        """On a busy machine, it may have used no CPU only because it got none."""
        return any(psutil.Process(thread.id).status() == psutil.STATUS_RUNNING for thread in self._process.threads())

    def _call(self, method: str, path: str, body: object = None) -> Any:
        return checked(self._registry.http.request(method, path, json=body, timeout=120)).json()

    def _query(self, sql: str, *parameters: object) -> float:
        with closing(sqlite3.connect(f"file:{self._registry.data_dir}/registry.db?mode=ro", uri=True)) as database:
            return float(database.execute(sql, parameters).fetchone()[0])
