"""Pools on two real clusters.

East's agent has only the chart's rights for teams, and the test ends its Jobs. West runs the real Job controller, and
the test ends its pods.
"""

import json
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass

import pytest
import yaml

from claims_agent.work.jobs.manifests import INDEX_LABEL
from testbed import charts
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.kube import KubeCluster
from testbed.processes import wait_until
from testbed.registry import RegistryProcess
from tests.cli.conftest import Command
from tests.delivery.pools.harness import counts, pool_spec, template

THEN = "2026-01-01T00:00:00Z"


def index_of(found):
    return int(found["metadata"]["labels"][INDEX_LABEL])


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


@dataclass
class Site:
    kube: KubeCluster
    agent: AgentProcess

    def jobs(self, namespace):
        return self.kube.api.items(f"/apis/batch/v1/namespaces/{namespace}/jobs")

    def running(self, namespace, count):
        def released():
            jobs = [job for job in self.jobs(namespace) if not job["spec"]["suspend"]]
            return len(jobs) == count and sorted(jobs, key=index_of)

        return self.agent.wait_until(released, f"{count} running Jobs")

    def path(self, job):
        return f"/apis/batch/v1/namespaces/{job['metadata']['namespace']}/jobs/{job['metadata']['name']}"

    def end(self, job, *, failed=False):
        types = ("FailureTarget", "Failed") if failed else ("SuccessCriteriaMet", "Complete")
        reason = "BackoffLimitExceeded" if failed else "CompletionsReached"
        conditions = [{"type": each, "status": "True", "reason": reason} for each in types]
        outcome = {"failed": 1} if failed else {"succeeded": 1, "completionTime": THEN}
        self.kube.api.set_status(self.path(job), {"startTime": THEN, "conditions": conditions, **outcome})

    def pods(self, namespace, count):
        def unfinished():
            pods = self.kube.api.items(f"/api/v1/namespaces/{namespace}/pods", fieldSelector="status.phase=Pending")
            return len(pods) == count and pods

        return self.agent.wait_until(unfinished, f"{count} pods")

    def end_pod(self, pod):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        self.kube.api.set_status(path, {"phase": "Succeeded"})

    def admit_team(self, namespace):
        self.kube.kubectl("-n", namespace, "create", "role", "jobs", "--verb=create,patch,delete", "--resource=jobs")
        account = f"--serviceaccount={namespace}:default"
        self.kube.kubectl("-n", namespace, "create", "rolebinding", "jobs", "--role=jobs", account)


@dataclass
class Fleet:
    registry: RegistryProcess
    east: Site
    west: Site

    def place(self, namespace, *clusters):
        checked(self.registry.http.put(f"/v1/namespaces/{namespace}/placements/batch", json={"clusters": clusters}))

    def put_as_team(self, namespace, spec):
        body = {"name": namespace, "role": "scheduler", "namespaces": [namespace]}
        with self.registry.client(checked(self.registry.http.post("/v1/tokens", json=body)).json()["token"]) as team:
            checked(team.put(f"/v1/namespaces/{namespace}/job-pools/sweep", json=spec))

    def until(self, namespace, test):
        def holds():
            status = self.registry.http.get(f"/v1/namespaces/{namespace}/job-pools/sweep").json()["status"]
            return test(status) and status

        return wait_until(holds, "the pool's status", logs=[self.registry, self.east.agent, self.west.agent])


@pytest.fixture(scope="module")
def fleet(new_clusters, tmp_path_factory):
    with ExitStack() as stack:
        registry = stack.enter_context(RegistryProcess(tmp_path_factory.mktemp("pools")))
        east, west = new_clusters(2)
        west.start_controllers("job")
        values = {"features": {"work": {"enabled": True, "adminWorks": False}}}
        sites = []
        for name, kube, kubeconfig, flags in (
            ("east", east, charts.install_agent_chart(east, registry.url, values), [f"--namespace={charts.NAMESPACE}"]),
            ("west", west, west.kubeconfig, []),
        ):
            kube.api.add_node("node", {"cpu": "3"})
            token = registry.join_token(autoApprove=True)
            agent = AgentProcess(registry.url, kubeconfig, join_token=token, name=name, enable=["work"], flags=flags)
            sites.append(Site(kube, stack.enter_context(agent)))
        for name in ("east", "west"):
            registry.wait_for_cluster(name, health="Ready")
        yield Fleet(registry, *sites)


