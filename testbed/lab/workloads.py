"""Manifests of tiny workloads, all of which run busybox."""

from dataclasses import dataclass

from testbed.kube_api import Object
from testbed.lab.cluster import WAIT_SECONDS, LabCluster
from testbed.lab.images import BUSYBOX
from testbed.processes import wait_until

PORT = 8080
# Answers every request with the name of its node, and so of its cluster.
SERVE = f'echo "$NODE" >/tmp/index.html; exec httpd -f -p {PORT} -h /tmp'


def pod_spec(script: str, *, grace_seconds: int = 1, **container: object) -> Object:
    """A pod that runs a shell script. Keywords are fields of its container.

    Process 1 ignores SIGTERM, so a deleted pod goes on for all of `grace_seconds`, as one with a preStop sleep would.
    """
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    main = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script], "env": [node]}
    return {"terminationGracePeriodSeconds": grace_seconds, "containers": [main | container]}


def deployment(name: str, script: str = SERVE, *, grace_seconds: int = 1, **container: object) -> Object:
    """Its pods have the label `app=NAME`, and are ready once they listen on `PORT`."""
    probe = {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 10}
    pod = pod_spec(script, grace_seconds=grace_seconds, **({"readinessProbe": probe} | container))
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def job(script: str, **container: object) -> Object:
    pod = pod_spec(script, grace_seconds=1, **container) | {"restartPolicy": "Never"}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 0, "template": {"spec": pod}}}


def service(name: str, **spec: object) -> Object:
    """Port 80 of the Deployment of that name."""
    usual = {"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": PORT}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": usual | spec}


def service_export(name: str) -> Object:
    return {"apiVersion": "multicluster.x-k8s.io/v1beta1", "kind": "ServiceExport", "metadata": {"name": name}}


def exported_server(name: str, *, grace_seconds: int = 1) -> list[Object]:
    """A Deployment that answers with its node's name, its Service, and that Service's export."""
    return [deployment(name, grace_seconds=grace_seconds), service(name), service_export(name)]


@dataclass(frozen=True)
class Caller:
    """A pod that calls a URL five times a second, from its first success on, with a new DNS lookup each time."""

    cluster: LabCluster
    namespace: str
    name: str = "caller"

    def start(self, url: str, timeout_seconds: int = 20) -> None:
        call = f"timeout {timeout_seconds} wget -q -O - {url}"
        script = f"""
            until {call} 2>/dev/null; do sleep 1; done
            while sleep 0.2; do answer=$({call} 2>&1) || answer="failed at $(date +%T): $answer"; echo "$answer"; done
        """
        metadata = {"name": self.name, "namespace": self.namespace}
        self.cluster.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(script)})

    def answers(self) -> list[str]:
        """One for each call so far: the body, or a line that starts with "failed"."""
        reply = self.cluster.api.http.get(f"/api/v1/namespaces/{self.namespace}/pods/{self.name}/log")
        return reply.text.splitlines() if reply.is_success else []

    def next_answers(self, count: int) -> list[str]:
        """Wait for this many more."""
        seen = len(self.answers())
        wait_until(lambda: len(self.answers()) >= seen + count, f"{count} calls from {self.cluster.name}", WAIT_SECONDS)
        return self.answers()[seen : seen + count]
