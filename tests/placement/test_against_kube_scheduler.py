"""The real kube-scheduler as referee, on seeded random nodes and pods. REFEREE_SEEDS=30 runs more clusters.

The agent's observer measures the cluster, and a registry answers from that report. The scheduler is then given one pod
more than the answer has room for.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from claims_agent.kube.api import KubeApi
from claims_agent.observe.capacity_observer import CapacityObserver
from claims_agent.workers import StopSignal, Workers
from testbed.http import checked
from testbed.kube_api import NODES
from testbed.processes import wait_until
from tests.placement.node_problems import GPU, HOSTNAME, random_node_kind, random_rules

SEEDS = range(int(os.environ.get("REFEREE_SEEDS", "4")))
PODS = "/api/v1/namespaces/default/pods"
MANY = 10**6


@pytest.fixture(scope="module")
def scheduled_cluster(new_clusters):
    [kube] = new_clusters(1, ["--enable-admission-plugins=ExtendedResourceToleration"])
    kube.start_scheduler()
    return kube


@dataclass
class Referee:
    kube: object
    api: object
    pods_made: int = 0

    def set_nodes(self, nodes):
        self.kube.api.delete(PODS)
        self.kube.api.delete(NODES)
        self._wait_until_scheduler_says("no nodes available")
        for name, node in nodes.items():
            self.kube.api.add_node(name, node["size"], labels=node["labels"] | {HOSTNAME: name}, spec=node["spec"])
        self._wait_until_scheduler_says(f"0/{len(nodes)} nodes")

    def report(self):
        stop = StopSignal()
        observer = CapacityObserver(KubeApi.connect(self.kube.kubeconfig))
        observer.start(Workers(stop))
        try:
            capacity = wait_until(lambda: observer.measure((), stop), "the first measurement").capacity
        finally:
            stop.set()
        state = {
            "resources": capacity.resources.model_dump(),
            "nodeRoom": [group.model_dump() for group in capacity.node_room],
            "nodePools": [pool.model_dump() for pool in capacity.node_pools],
        }
        self.api.join("a", state)
        return capacity.node_pools

    def room(self, pod):
        return MANY - self.api.query(**pod, replicas=MANY, allowPartial=True)["unplacedReplicas"]

    def bind(self, pod, count):
        """How many of these pods the scheduler binds."""
        self.pods_made += 1
        labels = {"batch": str(self.pods_made)}
        affinity = pod.get("nodeAffinity")
        resources = {"requests": pod["requests"], "limits": pod["requests"]}
        spec = {
            "containers": [{"name": "main", "image": "example.invalid/app", "resources": resources}],
            "nodeSelector": pod.get("nodeSelector"),
            "affinity": affinity and {"nodeAffinity": affinity},
            "tolerations": pod.get("nodeTolerations"),
        }
        for number in range(count):
            metadata = {"name": f"p{self.pods_made}-{number}", "labels": labels | {"asked": "yes"}}
            self.kube.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

        def decided():
            pods = self.kube.api.items(PODS, labelSelector=f"batch={self.pods_made}")
            return all(each["status"].get("conditions") for each in pods) and [pods]

        [self.last] = wait_until(decided, "the scheduler to try every pod")
        return len(self.nodes_used())

    def nodes_used(self):
        return [each["spec"]["nodeName"] for each in self.last if "nodeName" in each["spec"]]

    def clear(self):
        checked(self.kube.api.http.delete(PODS, params={"labelSelector": "asked", "gracePeriodSeconds": 0}))

    def _wait_until_scheduler_says(self, words):
        """It learns of nodes and of pods by separate watches, so ask about a pod that fits nowhere."""

        def says():
            self.bind({"requests": {"cpu": "999"}}, 1)
            self.clear()
            return words in self.last[0]["status"]["conditions"][0]["message"]

        wait_until(says, f"the scheduler to say {words!r}")


@pytest.fixture
def referee(scheduled_cluster, sqlite_api):
    return Referee(scheduled_cluster, sqlite_api)


def random_pod(rng, names):
    requests = {"cpu": rng.choice(["1", "1500m", "2", "3"]), "memory": rng.choice(["1Gi", "3Gi"])}
    return {"requests": requests | ({GPU: str(rng.randint(1, 2))} if rng.random() < 0.3 else {})} | random_rules(
        rng, names
    )


def names_nodes(pod):
    return HOSTNAME in str(pod) or "matchFields" in str(pod)


def test_gpus_behind_their_own_taint_are_room(referee):
    taint = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    referee.set_nodes({"gpu-1": {"size": {"cpu": "64", GPU: "8"}, "labels": {}, "spec": {"taints": [taint]}}})
    referee.report()
    pod = {"requests": {GPU: "1"}}
    assert referee.room(pod) == referee.bind(pod, 9) == 8


@pytest.mark.parametrize("seed", SEEDS)
def test_room_is_what_the_scheduler_binds_and_never_more(referee, seed):
    rng = random.Random(seed)
    is_large = seed % 4 == 3  # More kinds of node than a report has pools, so that its summary is not exact.
    kinds = [random_node_kind(rng) for _ in range(48 if is_large else 5)]
    nodes = {f"n{number}": kind for number, kind in enumerate(kinds + rng.choices(kinds, k=3))}
    referee.set_nodes(nodes)
    for number, name in enumerate(rng.choices(list(nodes), k=len(nodes) // 2)):
        referee.kube.api.add_pod(f"running-{number}", {"cpu": f"{rng.randint(1, 20)}00m"}, node=name)
    pools = referee.report()
    assert any(len(pool.varying_labels) > 2 for pool in pools) == is_large

    seen = Counter()
    for _ in range(6 if is_large else 14):
        pod = random_pod(rng, list(nodes))
        room = referee.room(pod)
        bound = referee.bind(pod, room + 1)
        assert bound >= room, pod
        # A pod that tolerates every taint is also bound to cordoned nodes, which a report leaves out.
        used_cordoned = any(nodes[name]["spec"]["unschedulable"] for name in referee.nodes_used())
        assert bound == room or is_large or names_nodes(pod) or used_cordoned, pod
        seen[room > 0] += 1
        referee.clear()
    assert seen[True]

    # What is left after a reservation must still be there once the reserved pods have been bound.
    for _ in range(0 if is_large else 3):
        first, second = random_pod(rng, list(nodes)), random_pod(rng, list(nodes))
        replicas = referee.room(first) // 2
        checked(referee.api.http.put("/v1/namespaces/default/placements/first", json=first | {"replicas": replicas}))
        room = referee.room(second)
        assert referee.bind(first, replicas) == replicas
        assert referee.bind(second, room) == room, (first, second)
        referee.clear()
        checked(referee.api.http.delete("/v1/namespaces/default/placements/first"))
