"""A change goes out a few clusters at a time, and replicas that move start on the new cluster first."""

import pytest

from testbed.http import checked
from tests.delivery.harness import WorkScenario, condition, first
from tests.delivery.manifests import deployment


@pytest.fixture
def scenario(sqlite_api):
    return WorkScenario(sqlite_api)


def test_a_rollout_fills_its_slots_and_halts_while_a_cluster_fails(api):
    scenario = WorkScenario(api, "abcde")
    scenario.works_api.place(clusters=list("abcd"))
    scenario.release(1)
    scenario.answer("abcd")
    scenario.release(2, maxClusters=2)
    assert scenario.versions() == "2211-"
    scenario.answer("a", available=False)
    assert scenario.versions() == "2211-"
    scenario.answer("a")
    scenario.workers["c"].await_order(lambda order: first(order)["data"]["v"] == "2")
    scenario.answer("b", degraded=True, available=False)
    scenario.answer("c")
    scenario.works_api.until_reason("Progressing", "RolloutHalted")
    api.restart()
    scenario.works_api.place(clusters=list("abcde"))
    assert scenario.versions() == "22211", "a newcomer gets the last good spec"

    scenario.release(3, maxClusters=2)
    assert scenario.versions() == "33211"
    scenario.answer("ab")
    assert scenario.versions() == "33331"
    scenario.answer("cd")
    assert scenario.versions() == "33333"
    scenario.answer("e")
    scenario.works_api.until_reason("Progressing", "Complete")


def test_a_cluster_that_takes_too_long_halts_the_rollout(scenario):
    scenario.works_api.place()
    scenario.release(1, maxClusters=1, timeoutSeconds=20)
    scenario.pass_time(19)
    assert (
        scenario.versions() == "1--" and condition(scenario.works_api.status(), "Progressing")["reason"] == "RollingOut"
    )
    scenario.pass_time(2)
    scenario.works_api.until_reason("Progressing", "RolloutHalted")
    scenario.answer("a")
    assert scenario.versions() == "11-"


def test_failures_within_the_allowance_do_not_halt_it(scenario):
    scenario.works_api.place()
    scenario.release(1, maxClusters=1, maxFailures=1)
    scenario.answer("a", applied=False)
    assert scenario.versions() == "11-"
    scenario.answer("b", applied=False)
    assert scenario.versions() == "11-"


def test_an_unreachable_cluster_takes_no_slot_and_catches_up(scenario):
    scenario.works_api.place(clusters=list("abc"))
    scenario.release(1)
    scenario.pass_time(45, alive="bc")
    scenario.release(2, maxClusters=1)
    assert scenario.versions() == "121"
    scenario.answer("b")
    assert scenario.versions() == "122"
    scenario.answer("c")
    assert scenario.versions() == "222"


@pytest.mark.parametrize("fate", ["drained", "deleted", "not ready", "silent"])
def test_a_failure_is_remembered_after_its_cluster_has_lost_the_work(sqlite_api, fate):
    scenario = WorkScenario(sqlite_api, "abcd")
    scenario.works_api.place(clusters=list("abc"), failover={"afterSeconds": 0})
    scenario.release(1)
    scenario.answer("abc")
    scenario.works_api.place(clusters=list("abcd"), maxClusters=3, failover={"afterSeconds": 0})
    scenario.release(2, maxClusters=1)
    if fate == "not ready":
        scenario.workers["a"].member.report(healthy=False)
        scenario.pass_time(45, alive="abcd")
    elif fate == "silent":
        scenario.pass_time(45, alive="bcd")
    else:
        scenario.answer("a", available=False, degraded=True)
        scenario.settle()
        scenario.drain("a") if fate == "drained" else checked(scenario.api.http.delete("/v1/clusters/a"))
    scenario.answer("d")
    scenario.settle()
    scenario.answer("a" if fate == "drained" else "")
    scenario.api.restart()
    del scenario.workers["a"]
    assert scenario.versions() == "111"
    assert condition(scenario.works_api.status(), "Progressing")["message"].startswith("failed: a ")
    scenario.release(3, maxClusters=1)
    assert scenario.versions() == "311"


def test_clusters_with_no_agent_prove_no_spec(scenario):
    scenario.api.declare("paper")
    scenario.works_api.place(clusters=["paper"])
    scenario.release(1, maxClusters=1)
    scenario.settle()
    scenario.works_api.place()
    assert scenario.versions() == "1--"


