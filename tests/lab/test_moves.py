"""A move on real pods, with an autoscaler that would otherwise leave the new cluster at its old count."""

from testbed.lab import workloads

AUTOSCALER = {
    "apiVersion": "autoscaling/v2",
    "kind": "HorizontalPodAutoscaler",
    "metadata": {"name": "web"},
    "spec": {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 1,
        "maxReplicas": 10,
    },
}


def test_an_autoscaled_workload_loses_no_ready_pod_in_a_move(lab, namespace):
    root, totals = f"/v1/namespaces/{namespace}", []

    def ready_counts():
        # The old cluster is read first, so that a move between the two reads cannot look like a loss.
        counts = [len(cluster.ready_pods(namespace, "app=web")) for cluster in lab.clusters]
        totals.append(sum(counts))
        return counts

    weights = [{"clusters": ["cluster-1"], "weight": 3}, {"clusters": ["cluster-2"], "weight": 1}]
    lab.put(f"{root}/placements/web", {"replicas": 4, "weights": weights})
    lab.put(f"{root}/works/web", {"placement": "web", "manifests": [workloads.deployment("web"), AUTOSCALER]})
    lab.wait(lambda: lab.get(f"{root}/works/web")["status"]["summary"]["readyReplicas"] == 4, "four ready pods")
    assert ready_counts() == [3, 1]

    lab.put(f"{root}/placements/web", {"replicas": 4, "clusters": ["cluster-2"]})

    lab.wait(lambda: ready_counts() == [0, 4], "the pods to move")
    assert min(totals) >= 4
