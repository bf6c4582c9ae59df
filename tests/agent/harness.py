"""Agents for tests. One on a thread starts in no time; take a process where signals or the command line matter."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from claims_agent.agent import Agent
from claims_agent.errors import AgentError
from claims_agent.kube.api import KubeApi
from claims_agent.membership.commands import Commands
from claims_agent.observe.claims import install_claim_kinds
from claims_agent.settings import RunSettings, Settings
from claims_agent.workers import StopSignal
from registry.schema.trust import JoinTokenText
from testbed.agent import AgentProcess
from testbed.processes import wait_until

LEASE_SECONDS = 3
WAIT_SECONDS = 60
PROPERTIES = "/apis/about.k8s.io/v1beta1/clusterproperties"
CLAIMS = "/apis/cluster.open-cluster-management.io/v1alpha1/clusterclaims"
SECRET = "/api/v1/namespaces/cluster-registry/secrets/claims-agent-state"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/cluster-registry/leases/claims-agent"


def until(condition, what):
    return wait_until(condition, what, WAIT_SECONDS)


connect = KubeApi.connect


def commands(kube):
    return Commands(Settings(), connect(kube.kubeconfig))


def add_claim_kinds(kube):
    install_claim_kinds(connect(kube.kubeconfig), StopSignal())


def put_claim(kube, collection, name, value, labels=None):
    kind = "ClusterClaim" if collection == CLAIMS else "ClusterProperty"
    version = "/".join(collection.split("/")[2:4])
    metadata = {"name": name, "labels": labels}
    kube.api.apply({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": {"value": value}})


def held(kube, collection=PROPERTIES):
    return {item["metadata"]["name"]: item["spec"]["value"] for item in kube.api.items(collection)}


def stored_state(kube):
    return json.loads(base64.b64decode(kube.api.get(SECRET)["data"]["state.json"]))


def restore_secret(kube, secret):
    kube.api.add_namespace("cluster-registry")
    kube.api.apply(secret | {"metadata": {"name": "claims-agent-state", "namespace": "cluster-registry"}})


def raised(cluster):
    """The messages of the cluster's conditions, as one text."""
    return " ".join(condition["message"] for condition in cluster["conditions"])


def taints(cluster):
    return {taint["key"] for taint in cluster["taints"]}


class AgentThread:
    def __init__(self, settings, kubeconfig):
        self._stop = StopSignal()
        self.api = connect(kubeconfig)
        self.agent = Agent(settings, self.api, self._stop)
        self.outcome = ThreadPoolExecutor(1).submit(self.agent.run)

    def stop(self):
        self._stop.set()
        self.outcome.exception(WAIT_SECONDS)

    def refusal(self):
        with pytest.raises(AgentError) as error:
            self.outcome.result(WAIT_SECONDS)
        return str(error.value)


class Agents(ExitStack):
    """Starts agents, by default of the cluster `a`, and stops them at the end."""

    def __init__(self, registry, kube):
        super().__init__()
        self.registry, self.kube = registry, kube

    def token(self, **body):
        return self.registry.join_token(**{"autoApprove": True} | body)

    def start(self, token=None, *, name="a", kubeconfig=None, **settings):
        settings = {"registry": self.registry.url, "join_token": token and JoinTokenText.parse(token)} | settings
        agent = AgentThread(RunSettings(name=name, **settings), kubeconfig or self.kube.kubeconfig)
        self.callback(agent.stop)
        return agent

    def join(self, token=None, name="a", **settings):
        """An agent whose cluster has been admitted and has reported that it is."""
        agent = self.start(token or self.token(), name=name, **settings)
        self.expect(lambda cluster: "clusterset.k8s.io" in cluster["claims"], name, agent)
        return agent

    def process(self, token=None, **options):
        agent = AgentProcess(self.registry.url, self.kube.kubeconfig, join_token=token, name="a", **options)
        return self.enter_context(agent)

    def expect(self, condition, name="a", agent=None):
        def check():
            assert not (agent and agent.outcome.done()), f"the agent ended: {agent.outcome.exception()!r}"
            cluster = self.registry.cluster(name)
            return cluster if cluster and condition(cluster) else None

        try:
            return until(check, f"cluster {name}")
        except TimeoutError:
            pytest.fail(f"the cluster stayed as {self.registry.cluster(name)}")

    def expect_live(self, name="a", kube=None):
        """A new claim gets through, so an agent holds a good key and the current epoch."""
        kube = kube or self.kube
        value = held(kube).get("proof", "") + "x"
        put_claim(kube, PROPERTIES, "proof", value)
        return self.expect(lambda it: it["claims"].get("proof") == value and it["health"] == "Ready", name)

    def names(self):
        return [cluster["name"] for cluster in self.registry.http.get("/v1/clusters").json()["items"]]
