"""What a pool's status says of its pods, and to whom."""

import json

from tests.delivery.job_pools.harness import POOL, counts, jobs


def test_jobs_whose_pods_have_not_run_are_pending_and_their_problem_is_named(sqlite_scenario):
    scenario = sqlite_scenario
    a, b = scenario.join("a", cpu=2), scenario.join("b", cpu=2)
    scenario.place()
    scenario.put(6)
    on_a, on_b = a.offered(), b.offered()
    a.sync(unfinished=on_a, starting=jobs(*range(99)), startProblem="ImagePullBackOff")
    b.sync(unfinished=on_b, starting=on_b.lowest(1), startProblem="Unschedulable")
    status = scenario.status()
    assert (counts(status), status["starting"], status["reason"]) == ((5, 1, 0, 0), 3, "JobsNotStarting")
    assert [each["problem"] for each in status["clusters"]] == ["ImagePullBackOff", "Unschedulable"]
    assert scenario.free_cpus("a") == 0

    b.sync(unfinished=on_b)
    assert (counts(scenario.status()), scenario.status()["message"]) == ((4, 2, 0, 0), "ImagePullBackOff")

    scenario.api.http.delete("/v1/clusters/a")
    status = scenario.status()
    assert (counts(status), status["starting"], status["reason"]) == ((2, 2, 0, 2), 0, "ClustersFull")

    b.sync(unfinished=on_b, starting=on_b)
    scenario.act("cancel")
    assert (counts(scenario.status()), scenario.status()["cancelled"]) == ((0, 0, 0, 2), 4)


def test_how_a_job_ended_is_shown_only_to_those_who_may_write_the_pool(sqlite_scenario):
    scenario, api = sqlite_scenario, sqlite_scenario.api
    a = scenario.join("a")
    scenario.place()
    since = api.core.fleet.revision
    scenario.put(1)
    a.start()
    failure = {"index": 0, "attempt": 1, "reason": "PodFailurePolicy", "message": "failed with exit code 3"}
    failure |= {"exitCode": 3, "exitReason": "Error", "terminationMessage": "correct-horse"}
    assert a.send(failed=jobs(0), failure=failure | {"terminationMessage": "x" * 1025}).status_code == 422
    a.sync(failed=jobs(0), failure=failure)
    assert scenario.status()["clusters"][0]["lastFailure"] == failure
    [stored] = [record.model_dump_json() for _, record in api.registry.pool_indexes.cluster_jobs.items()]
    assert "PodFailurePolicy" in stored and "correct-horse" not in stored

    # The pool is an admin's, so a scheduler may not write it either.
    for reader in (api.user("viewer"), api.user("scheduler", namespaces=["lab"])):
        for pool in (reader.get(POOL).json(), *reader.get("/v1/job-pools").json()["items"]):
            shown = {field for field, value in pool["status"]["clusters"][0]["lastFailure"].items() if value}
            assert shown == {"attempt", "reason"}
    with api.http.stream("GET", "/v1/watch", params={"since": since}) as stream:
        for line in stream.iter_lines():
            assert "correct-horse" not in line
            if line.startswith("data:") and json.loads(line[5:])["object"].get("status", {}).get("phase") == "Failed":
                break
