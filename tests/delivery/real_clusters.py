"""Real clusters with real agents, and what a kubelet or a Job controller would do on them."""

from dataclasses import dataclass

from claims_agent.work.jobs.manifests import INDEX_LABEL
from testbed import charts
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.kube import KubeCluster
from testbed.processes import wait_until
from testbed.registry import RegistryProcess
from tests.delivery.harness import WorksApi

THEN = "2026-01-01T00:00:00Z"


def index_of(found):
    return int(found["metadata"]["labels"][INDEX_LABEL])


def install_chart(kube, registry, *, admin_works):
    """Gives the kubeconfig of the chart's ServiceAccount."""
    work = {"enabled": True, "adminWorks": admin_works}
    return charts.install_agent_chart(kube, registry.url, {"features": {"work": work}})


@dataclass
class Site:
    kube: KubeCluster
    agent: AgentProcess

    def find(self, manifest, namespace):
        return self.kube.api.find(self.path(manifest, namespace))

    def path(self, manifest, namespace):
        return self.kube.api.path_of(manifest | {"metadata": {"namespace": namespace} | manifest["metadata"]})

    def until(self, test, what):
        return self.agent.wait_until(test, what)

    def start_pods(self, namespace, count):
        """As a kubelet would."""
        path = f"/api/v1/namespaces/{namespace}/pods"
        pods = self.until(lambda: len(found := self.kube.api.items(path)) == count and found, f"{count} pods")
        for pod in pods:
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
            self.kube.api.set_status(f"{path}/{pod['metadata']['name']}", {"phase": "Running", "conditions": [ready]})
        return pods

    def jobs(self, namespace):
        return self.kube.api.items(f"/apis/batch/v1/namespaces/{namespace}/jobs")

    def running(self, namespace, count):
        def released():
            jobs = [job for job in self.jobs(namespace) if not job["spec"]["suspend"]]
            return len(jobs) == count and sorted(jobs, key=index_of)

        return self.agent.wait_until(released, f"{count} running Jobs")

    def job_path(self, job):
        return f"/apis/batch/v1/namespaces/{job['metadata']['namespace']}/jobs/{job['metadata']['name']}"

    def end(self, job, *, failed=False):
        types = ("FailureTarget", "Failed") if failed else ("SuccessCriteriaMet", "Complete")
        reason = "BackoffLimitExceeded" if failed else "CompletionsReached"
        conditions = [{"type": each, "status": "True", "reason": reason} for each in types]
        outcome = {"failed": 1} if failed else {"succeeded": 1, "completionTime": THEN}
        self.kube.api.set_status(self.job_path(job), {"startTime": THEN, "conditions": conditions, **outcome})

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

    def works_api(self, namespace, *clusters, team=False):
        http = self.registry.http
        if team:
            body = {"name": namespace, "role": "scheduler", "namespaces": [namespace]}
            http = self.registry.client(checked(http.post("/v1/tokens", json=body)).json()["token"])
        works_api = WorksApi(http, namespace, [self.east.agent, self.west.agent, self.registry])
        works_api.place(clusters=clusters or ["east"], tolerations=[{"operator": "Exists"}])
        return works_api

    def set_admin_works(self, allowed):
        """In east's chart."""
        install_chart(self.east.kube, self.registry, admin_works=allowed)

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
