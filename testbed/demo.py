"""`make demo`: three real clusters join a registry, and a placement query picks among them."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from rich.console import Console

from testbed import demo_pods
from testbed.agent import AgentProcess
from testbed.demo_delivery import deliver_work
from testbed.kube import Etcd, KubeCluster
from testbed.lab.lab import Lab
from testbed.lab.namespaces import why_unavailable
from testbed.leftovers import remove_scratch, scratch_directory
from testbed.registry import COMMAND, RegistryProcess
from testbed.tools import binary


class Site(NamedTuple):
    name: str
    region: str
    nodes: int
    platform: str


SITES = (
    Site("geneva-1", "geneva", 4, "bare-metal"),
    Site("chicago-1", "chicago", 3, "openstack"),
    Site("tokyo-1", "tokyo", 2, "aws"),
)
WORKLOAD = ("-l", "env=prod", "--replicas", "6", "--requests", "cpu=2,memory=4Gi")


class Demo:
    """What the steps share. All that they start ends with `cleanup`."""

    registry: RegistryProcess
    clusters: dict[Site, KubeCluster]
    winner: str
    lab: Lab

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.directory = scratch_directory("demo")
        cleanup.callback(remove_scratch, self.directory)
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str = "", style: str | None = None) -> None:
        self._console.print(text, style=style)

    def echo(self, *command: str) -> None:
        self.say(f"$ {shlex.join(command)}", "cyan")

    def cli(self, *arguments: str) -> None:
        """Show a real `cluster-registry` command and all that it prints."""
        self.echo("cluster-registry", *arguments)
        env = os.environ | self.registry.cli_env
        subprocess.run([*COMMAND, *arguments], stderr=subprocess.STDOUT, env=env, check=True)


def start_registry(demo: Demo) -> None:
    """Start the registry"""
    registry = RegistryProcess(demo.directory)
    demo.echo("cluster-registry", *registry.command[registry.command.index("serve") :])
    demo.registry = demo.cleanup.enter_context(registry)


def start_clusters(demo: Demo) -> None:
    """Start three Kubernetes API servers (the first run downloads them)"""
    etcd = demo.cleanup.enter_context(Etcd(demo.directory))
    demo.clusters = dict(zip(SITES, etcd.start_clusters(len(SITES)), strict=True))
    for site, cluster in demo.clusters.items():
        for number in range(site.nodes):
            cluster.api.add_node(f"node-{number}", labels={"topology.kubernetes.io/region": site.region})
        cluster.api.add_pod("database", {"cpu": "1500m", "memory": "8Gi"}, node="node-0")
        demo.say(f"{site.name}: {cluster.url}, {site.nodes} nodes in {site.region}")


def join(demo: Demo) -> None:
    """Run an agent for each cluster"""
    token = demo.directory / "join.token"
    demo.cli("join-tokens", "create", f"--uses={len(SITES)}", "--label=env=prod", f"--save-to={token}")
    for site, cluster in demo.clusters.items():
        flags = [f"--join-token-file={token}"]
        agent = AgentProcess(demo.registry.url, cluster.kubeconfig, name=site.name, enable=["work"], flags=flags)
        demo.echo("claims-agent", *agent.command[agent.command.index("run") :])
        demo.cleanup.enter_context(agent)
    for site in SITES:
        demo.registry.wait_for_cluster(site.name, membership="Pending", health="Ready")
    demo.cli("clusters", "approve", *(site.name for site in SITES))


def publish_claims(demo: Demo) -> None:
    """Publish a claim in each cluster"""
    for site, cluster in demo.clusters.items():
        claim = {"apiVersion": "about.k8s.io/v1beta1", "kind": "ClusterProperty", "metadata": {"name": "platform"}}
        cluster.api.create(claim | {"spec": {"value": site.platform}})
        demo.say(f"{site.name}: ClusterProperty platform={site.platform}")

    def arrived() -> bool:
        return all("platform" in demo.registry.wait_for_cluster(site.name)["claims"] for site in SITES)

    demo.registry.wait_until(arrived, "the claims to arrive")


def list_fleet(demo: Demo) -> None:
    """List the fleet"""
    demo.cli("clusters", "list")
    demo.cli("clusters", "describe", SITES[0].name)


def place(demo: Demo) -> None:
    """Ask which cluster should run a workload"""
    query = ("place", *WORKLOAD, "--max-clusters", "1")
    demo.cli(*query, "--explain")
    demo.winner = json.loads(demo.registry.cli(*query, "-o", "json").stdout)["decisions"][0]["cluster"]


def taint_winner(demo: Demo) -> None:
    """Taint the winner, and ask again"""
    demo.cli("clusters", "taint", demo.winner, "maintenance:NoSchedule")
    place(demo)


# Each step's docstring is its heading.
STEPS: Sequence[Callable[[Demo], None]] = (
    start_registry,
    start_clusters,
    join,
    publish_claims,
    list_fleet,
    place,
    taint_winner,
    deliver_work,
)
POD_STEPS = (demo_pods.start_lab, demo_pods.serve, demo_pods.drain)


def keep_running(demo: Demo) -> None:
    """Try it yourself"""
    demo.say(f"Docs:    {demo.registry.url}/docs")
    demo.say(f"Console: {demo.registry.url}/")
    demo.say(f"Token:   {demo.registry.admin_token}")
    demo.say(f"A browser will warn of the registry's own CA, {demo.registry.ca_file}. In another terminal:")
    demo.echo(".venv/bin/cluster-registry", f"--data-dir={demo.registry.data_dir}", "clusters", "list")
    kubeconfig = demo.clusters[SITES[0]].kubeconfig
    demo.echo(str(binary("kubectl")), f"--kubeconfig={kubeconfig}", "get", "clusterproperties")
    if hasattr(demo, "lab"):
        demo_pods.show_commands(demo)
    demo.say("Press Ctrl-C to stop.")
    signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave everything running until Ctrl-C")
    parser.add_argument("--pods", action="store_true", help="go on to drain a cluster under real pods; needs root")
    options = parser.parse_args()
    if options.pods and (reason := why_unavailable()):
        sys.exit(f"error: {reason}. The demo runs anywhere without PODS=1.")
    steps = [*STEPS, *POD_STEPS] if options.pods else [*STEPS]
    if options.keep:
        steps.append(keep_running)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as cleanup:
            demo = Demo(cleanup)
            for position, step in enumerate(steps, 1):
                demo.say(f"\n{position}. {step.__doc__}", "bold")
                step(demo)
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    print("\nEverything is stopped.")


if __name__ == "__main__":
    main()
