import yaml

from testbed.lab import workloads


def ready_counts(lab, namespace):
    return [len(cluster.ready_pods(namespace, "app=web")) for cluster in lab.clusters]


def test_a_work_runs_where_it_is_placed_follows_its_spec_and_goes_when_removed(lab, namespace):
    weights = [{"clusters": ["cluster-1"], "weight": 2}, {"clusters": ["cluster-2"], "weight": 1}]
    lab.put(f"/v1/namespaces/{namespace}/placements/web", {"replicas": 3, "weights": weights})

    lab.cli("apply", "web", "-n", namespace, "-f", "-", "--wait", stdin=yaml.safe_dump(workloads.deployment("web")))

    assert ready_counts(lab, namespace) == [2, 1]

    second = workloads.deployment("web", f"echo second; {workloads.SERVE}")
    lab.cli("apply", "web", "-n", namespace, "-f", "-", "--wait", stdin=yaml.safe_dump(second))

    pods = [pod for cluster in lab.clusters for pod in cluster.ready_pods(namespace)]
    assert [pod["spec"]["containers"][0]["command"][-1] for pod in pods] == [f"echo second; {workloads.SERVE}"] * 3

    lab.cli("works", "remove", "web", "-n", namespace)

    lab.wait(lambda: not any(cluster.pods(namespace) for cluster in lab.clusters), "the pods to go")
