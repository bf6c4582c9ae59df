"""Upgrades a real installation of the last release to this checkout, and goes back. Run it before each release:

    make test ARGS=tests/compatibility/rehearsal.py

It is not in the suite, since it takes minutes and installs that release from the git history.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.baseline import FIRST_RELEASE, install
from testbed.agent import AgentProcess
from testbed.charts import CHARTS
from testbed.http import checked
from testbed.lab.lab import AGENT_NAMESPACE, REGISTRY_NAMESPACE, running_lab
from testbed.lab.workloads import Caller
from testbed.ports import free_port
from testbed.processes import run
from testbed.registry import RegistryProcess
from testbed.tools import CHECKOUT
from tests.compatibility.new_features import NEW_WRITES
from tests.compatibility.story import NAMESPACE, POOL_JOBS, ROOT, Story
from tests.gateway.harness import LoadBalancer

pytestmark = pytest.mark.timeout(1800)
CONTROLLERS = ("deployment", "replicaset", "statefulset", "daemonset", "job", "endpointslice", "garbagecollector")


@pytest.fixture(scope="module")
def released():
    return install(FIRST_RELEASE)


def python_of(source):
    return sys.executable if source == CHECKOUT else str(source / ".venv/bin/python")


def switch(process, source):
    """Start a process again, from that source tree."""
    process.stop()
    process.command[0], process.env["PYTHONPATH"] = python_of(source), str(source)
    return process.start()


class Installation:
    """Replicas and two members. Each agent prefers another replica, and falls back as behind a load balancer."""

    def __init__(self, stack, source, directory, database_url, replicas, clusters):
        ports = [free_port() for _ in range(replicas)]
        fronts = [stack.enter_context(LoadBalancer(*order)) for order in (ports, ports[::-1])]
        urls = [f"https://127.0.0.1:{front.port}" for front in fronts]
        self.database_url = database_url
        self.replicas = [
            RegistryProcess(directory, database_url=database_url, port=port, flags=[f"--public-url={urls[0]}"])
            for port in ports
        ]
        for replica in self.replicas:
            stack.callback(replica.close)
            switch(replica, source)
        self.registry, self.agents = self.replicas[0], []
        token = self.registry.join_token(autoApprove=True, uses=2, labels={"env": "prod"})
        for number, (cluster, url) in enumerate(zip(clusters, urls, strict=True), 1):
            stack.callback(cluster.close)
            cluster.name = f"cluster-{number}"
            cluster.api.add_node("node")
            cluster.start_controllers(*CONTROLLERS)
            agent = AgentProcess(
                url, cluster.kubeconfig, join_token=token, name=cluster.name, enable=["work", "services"]
            )
            stack.callback(agent.close)
            self.agents.append(switch(agent, source))
        for cluster in clusters:
            self.registry.wait_for_cluster(cluster.name, health="Ready")
        self.clients = [stack.enter_context(each.client(each.admin_token)) for each in self.replicas]
        self.story = Story(self.clients[0], clusters, [*self.replicas, *self.agents])

    def storage_command(self, source, *arguments):
        flags = [f"--data-dir={self.registry.data_dir}"]
        flags += [f"--database-url={self.database_url}"] if self.database_url else []
        run(python_of(source), "-P", "-m", "registry", *arguments, *flags, env={"PYTHONPATH": str(source)})

    def fill(self, source, backup):
        self.story.fill()
        for cluster, pod in self.story.pods():  # As a kubelet would.
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
            cluster.api.set_status(
                f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}",
                {"phase": "Succeeded"} if is_hook(pod) else {"phase": "Running", "conditions": [ready]},
            )
        self.story.works_api.until_true("Available", "web")
        self.storage_command(source, "backup", backup)
        self.storage_command(source, "restore", backup, "--force")

    def logged_errors(self):
        lines = (line for each in (*self.replicas, *self.agents) for line in each.output().splitlines())
        return [line for line in lines if "Traceback" in line or "ValidationError" in line]


def is_hook(pod):
    return pod["metadata"]["name"].startswith("migrate")


def outcomes_of_new_writes(http):
    replies = (http.request(method, path, json=body) for _, method, path, body in NEW_WRITES)
    return {"Stored" if reply.is_success else reply.json()["code"] for reply in replies}


@pytest.mark.parametrize(("database", "replicas"), [("sqlite", 1), ("postgresql", 1), ("postgresql", 2)])
def test_processes(database, replicas, released, new_clusters, postgres, tmp_path):
    url = postgres.create_database() if database == "postgresql" else None
    with ExitStack() as stack:
        site = Installation(stack, released, tmp_path, url, replicas, new_clusters(2))
        story, backup = site.story, tmp_path / "backup"
        site.fill(released, backup)
        story.exercise()
        before = story.state()

        def check(step):
            story.exercise(*site.clients)
            assert story.state() == before, step
            assert site.logged_errors() == [], step

        site.storage_command(CHECKOUT, "backup", backup)
        for replica in site.replicas:
            switch(replica, CHECKOUT)
            if replica is not site.replicas[-1]:
                assert outcomes_of_new_writes(site.clients[0]) == {"UpgradeInProgress"}
                assert "Stored" not in outcomes_of_new_writes(site.clients[-1])
            check("a replica was upgraded")
        program = Path(__file__).with_name("released_program.py")
        run(python_of(released), "-P", program, env=site.registry.cli_env | {"PYTHONPATH": str(released)})
        for agent in site.agents:
            switch(agent, CHECKOUT)
            check("an agent was upgraded")
        story.wait(lambda: story.get(f"{ROOT}/job-pools/batch")["status"]["running"] == POOL_JOBS, "the pool's jobs")

        # Either release's backup leads back, as long as it holds no new feature.
        if replicas == 1:
            site.storage_command(CHECKOUT, "backup", backup)
        assert outcomes_of_new_writes(site.clients[0]) == {"Stored"}
        for agent in site.agents:
            switch(agent, released)
        for replica in site.replicas:
            replica.stop()
        with pytest.raises(ChildProcessError, match="written by a newer release"):
            switch(site.registry, released)
        for file in site.registry.data_dir.glob("registry.db*"):
            file.unlink()
        site.database_url = url and postgres.create_database()
        site.storage_command(released, "restore", backup)
        for replica in site.replicas:
            replica.command += [f"--database-url={site.database_url}"] if url else []
            switch(replica, released)
        check("all went back")


def test_charts_and_real_pods(released):
    with running_lab(source=released) as lab:
        story = Story(lab.http, lab.clusters)
        story.fill()
        story.wait(
            lambda: all(
                pod["status"]["phase"] == ("Succeeded" if is_hook(pod) else "Running") for _, pod in story.pods()
            ),
            "every pod to run",
        )
        lab.serve_clusterset_zone()
        lab.clusters[0].api.add_namespace("callers")
        story.exercise()
        caller = Caller(lab.clusters[0], "callers")
        caller.start(f"http://web.{NAMESPACE}.svc.clusterset.local")
        story.wait(lambda: set(caller.answers()) >= {"node-1", "node-2"}, "both clusters to answer")
        before, tag = story.state(), lab.load_product()["tag"]

        agents = ((cluster, AGENT_NAMESPACE, "claims-agent") for cluster in lab.clusters)
        for cluster, namespace, chart in ((lab.clusters[0], REGISTRY_NAMESPACE, "cluster-registry"), *agents):
            options = (f"--namespace={namespace}", "--reuse-values", f"--set-string=image.tag={tag}")
            cluster.helm("upgrade", chart, CHARTS / chart, *options)
            cluster.wait_for_rollout(namespace, chart)
            story.wait(lambda: len(cluster.pods(namespace)) == 1, "the old pod to end")  # noqa: B023
            lab.wait_for_members()
            story.exercise()
            assert story.state() == before, f"{chart} in {cluster.name}"
        assert set(caller.answers()) == {"node-1", "node-2"}
        assert "CapacityIncomplete" not in checked(lab.http.get("/v1/clusters")).text, "only 0.1.0's agents cause it"
        print(f"{len(story.pods())} pods were left alone, and {len(caller.answers())} calls succeeded")
