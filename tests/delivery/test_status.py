"""A work's status tells updated, held back, failed and unreachable clusters apart."""

import pytest

from registry.schema.base import timestamp
from tests.delivery.harness import Desk, Stage, condition
from tests.delivery.manifests import config_map, deployment
from tests.delivery.test_commands import cli as cli
from tests.delivery.test_commands import offline as offline
from tests.delivery.test_commands import sqlite_api as sqlite_api


@pytest.fixture
def stage(sqlite_api):
    return Stage(sqlite_api)


def test_the_status_of_an_unreachable_cluster_is_shown_as_old(stage, cli):
    stage.desk.divide(a=1, b=1, c=1)
    stage.desk.put(deployment("web"))
    stage.answer("abc", replicas=1, readyReplicas=1)
    heard = f"{timestamp(stage.api.clock.now()):%Y-%m-%dT%H:%M:%SZ}"
    stage.pass_time(45, alive="a")
    for _ in range(2):
        status = stage.desk.status()
        assert [status["summary"][each] for each in ("available", "stale", "readyReplicas")] == [1, 2, 1]
        assert (condition(status, "Available")["status"], condition(status, "Available")["reason"]) == (
            "Unknown",
            "Stale",
        )
        assert [each["staleSince"] for each in status["clusters"]] == [None, heard, heard]
        assert [condition(each, "Available")["status"] for each in status["clusters"]] == ["True", "Unknown", "Unknown"]
        stage.api.restart()
    assert cli("works", "list").rows[1][4:7] == ["1/3", "1/3", "Stale"]
    error = cli.error("works", "wait", "web", "-n", "shop", "--timeout", "0")
    assert f"b: the cluster was last heard at {heard}, when this was True" in error
    stage.pass_time(4)
    assert stage.desk.until_true("Available")["summary"]["readyReplicas"] == 3


def test_a_halted_rollout_names_who_failed_and_who_is_held_back(stage, cli):
    stage.desk.place()
    stage.release(1)
    stage.answer("abc")
    stage.release(2, maxClusters=1, timeoutSeconds=10)
    stage.pass_time(11)
    status = stage.desk.until_reason("Progressing", "RolloutHalted")
    message = "failed: a was not available in time; 0 of 3 updated and available; held back: b, c"
    way_out = (
        "it goes on if they recover, or starts again with any change of spec, such as a higher rollout.maxFailures"
    )
    assert condition(status, "Progressing")["message"] == f"{message}; {way_out}"
    assert condition(status, "Available")["message"].endswith("0 of 3 clusters, and an earlier one on 2")
    assert (status["summary"]["failed"], status["summary"]["heldBack"]) == (1, 2)
    assert stage.states() == {"a": "Failed", "b": "HeldBack", "c": "HeldBack"}
    stage.workers["a"].answer(available=False, degraded="Deployment web: CrashLoopBackOff, exit code 3")
    stage.settle()
    assert "a: Deployment web: CrashLoopBackOff, exit code 3" in cli.error("works", "wait", "web", "-n", "shop")


def test_a_cluster_that_is_leaving_does_not_pass_for_its_replacement(stage, cli):
    stage.desk.place(clusters=["a"])
    stage.release(1)
    stage.answer("a")
    stage.desk.place(clusters=["b"])
    stage.settle()
    assert condition(stage.desk.status(), "Available")["message"] == "available on 1 of 2 clusters"
    assert cli("works", "list").rows[1][3:5] == ["1/2", "1/2"]


def test_a_work_is_not_applied_while_a_chosen_cluster_waits_to_be_given_it(stage):
    stage.desk.place(clusters=["b"])
    stage.release(0)
    stage.desk.delete()
    stage.desk.place(clusters=["a"])
    stage.release(1)
    stage.answer("a")
    stage.desk.place(clusters=["b"])
    assert stage.versions() == "1x-"
    assert condition(stage.desk.status(), "Applied")["status"] == "False"


def test_a_cluster_that_cannot_say_how_many_replicas_it_wants_still_counts(stage):
    stage.desk.place(clusters=["a", "b"])
    stage.desk.put(deployment("web", replicas=2))
    stage.answer("a", replicas=2, readyReplicas=2)
    stage.answer("b", applied=False)
    summary = stage.desk.status()["summary"]
    assert (summary["readyReplicas"], summary["replicas"]) == (2, 4)
    assert stage.states() == {"a": "Updated", "b": "Failed"}


def test_conditions_name_no_cluster_that_a_reader_may_not_see(stage):
    stage.api.add_set("blue")
    stage.api.join("d", clusterSet="blue")
    stage.desk.place(clusters=["a"])
    stage.desk.put(config_map("web"))
    stage.answer("a")
    stage.desk.place(clusterSets=["blue"])
    stage.settle()
    status = Desk(stage.api.user("viewer", clusterSets=["blue"])).status()
    expected = "it stays on 1 of the clusters until the whole share is available on d"
    assert condition(status, "Progressing")["message"] == expected
