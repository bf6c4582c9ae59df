"""`clusters list` of 20 clusters, against `kubectl get` of as many objects and against 0.1.0, in CPU time."""

import resource
import statistics
from collections.abc import Mapping, Sequence

from benchmarks import baseline
from benchmarks.figures import Figure
from benchmarks.hub import load_hub
from benchmarks.workload import scratch_directory
from testbed import processes
from testbed.fleet import make_fleet
from testbed.http import checked
from testbed.kube import Etcd, KubeCluster
from testbed.registry import COMMAND, RegistryProcess
from testbed.tools import binary

_ROUNDS = 5


def run(scale: float) -> list[Figure]:
    fleet, released = make_fleet(20), baseline.install(baseline.FIRST_RELEASE)
    with (
        scratch_directory() as scratch,
        Etcd(scratch) as etcd,
        KubeCluster(etcd, 1) as hub,
        RegistryProcess(scratch) as registry,
    ):
        load_hub(hub, fleet)
        checked(registry.http.post("/v1/clusters:import", json={"items": fleet}))
        # An installed program has its bytecode, and kubectl its cache of the API's kinds.
        env = registry.cli_env | {"PYTHONDONTWRITEBYTECODE": ""}
        kubectl = [str(binary("kubectl")), f"--kubeconfig={hub.kubeconfig}", f"--cache-dir={scratch / 'cache'}"]
        old = [str(released / ".venv/bin/python"), "-P", *COMMAND[1:]]
        commands: list[tuple[Sequence[processes.Argument], Mapping[str, str]]] = [
            ([*COMMAND, "clusters", "list"], env),
            ([*old, "clusters", "list"], env | {"PYTHONPATH": str(released)}),
            ([*kubectl, "get", "clusterprofiles"], env),
        ]
        _warm_up, *rounds = [[_cpu_seconds(*each) for each in commands] for _ in range(1 + _ROUNDS)]
    ours, first_release, theirs = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure("`clusters list`", 1000 * ours, "ms"),
        Figure("`kubectl get`", 1000 * theirs, "ms"),
        Figure("`clusters list`, to `kubectl get`", ours / theirs, "x", "at most 4"),
        Figure("0.1.0's, to `kubectl get`", first_release / theirs, "x"),
    ]


def _cpu_seconds(command: Sequence[processes.Argument], env: Mapping[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    processes.run(*command, env=env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
