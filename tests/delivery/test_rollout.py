"""A change goes out a few clusters at a time, and replicas that move start on the new cluster first."""

import pytest

from testbed.http import checked
from tests.delivery.harness import Stage, condition, first
from tests.delivery.manifests import deployment


@pytest.fixture
def stage(sqlite_api):
    return Stage(sqlite_api)


def test_a_rollout_fills_its_slots_and_halts_while_a_cluster_fails(api):
    stage = Stage(api, "abcde")
    stage.desk.place(clusters=list("abcd"))
    stage.release(1)
    stage.answer("abcd")
    stage.release(2, maxClusters=2)
    assert stage.versions() == "2211-"
    stage.answer("a", available=False)
    assert stage.versions() == "2211-"
    stage.answer("a")
    stage.workers["c"].await_order(lambda order: first(order)["data"]["v"] == "2")
    stage.answer("b", degraded=True, available=False)
    stage.answer("c")
    stage.desk.until_reason("Progressing", "RolloutHalted")
    api.restart()
    stage.desk.place(clusters=list("abcde"))
    assert stage.versions() == "22211", "a newcomer gets the last good spec"

    stage.release(3, maxClusters=2)
    assert stage.versions() == "33211"
    stage.answer("ab")
    assert stage.versions() == "33331"
    stage.answer("cd")
    assert stage.versions() == "33333"
    stage.answer("e")
    stage.desk.until_reason("Progressing", "Complete")


def test_a_cluster_that_takes_too_long_halts_the_rollout(stage):
    stage.desk.place()
    stage.release(1, maxClusters=1, timeoutSeconds=20)
    stage.pass_time(19)
    assert stage.versions() == "1--" and condition(stage.desk.status(), "Progressing")["reason"] == "RollingOut"
    stage.pass_time(2)
    stage.desk.until_reason("Progressing", "RolloutHalted")
    stage.answer("a")
    assert stage.versions() == "11-"


def test_failures_within_the_allowance_do_not_halt_it(stage):
    stage.desk.place()
    stage.release(1, maxClusters=1, maxFailures=1)
    stage.answer("a", applied=False)
    assert stage.versions() == "11-"
    stage.answer("b", applied=False)
    assert stage.versions() == "11-"


def test_an_unreachable_cluster_takes_no_slot_and_catches_up(stage):
    stage.desk.place(clusters=list("abc"))
    stage.release(1)
    stage.pass_time(45, alive="bc")
    stage.release(2, maxClusters=1)
    assert stage.versions() == "121"
    stage.answer("b")
    assert stage.versions() == "122"
    stage.answer("c")
    assert stage.versions() == "222"


@pytest.mark.parametrize("fate", ["drained", "deleted", "not ready", "silent"])
def test_a_failure_is_remembered_after_its_cluster_has_lost_the_work(sqlite_api, fate):
    stage = Stage(sqlite_api, "abcd")
    stage.desk.place(clusters=list("abc"), failover={"afterSeconds": 0})
    stage.release(1)
    stage.answer("abc")
    stage.desk.place(clusters=list("abcd"), maxClusters=3, failover={"afterSeconds": 0})
    stage.release(2, maxClusters=1)
    if fate == "not ready":
        stage.workers["a"].member.report(healthy=False)
        stage.pass_time(45, alive="abcd")
    elif fate == "silent":
        stage.pass_time(45, alive="bcd")
    else:
        stage.answer("a", available=False, degraded=True)
        stage.settle()
        stage.drain("a") if fate == "drained" else checked(stage.api.http.delete("/v1/clusters/a"))
    stage.answer("d")
    stage.settle()
    stage.answer("a" if fate == "drained" else "")
    stage.api.restart()
    del stage.workers["a"]
    assert stage.versions() == "111"
    assert condition(stage.desk.status(), "Progressing")["message"].startswith("failed: a ")
    stage.release(3, maxClusters=1)
    assert stage.versions() == "311"


def test_clusters_with_no_agent_prove_no_spec(stage):
    stage.api.declare("paper")
    stage.desk.place(clusters=["paper"])
    stage.release(1, maxClusters=1)
    stage.settle()
    stage.desk.place()
    assert stage.versions() == "1--"


