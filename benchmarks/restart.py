"""A restart with 100,000 members, in CPU time, beside 0.1.0's on the same database."""

import subprocess

import psutil

from benchmarks import baseline
from benchmarks.figures import Figure
from benchmarks.workload import scratch_directory
from testbed.registry import RegistryProcess

# 0.1.0 writes the members, so that both releases can read them.
_ENROL = """
import asyncio, pathlib, sys
from benchmarks.enrolment import enrol
from benchmarks.simulator import Member
from testbed.fleet import make_fleet
fleet = make_fleet(int(sys.argv[2]))
asyncio.run(enrol(pathlib.Path(sys.argv[1]), fleet, [Member(None, cluster["name"]) for cluster in fleet]))
"""


def run(scale: float) -> list[Figure]:
    released = baseline.install(baseline.FIRST_RELEASE)
    python, compiled = str(released / ".venv/bin/python"), {"PYTHONDONTWRITEBYTECODE": ""}
    with scratch_directory() as scratch:
        first, old = (RegistryProcess(scratch, env=compiled | {"PYTHONPATH": str(released)}) for _ in range(2))
        first.command[:1] = old.command[:1] = [python, "-P"]
        _cpu_until_ready(first)
        subprocess.run([python, "-c", _ENROL, old.data_dir, str(int(100_000 * scale))], cwd=released, check=True)
        first_release = _cpu_until_ready(old)
        _cpu_until_ready(RegistryProcess(scratch, env=compiled))  # This one migrates the database.
        ours = _cpu_until_ready(RegistryProcess(scratch, env=compiled))
    return [
        Figure("Restart until ready", ours, "s"),
        Figure("0.1.0's", first_release, "s"),
        Figure("Restart, to 0.1.0's", ours / first_release, "x", "at most 0.4"),
    ]


def _cpu_until_ready(registry: RegistryProcess) -> float:
    with registry:
        used = psutil.Process(registry.pid).cpu_times()
    return float(used.user + used.system)