def test_a_teams_pool_runs_each_index_once_across_a_redirect_and_restarts(fleet):
    east, west = fleet.east, fleet.west
    for site in (east, west):
        site.kube.api.add_namespace("lab")
    job = template({"cpu": "1"})
    job["spec"]["template"]["spec"]["initContainers"] = [{"name": "fetch", "image": "fetcher:1"}]
    fleet.place("lab", "east")
    fleet.put_as_team("lab", pool_spec(8, template=job, retries=1))
    refused = fleet.until("lab", lambda status: status["reason"] == "JobsRefused")
    assert "system:serviceaccount:lab:default" in refused["clusters"][0]["problem"]
    assert (counts(refused), east.jobs("lab")) == ((8, 0, 0, 0), [])

    for site in (east, west):
        site.admit_team("lab")
    first, second, third = east.running("lab", 3)
    fleet.place("lab", "west")
    pods = west.pods("lab", 3)
    for pod in pods:
        for container in pod["spec"]["initContainers"] + pod["spec"]["containers"]:
            assert container["env"][0] == {"name": "JOB_INDEX", "value": str(index_of(pod))}

    binding = {"metadata": {"name": pods[0]["metadata"]["name"]}, "target": {"name": "node"}}
    checked(west.kube.api.http.post(f"/api/v1/namespaces/lab/pods/{binding['metadata']['name']}/binding", json=binding))
    wait_until(lambda: fleet.registry.cluster("west")["resources"]["available"]["cpu"] == "2", "the pod to be reported")
    fleet.until("lab", lambda status: counts(status) == (2, 6, 0, 0))

    fleet.registry.kill()
    east.end(first)
    east.end(second, failed=True)
    east.kube.api.delete(east.path(third))
    east.agent.stop()
    assert len(east.jobs("lab")) == 2
    east.agent.start()
    fleet.registry.start()
    status = fleet.until("lab", lambda status: counts(status) == (3, 3, 1, 1))
    assert (status["failedIndexes"], status["retried"]) == ("2", 1)

    for pod in pods:
        west.end_pod(pod)
    fleet.until("lab", lambda status: counts(status) == (0, 3, 4, 1))
    for pod in west.pods("lab", 3):
        west.end_pod(pod)
    status = fleet.until("lab", lambda status: status["phase"] == "Failed")
    assert [counts(each) for each in status["clusters"]] == [(0, 0, 1, 1), (0, 0, 6, 0)]
    ran_in_west = west.kube.api.items("/api/v1/namespaces/lab/pods")
    assert Counter(map(index_of, ran_in_west)) == Counter([1, 3, 4, 5, 6, 7])
    wait_until(lambda: not east.jobs("lab") and not west.jobs("lab"), "the finished Jobs to be deleted")


def test_an_admin_runs_watches_and_cancels_pools_from_the_command_line(fleet, tmp_path, capsys, monkeypatch):
    west, command = fleet.west, Command(capsys, monkeypatch)
    for name, value in fleet.registry.cli_env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "contexts.yaml"))

    def cli(*arguments, **options):
        return command("job-pools", *arguments, "-n", "ops", **options)

    fleet.place("ops", "west")
    printed = west.kube.kubectl("create", "job", "x", "--image=solver:1", "--dry-run=client", "-o", "yaml").stdout
    job = yaml.safe_load(printed)
    job["spec"]["ttlSecondsAfterFinished"] = 3600
    file = tmp_path / "job.yaml"
    file.write_text(yaml.safe_dump(job))
    assert "2 pending" in cli("run", "sweep", "-f", file, "--placement=batch", "--count=2").out
    assert "ttlSecondsAfterFinished" not in west.running("ops", 2)[0]["spec"]
    for pod in west.pods("ops", 2):
        west.end_pod(pod)
    assert cli("wait", "sweep").out == "job pool ops/sweep is Succeeded: 2 succeeded\n"
    wait_until(
        lambda: [each["spec"].get("ttlSecondsAfterFinished") for each in west.jobs("ops")] == [3600] * 2,
        "the finished Jobs to be left to expire",
    )

    cli("run", "more", "-f", "-", stdin=json.dumps(pool_spec(50)))
    west.running("ops", 5)
    cli("cancel", "more")
    assert "Cancelled: 50 cancelled" in cli("wait", "more", code=1).err
    assert len(west.jobs("ops")) == 2


def test_deleting_a_pool_deletes_its_jobs_and_a_registry_that_forgot_it_deletes_nothing(fleet, tmp_path):
    east, registry = fleet.east, fleet.registry
    for namespace in ("gone", "forgotten"):
        east.kube.api.add_namespace(namespace)
        east.admit_team(namespace)
        fleet.place(namespace, "east")
    database, before_any_pool = registry.data_dir / "registry.db", tmp_path / "backup.db"
    copy_database(database, before_any_pool)
    fleet.put_as_team("forgotten", pool_spec(2, template=template()))
    finished, _ = east.running("forgotten", 2)

    registry.stop()
    copy_database(before_any_pool, database)
    east.end(finished)
    registry.start()
    assert registry.http.get("/v1/namespaces/forgotten/job-pools").json()["items"] == []

    fleet.put_as_team("gone", pool_spec(2, template=template()))
    east.running("gone", 2)
    checked(registry.http.delete("/v1/namespaces/gone/job-pools/sweep"))
    east.agent.wait_until(lambda: not east.jobs("gone"), "the deleted pool's Jobs to go")
    assert len(east.jobs("forgotten")) == 2