def test_the_old_cluster_waits_for_the_new_one(api):
    stage = Stage(api)
    stage.desk.divide(a=4, b=2)
    stage.desk.put(deployment("web"))
    stage.answer("ab")
    stage.desk.divide(b=1, c=5)
    checked(api.http.post(f"{stage.desk.root}/placements/web:rebalance", json={}))
    assert stage.shares() == "425"
    stage.answer("c", available=False)
    status = stage.desk.until_reason("Progressing", "HandingOver")
    assert stage.shares() == "425" and condition(status, "Available")["status"] == "False"
    stage.answer("c")
    stage.workers["a"].await_order(lambda order: order["action"] == "Remove")
    assert stage.shares() == "x15"


def test_a_handover_has_a_time_limit(stage):
    stage.desk.divide(a=4)
    stage.desk.put(deployment("web"), rollout={"handoverSeconds": 30})
    stage.answer("a")
    stage.desk.divide(b=4)
    assert stage.shares() == "44-"
    stage.pass_time(29)
    assert stage.shares() == "44-"
    stage.pass_time(2)
    stage.workers["a"].await_order(lambda order: order["action"] == "Remove")


def wait_for_a_turn(stage):
    """No spec has been rolled out in full, and `c` has the only turn."""
    stage.desk.place(clusters=["a", "c"])
    stage.release(1, maxClusters=1, handoverSeconds=30)
    stage.answer("a")
    stage.workers["c"].await_order()
    return "c"


def wait_for_a_namesake_to_go(stage):
    stage.desk.place(clusters=["b"])
    stage.release(0)
    stage.desk.delete()
    stage.desk.place(clusters=["a"])
    stage.release(1, handoverSeconds=30)
    stage.answer("a")
    return "b"


@pytest.mark.parametrize("hinder", [wait_for_a_turn, wait_for_a_namesake_to_go])
def test_the_old_cluster_waits_for_a_new_one_that_cannot_be_assigned_yet(stage, hinder):
    unblocks = hinder(stage)
    stage.desk.place(clusters=["b", unblocks])
    assert stage.versions()[:2] in ("1-", "1x")
    stage.answer(unblocks)
    assert stage.versions()[:2] == "11"
    stage.answer("b")
    assert stage.versions()[:2] == "x1"


@pytest.mark.parametrize("is_ordered", [False, True])
def test_the_wait_for_an_assignment_counts_towards_the_time_limit(stage, is_ordered):
    wait_for_a_namesake_to_go(stage)
    stage.desk.place(clusters=["b"])
    assert stage.versions() == "1x-"
    stage.pass_time(29)
    stage.release(2, handoverSeconds=30)
    stage.answer("b" if is_ordered else "")
    assert stage.versions()[0] == "1"
    stage.pass_time(2)
    stage.workers["a"].await_order(lambda order: order["action"] == "Remove")


def test_nothing_waits_where_nothing_would_be_lost(stage):
    stage.desk.divide(a=4, b=4)
    stage.desk.put(deployment("web"))
    stage.answer("a")
    stage.desk.divide(a=2, b=2)
    assert stage.shares() == "22-", "no share moved"
    stage.desk.divide(a=2, c=2)
    assert stage.shares() == "2x2", "b never served"
    stage.desk.divide(a=2, b=2)
    assert stage.shares() == "22x", "an order to remove is called off"


def test_a_new_spec_reaches_a_cluster_that_is_handing_over_only_if_it_stays(stage):
    stage.desk.place(clusters=["a"])
    stage.release(1)
    stage.answer("a")
    stage.desk.place(clusters=["b"])
    assert stage.versions() == "11-"
    stage.release(2)
    assert stage.versions() == "12-"
    stage.answer("b")
    assert stage.versions() == "x2-"


@pytest.mark.parametrize("ending", ["deleted", "moved"])
def test_no_assignment_seems_older_than_the_last_when_the_clock_is_set_back(stage, ending):
    a = stage.workers["a"]
    stage.desk.place(clusters=["a"])
    stage.release(1)
    before = a.order()
    stage.api.clock.advance(-20)
    stage.release(2)
    assert a.order()["writtenAt"] > before["writtenAt"]
    if ending == "deleted":
        stage.desk.delete()
    else:
        stage.desk.place(clusters=["b"])
    assert a.await_order(lambda order: order["action"] == "Remove")["issuedAt"] >= before["issuedAt"]
