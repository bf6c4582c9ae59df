"""Replicas that a member refuses, though its report has room for them, go elsewhere."""

from testbed.lab import workloads
from tests.delivery.harness import condition


def test_just_the_refused_replicas_move_and_the_one_that_runs_stays(lab, namespace):
    first, second = lab.clusters
    root = f"/v1/namespaces/{namespace}"
    # The registry cannot foresee this bound: it is on limits, of which a placement says nothing.
    second.kubectl("create", "quota", "limits", "--namespace", namespace, "--hard", "limits.memory=100Mi")
    spec = {"replicas": 3, "failover": {"unschedulableSeconds": 5}}
    lab.put(f"{root}/placements/web", spec | {"clusters": ["cluster-2"]})
    lab.put(f"{root}/placements/web", spec)
    web = workloads.deployment("web", resources={"limits": {"memory": "64Mi"}, "requests": {"memory": "1Mi"}})
    lab.put(f"{root}/works/web", {"placement": "web", "manifests": [web]})
    (running,) = lab.wait(lambda: second.ready_pods(namespace, "app=web"), "the one pod that the quota admits")

    def is_complete():
        status = lab.get(f"{root}/works/web")["status"]
        return condition(status, "Progressing")["reason"] == "Complete" and status["summary"]["readyReplicas"] == 3

    lab.wait(is_complete, "all three replicas to run")
    status = lab.get(f"{root}/placements/web")["status"]
    assert {each["cluster"]: each["replicas"] for each in status["decisions"]} == {"cluster-1": 2, "cluster-2": 1}
    assert condition(status, "Unschedulable")["reason"] == "ReplicasMoved"
    assert len(first.ready_pods(namespace, "app=web")) == 2
    assert [pod["metadata"]["uid"] for pod in second.pods(namespace, "app=web")] == [running["metadata"]["uid"]]
