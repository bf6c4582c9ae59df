import yaml

from testbed.lab import workloads


def test_a_pool_runs_every_index_on_both_clusters_and_retries_a_failure(lab, namespace):
    # Index 2 fails once, and index 5 always.
    job = workloads.job('[ "$JOB_INDEX" != 5 ] && [ "$JOB_INDEX-$JOB_ATTEMPT" != 2-1 ]')
    lab.put(f"/v1/namespaces/{namespace}/placements/batch", {"labelSelector": "env=prod"})
    options = ("--placement=batch", "--count=6", "--retries=1", "--wait")

    result = lab.cli(
        "job-pools", "run", "frames", "-n", namespace, "-f", "-", *options, stdin=yaml.safe_dump(job), check=False
    )

    status = lab.get(f"/v1/namespaces/{namespace}/job-pools/frames")["status"]
    assert (result.returncode, status["phase"], status["succeeded"], status["failedIndexes"]) == (1, "Failed", 5, "5")
    assert [each["cluster"] for each in status["clusters"] if each["succeeded"]] == ["cluster-1", "cluster-2"]
    lab.wait(lambda: not any(cluster.pods(namespace) for cluster in lab.clusters), "the finished pods to be deleted")
