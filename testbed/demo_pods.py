"""The demo's steps with real pods. They run in the lab, which needs root."""

from collections import Counter
from typing import TYPE_CHECKING

import yaml

from testbed.lab import workloads
from testbed.lab.lab import running_lab, write_enter_script
from testbed.lab.workloads import Caller

if TYPE_CHECKING:
    from testbed.demo import Demo

NAMESPACE = "storefront"
REPLICAS = 4


def start_lab(demo: "Demo") -> None:
    """Start two clusters with kubelets, and install both charts on them (the first run builds the image)"""
    demo.lab = demo.cleanup.enter_context(running_lab())
    _cli(demo, "clusters", "list")


def serve(demo: "Demo") -> None:
    """Run a web server in both, export its Service, and call it from a pod"""
    lab, url = demo.lab, f"http://web.{NAMESPACE}.svc.clusterset.local"
    lab.put(f"/v1/namespaces/{NAMESPACE}/placements/web", {"labelSelector": "env=prod", "replicas": REPLICAS})
    file = demo.directory / "web.yaml"
    file.write_text(yaml.safe_dump_all(workloads.exported_server("web", grace_seconds=15)))
    _cli(demo, "apply", "web", "-n", NAMESPACE, "-f", str(file), "--wait")
    caller = _caller(demo)
    caller.start(url)
    demo.say(f"A pod in {caller.cluster.name} now calls {url} again and again. Each answer names a node.")
    lab.wait(lambda: {each.node for each in lab.clusters} <= set(caller.answers()), "an answer from each cluster")
    _show(demo, "So far", caller.answers())


def drain(demo: "Demo") -> None:
    """Drain a cluster while the calls go on"""
    lab, caller = demo.lab, _caller(demo)
    before, drained = len(caller.answers()), lab.clusters[1]
    _cli(demo, "drain", drained.name)
    lab.wait(lambda: not drained.pods(NAMESPACE), f"the pods of {drained.name} to stop")
    _show(demo, "During the drain", caller.answers()[before:])
    demo.say(f"Since: {_tally(caller.next_answers(10))}")


def show_commands(demo: "Demo") -> None:
    demo.say("The clusters with real pods are on a network of their own:")
    enter = str(write_enter_script(demo.lab))
    demo.echo(enter, "cluster-registry", "works", "list")
    demo.echo(enter, "kubectl", "--context=cluster-1", "-n", NAMESPACE, "logs", "--follow", _caller(demo).name)


def _caller(demo: "Demo") -> Caller:
    return Caller(demo.lab.clusters[0], NAMESPACE)


def _cli(demo: "Demo", *arguments: str) -> None:
    demo.echo("cluster-registry", *arguments)
    result = demo.lab.cli(*arguments)
    demo.say((result.stdout + result.stderr).rstrip())


def _show(demo: "Demo", when: str, answers: list[str]) -> None:
    for cluster in demo.lab.clusters:
        demo.say(f"{cluster.name}: {len(cluster.ready_pods(NAMESPACE, 'app=web'))} ready pods")
    demo.say(f"{when}: {_tally(answers)}")


def _tally(answers: list[str]) -> str:
    nodes = Counter(each for each in answers if each.startswith("node-"))
    parts = [f"{count} from {node}" for node, count in sorted(nodes.items())]
    return f"{len(answers)} calls, {', '.join(parts)}, {len(answers) - nodes.total()} failed"
