"""A staged release on real pods, while a client in the canary cluster calls the application."""

import yaml

from testbed.http import checked
from testbed.lab import workloads

STAGES = [{"name": "canary", "labelSelector": "ring=canary", "soakSeconds": 2}, {"name": "prod", "approval": True}]


def serving(version):
    return f"echo {version} >/tmp/index.html; exec httpd -f -p {workloads.PORT} -h /tmp"


def test_a_good_version_is_promoted_and_a_crashing_one_is_rolled_back_unnoticed(lab, namespace):
    canary, production = lab.clusters
    web, path = ("web", "-n", namespace), f"/v1/namespaces/{namespace}/works/web"
    checked(lab.http.patch(f"/v1/clusters/{canary.name}", json={"labels": {"ring": "canary"}}))
    lab.put(f"/v1/namespaces/{namespace}/placements/web", {})

    def apply(script, *flags, check=True):
        documents = [workloads.deployment("web", script), workloads.service("web")]
        documents.append({"rollout": {"stages": STAGES, "onFailure": "Rollback"}})
        return lab.cli("apply", *web, "-f", "-", *flags, stdin=yaml.safe_dump_all(documents), check=check)

    def pods(cluster):
        return [pod["metadata"]["uid"] for pod in cluster.pods(namespace) if pod["metadata"]["name"].startswith("web")]

    apply(serving("good"))
    caller = workloads.Caller(canary, namespace)
    caller.start(f"http://web.{namespace}")
    lab.wait(lambda: lab.get(path)["status"]["rollout"]["stages"][1]["state"] == "AwaitingApproval", "the soak to end")
    assert (len(pods(canary)), pods(production)) == (1, [])

    assert "stage prod: Complete" in lab.cli("works", "promote", *web, "--wait").stderr
    assert len(production.ready_pods(namespace, "app=web")) == 1
    before = pods(canary), pods(production)
    caller.next_answers(1)

    failed = apply("exit 3", "--wait", check=False)

    assert failed.returncode == 1 and "was rolled back" in failed.stderr and "exit code 3" in failed.stderr
    lab.wait(lambda: lab.get(path)["status"]["rollout"]["outcome"] == "Complete", "the rollback to end")
    lab.wait(lambda: (pods(canary), pods(production)) == before, "only the good pods to be left")
    assert len(production.api.get(f"/apis/apps/v1/namespaces/{namespace}/replicasets")["items"]) == 1
    caller.next_answers(3)
    assert set(caller.answers()) == {"good"}
