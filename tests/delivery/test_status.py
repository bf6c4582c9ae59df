"""A work's status tells updated, held back, failed and unreachable clusters apart."""

import pytest

from registry.schema.base import timestamp
from tests.delivery.harness import WorksApi, WorkScenario, condition
from tests.delivery.manifests import config_map, deployment
from tests.delivery.test_commands import cli as cli
from tests.delivery.test_commands import offline as offline
from tests.delivery.test_commands import sqlite_api as sqlite_api


@pytest.fixture
def scenario(sqlite_api):
    return WorkScenario(sqlite_api)


def test_the_status_of_an_unreachable_cluster_is_shown_as_old(scenario, cli):
    scenario.works_api.divide(a=1, b=1, c=1)
    scenario.works_api.put(deployment("web"))
    scenario.answer("abc", replicas=1, readyReplicas=1)
    heard = f"{timestamp(scenario.api.clock.now()):%Y-%m-%dT%H:%M:%SZ}"
    scenario.pass_time(45, alive="a")
    for _ in range(2):
        status = scenario.works_api.status()
        assert [status["summary"][each] for each in ("available", "stale", "readyReplicas")] == [1, 2, 1]
        assert (condition(status, "Available")["status"], condition(status, "Available")["reason"]) == (
            "Unknown",
            "Stale",
        )
        assert [each["staleSince"] for each in status["clusters"]] == [None, heard, heard]
        assert [condition(each, "Available")["status"] for each in status["clusters"]] == ["True", "Unknown", "Unknown"]
        scenario.api.restart()
    assert cli("works", "list").rows[1][4:7] == ["1/3", "1/3", "Stale"]
    error = cli.error("works", "wait", "web", "-n", "shop", "--timeout", "0")
    assert f"b: the cluster was last heard at {heard}, when this was True" in error
    scenario.pass_time(4)
    assert scenario.works_api.until_true("Available")["summary"]["readyReplicas"] == 3


def test_a_halted_rollout_names_who_failed_and_who_is_held_back(scenario, cli):
    scenario.works_api.place()
    scenario.release(1)
    scenario.answer("abc")
    scenario.release(2, maxClusters=1, timeoutSeconds=10)
    scenario.pass_time(11)
    status = scenario.works_api.until_reason("Progressing", "RolloutHalted")
    message = "failed: a was not available in time; 0 of 3 updated and available; held back: b, c"
    way_out = (
        "it goes on if they recover, or starts again with any change of spec, such as a higher rollout.maxFailures"
    )
    assert condition(status, "Progressing")["message"] == f"{message}; {way_out}"
    assert condition(status, "Available")["message"].endswith("0 of 3 clusters, and an earlier one on 2")
    assert (status["summary"]["failed"], status["summary"]["heldBack"]) == (1, 2)
    assert scenario.states() == {"a": "Failed", "b": "HeldBack", "c": "HeldBack"}
    scenario.workers["a"].answer(available=False, degraded="Deployment web: CrashLoopBackOff, exit code 3")
    scenario.settle()
    assert "a: Deployment web: CrashLoopBackOff, exit code 3" in cli.error("works", "wait", "web", "-n", "shop")


def test_a_cluster_that_is_leaving_does_not_pass_for_its_replacement(scenario, cli):
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    scenario.answer("a")
    scenario.works_api.place(clusters=["b"])
    scenario.settle()
    assert condition(scenario.works_api.status(), "Available")["message"] == "available on 1 of 2 clusters"
    assert cli("works", "list").rows[1][3:5] == ["1/2", "1/2"]


def test_a_work_is_not_applied_while_a_chosen_cluster_waits_to_be_given_it(scenario):
    scenario.works_api.place(clusters=["b"])
    scenario.release(0)
    scenario.works_api.delete()
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    scenario.answer("a")
    scenario.works_api.place(clusters=["b"])
    assert scenario.versions() == "1x-"
    assert condition(scenario.works_api.status(), "Applied")["status"] == "False"


def test_a_cluster_that_cannot_say_how_many_replicas_it_wants_still_counts(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    scenario.works_api.put(deployment("web", replicas=2))
    scenario.answer("a", replicas=2, readyReplicas=2)
    scenario.answer("b", applied=False)
    summary = scenario.works_api.status()["summary"]
    assert (summary["readyReplicas"], summary["replicas"]) == (2, 4)
    assert scenario.states() == {"a": "Updated", "b": "Failed"}


def test_conditions_name_no_cluster_that_a_reader_may_not_see(scenario):
    scenario.api.add_set("blue")
    scenario.api.join("d", clusterSet="blue")
    scenario.works_api.place(clusters=["a"])
    scenario.works_api.put(config_map("web"))
    scenario.answer("a")
    scenario.works_api.place(clusterSets=["blue"])
    scenario.settle()
    status = WorksApi(scenario.api.user("viewer", clusterSets=["blue"])).status()
    expected = "it stays on 1 of the clusters until the whole share is available on d"
    assert condition(status, "Progressing")["message"] == expected