def test_the_old_cluster_waits_for_the_new_one(api):
    scenario = WorkScenario(api)
    scenario.works_api.divide(a=4, b=2)
    scenario.works_api.put(deployment("web"))
    scenario.answer("ab")
    scenario.works_api.divide(b=1, c=5)
    checked(api.http.post(f"{scenario.works_api.root}/placements/web:rebalance", json={}))
    assert scenario.shares() == "425"
    scenario.answer("c", available=False)
    status = scenario.works_api.until_reason("Progressing", "HandingOver")
    assert scenario.shares() == "425" and condition(status, "Available")["status"] == "False"
    scenario.answer("c")
    scenario.workers["a"].await_order(lambda order: order["action"] == "Remove")
    assert scenario.shares() == "x15"


def test_a_handover_has_a_time_limit(scenario):
    scenario.works_api.divide(a=4)
    scenario.works_api.put(deployment("web"), rollout={"handoverSeconds": 30})
    scenario.answer("a")
    scenario.works_api.divide(b=4)
    assert scenario.shares() == "44-"
    scenario.pass_time(29)
    assert scenario.shares() == "44-"
    scenario.pass_time(2)
    scenario.workers["a"].await_order(lambda order: order["action"] == "Remove")


def wait_for_a_turn(scenario):
    """No spec has been rolled out in full, and `c` has the only turn."""
    scenario.works_api.place(clusters=["a", "c"])
    scenario.release(1, maxClusters=1, handoverSeconds=30)
    scenario.answer("a")
    scenario.workers["c"].await_order()
    return "c"


def wait_for_a_namesake_to_go(scenario):
    scenario.works_api.place(clusters=["b"])
    scenario.release(0)
    scenario.works_api.delete()
    scenario.works_api.place(clusters=["a"])
    scenario.release(1, handoverSeconds=30)
    scenario.answer("a")
    return "b"


@pytest.mark.parametrize("hinder", [wait_for_a_turn, wait_for_a_namesake_to_go])
def test_the_old_cluster_waits_for_a_new_one_that_cannot_be_assigned_yet(scenario, hinder):
    unblocks = hinder(scenario)
    scenario.works_api.place(clusters=["b", unblocks])
    assert scenario.versions()[:2] in ("1-", "1x")
    scenario.answer(unblocks)
    assert scenario.versions()[:2] == "11"
    scenario.answer("b")
    assert scenario.versions()[:2] == "x1"


@pytest.mark.parametrize("is_ordered", [False, True])
def test_the_wait_for_an_assignment_counts_towards_the_time_limit(scenario, is_ordered):
    wait_for_a_namesake_to_go(scenario)
    scenario.works_api.place(clusters=["b"])
    assert scenario.versions() == "1x-"
    scenario.pass_time(29)
    scenario.release(2, handoverSeconds=30)
    scenario.answer("b" if is_ordered else "")
    assert scenario.versions()[0] == "1"
    scenario.pass_time(2)
    scenario.workers["a"].await_order(lambda order: order["action"] == "Remove")


def test_nothing_waits_where_nothing_would_be_lost(scenario):
    scenario.works_api.divide(a=4, b=4)
    scenario.works_api.put(deployment("web"))
    scenario.answer("a")
    scenario.works_api.divide(a=2, b=2)
    assert scenario.shares() == "22-", "no share moved"
    scenario.works_api.divide(a=2, c=2)
    assert scenario.shares() == "2x2", "b never served"
    scenario.works_api.divide(a=2, b=2)
    assert scenario.shares() == "22x", "an order to remove is called off"


def test_a_new_spec_reaches_a_cluster_that_is_handing_over_only_if_it_stays(scenario):
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    scenario.answer("a")
    scenario.works_api.place(clusters=["b"])
    assert scenario.versions() == "11-"
    scenario.release(2)
    assert scenario.versions() == "12-"
    scenario.answer("b")
    assert scenario.versions() == "x2-"


@pytest.mark.parametrize("ending", ["deleted", "moved"])
def test_no_assignment_seems_older_than_the_last_when_the_clock_is_set_back(scenario, ending):
    a = scenario.workers["a"]
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    before = a.order()
    scenario.api.clock.advance(-20)
    scenario.release(2)
    assert a.order()["writtenAt"] > before["writtenAt"]
    if ending == "deleted":
        scenario.works_api.delete()
    else:
        scenario.works_api.place(clusters=["b"])
    assert a.await_order(lambda order: order["action"] == "Remove")["issuedAt"] >= before["issuedAt"]
