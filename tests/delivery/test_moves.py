"""Make before break: what a move waits for, and what it leaves behind."""

import pytest

from registry.delivery.forecast import removals_after, works_on
from tests.delivery.harness import WorkScenario, condition, finding
from tests.delivery.manifests import config_map, deployment, job, named, replace

VOLUME = {"kind": "PersistentVolumeClaim", "namespace": "shop", "name": "data"}
HPA = named(
    "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": {"name": "web"}, "maxReplicas": 4}
)


@pytest.fixture
def scenario(sqlite_api):
    return WorkScenario(sqlite_api)


def test_the_old_cluster_stays_until_the_new_one_has_its_whole_share(scenario):
    scenario.works_api.divide(a=5, b=1)
    scenario.works_api.put(deployment("web"))
    scenario.answer("ab")
    scenario.works_api.divide(b=6)
    assert scenario.shares() == "56-"
    scenario.answer("b", replicas=1, readyReplicas=1)
    scenario.pass_time(310)
    assert scenario.shares() == "56-", "the default time limit is only for drains"
    available = condition(scenario.works_api.status(), "Available")
    assert (available["status"], available["message"]) == (
        "False",
        "it stays on a until the whole share is available on b",
    )
    assert scenario.states() == {"a": "Leaving", "b": "Updated"}
    scenario.answer("b", replicas=6, readyReplicas=6)
    assert scenario.shares() == "x6-"


@pytest.mark.parametrize(
    ("manifests", "overrides"), [([HPA], []), ([], [{"clusters": ["b"], "patch": replace("/spec/replicas", 4)}])]
)
def test_a_share_that_the_spec_itself_caps_is_not_waited_for(scenario, manifests, overrides):
    scenario.works_api.divide(a=6)
    scenario.works_api.put(deployment("web"), *manifests, overrides=overrides)
    scenario.answer("a")
    scenario.works_api.divide(b=6)
    scenario.answer("b", replicas=4, readyReplicas=4)
    assert scenario.shares()[0] == "x"


def test_a_move_made_in_two_edits_waits_too(scenario):
    scenario.works_api.divide(a=4)
    scenario.works_api.put(deployment("web"))
    scenario.answer("a")
    scenario.works_api.divide(a=4, b=4)
    scenario.answer("b", available=False, replicas=4, readyReplicas=1)
    scenario.works_api.divide(b=4)
    assert scenario.shares() == "44-"
    scenario.answer("b", replicas=4, readyReplicas=4)
    assert scenario.shares() == "x4-"


MISTAKES = [{"clusters": ["paper"]}, {"labelSelector": "env=prdo", "minClusters": 0}]


@pytest.mark.parametrize("mistake", MISTAKES, ids=["no agent", "a typo"])
def test_a_mistake_never_removes_the_last_running_copy(scenario, mistake):
    scenario.api.declare("paper")
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    scenario.answer("a")
    before = scenario.workers["a"].order()
    scenario.works_api.place(**mistake)
    scenario.versions()
    scenario.pass_time(310)
    indexes = scenario.api.registry.work_indexes
    assert removals_after(indexes, indexes.works["shop/web"], indexes.placements["shop/web"]) == []
    assert scenario.versions() == "1--"
    status = scenario.works_api.status()
    assert condition(status, "Available")["status"] == "False"
    assert condition(status, "Progressing")["message"].startswith("it stays on a")
    scenario.works_api.place(clusters=["a"])
    assert scenario.versions() == "1--" and scenario.workers["a"].order() == before
    scenario.works_api.until_reason("Progressing", "Complete")


def reported(kind, name, group="apps", *, available):
    findings = {"applied": finding(True), "available": finding(available), "degraded": finding(False)}
    return findings | {"group": group, "kind": kind, "namespace": "shop", "name": name}


@pytest.mark.parametrize(
    ("other", "fate"),
    [
        (reported("StatefulSet", "db", available=True), "1"),
        (reported("Cluster", "db", "postgresql.cnpg.io", available=True), "1"),
        (reported("DaemonSet", "logs", available=False), "1"),
        (reported("StatefulSet", "db", available=False), "x"),
        (reported("Ingress", "web", "networking.k8s.io", available=True), "x"),
        (reported("ConfigMap", "web", "", available=True), "x"),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else value,
)
def test_a_copy_of_which_only_a_part_ever_ran_is_a_running_copy(scenario, other, fate):
    scenario.works_api.place(clusters=["a"])
    scenario.works_api.put(deployment("web"), config_map("other"))
    scenario.answer("a", available=False, replicas=1, objects=[reported("Deployment", "web", available=False), other])
    scenario.works_api.place(**MISTAKES[1])
    assert scenario.given(lambda _: 1)[0] == fate


def test_a_standby_that_an_override_holds_at_zero_is_no_running_copy(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    scenario.works_api.put(
        deployment("web", replicas=2), overrides=[{"clusters": ["b"], "patch": replace("/spec/replicas", 0)}]
    )
    scenario.answer("a", replicas=2, readyReplicas=2)
    scenario.answer("b")
    scenario.works_api.place(clusters=["b"])
    assert scenario.shares() == "20-"


def test_a_stated_time_limit_may_remove_the_last_copy_even_if_it_is_the_default(scenario):
    scenario.works_api.place(clusters=["a"])
    scenario.release(1, handoverSeconds=300)
    scenario.answer("a")
    scenario.works_api.place(**MISTAKES[1])
    assert scenario.versions() == "1--"
    scenario.api.restart(down_for=301)
    assert scenario.versions() == "x--"


def test_scaling_to_zero_may_remove_the_last_copy(scenario):
    scenario.works_api.place(clusters=["a"], replicas=2)
    scenario.works_api.put(deployment("web"))
    scenario.answer("a")
    scenario.works_api.place(clusters=["a"], replicas=0)
    assert scenario.shares()[0] in "0x"


def test_a_drain_waits_for_a_replacement_for_a_time_and_not_at_all_if_there_is_none(scenario):
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    scenario.answer("a")
    scenario.works_api.place(clusters=["a", "b"], maxClusters=1)
    scenario.drain("a")
    assert scenario.versions() == "11-"
    scenario.pass_time(301)
    assert scenario.versions() == "x1-"
    indexes = scenario.api.registry.work_indexes
    assert [work for work, _ in works_on(indexes, "a")] == ["shop/web"]
    scenario.answer("ab")
    assert works_on(indexes, "a") == []
    scenario.drain("b")
    assert scenario.versions() == "-x-"


def test_a_dead_cluster_fails_over(scenario):
    scenario.works_api.place(clusters=["a"])
    scenario.release(1, maxClusters=1)
    scenario.answer("a")
    scenario.works_api.place(clusters=["a", "b"], maxClusters=1, failover={"afterSeconds": 5})
    scenario.versions()
    scenario.pass_time(60, alive="bc")
    scenario.answer("b")
    assert scenario.versions() == "x1-"


def test_removals_take_turns_but_not_for_ever(sqlite_api):
    scenario = WorkScenario(sqlite_api, "abcdef")
    scenario.works_api.place()
    scenario.release(1, maxClusters=1, timeoutSeconds=100)
    scenario.answer("abcdef")
    scenario.works_api.until_reason("Progressing", "Complete")
    scenario.works_api.place(clusters=["f"], tolerations=[{"operator": "Exists"}])
    assert scenario.versions() == "x11111"
    scenario.answer("a")
    assert scenario.versions() == "-x1111"
    scenario.pass_time(45, alive="acdf")
    assert scenario.versions() == "-xx1x1", "b and e are unreachable, and take no turn"
    scenario.pass_time(101, alive="acdf")
    assert scenario.versions() == "-xxxx1", "c ran out of time"


def test_a_move_keeps_volumes_and_says_where_and_a_deletion_does_not(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    scenario.release(1)
    scenario.answer("ab")
    scenario.works_api.place(clusters=["b"])
    assert scenario.versions() == "x1-" and scenario.workers["a"].order()["keepData"]
    scenario.answer("a", kept=[VOLUME])
    scenario.api.restart()
    assert [(each["cluster"], each["objects"]) for each in scenario.works_api.status()["kept"]] == [("a", [VOLUME])]
    scenario.works_api.place(clusters=["a"])
    scenario.answer("a")
    assert scenario.versions() == "1x-"
    scenario.answer("b", kept=[VOLUME])
    assert [each["cluster"] for each in scenario.works_api.status()["kept"]] == ["b"]
    scenario.works_api.delete()
    assert "keepData" not in scenario.workers["a"].order()
    scenario.answer("a")
    assert not len(scenario.api.registry.work_indexes.kept)


def finished(name, available):
    found = {"applied": finding(True), "available": {"status": "True"} | available, "degraded": finding(False)}
    return found | {"group": "batch", "kind": "Job", "namespace": "shop", "name": name}


@pytest.mark.parametrize(
    "complete", [{"reason": "Complete"}, {"reason": "Available", "message": "it is complete"}], ids=["agent", "0.1.0"]
)
def test_a_finished_job_is_not_run_again_by_a_move(scenario, complete):
    def names(cluster):
        scenario.settle()
        return [each["manifest"]["metadata"]["name"] for each in scenario.workers[cluster].order()["objects"]]

    hook = job("hook")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    scenario.works_api.place(clusters=["a"])
    scenario.works_api.put(job("done"), job("running"), hook)
    objects = [finished("done", complete), finished("running", {"reason": "Running"}), finished("hook", complete)]
    scenario.answer("a", objects=objects)
    scenario.works_api.place(clusters=["b"])
    assert names("b") == ["running", "hook"]
    scenario.answer("b", objects=objects[1:])
    row = scenario.works_api.status()["clusters"][1]
    assert [each["identifier"]["ordinal"] for each in row["manifestConditions"]] == [1, 2]
    assert row["message"] == "Job done finished on another cluster, and is not run again"

    scenario.works_api.put(config_map("new"), job("done"))
    assert names("b") == ["new"]
    scenario.answer("ab")
    scenario.drain("b")
    scenario.settle()
    scenario.answer("b")
    scenario.works_api.place(clusters=["c"])
    assert names("c") == ["new"], "also after a time on no cluster"
    scenario.works_api.place(clusters=["a", "c"])
    assert names("a") == ["new", "done"], "a cluster that is added takes over from none"
    scenario.works_api.put(job("done", image="busybox:2"))
    assert names("c") == ["done"]


def test_a_finished_job_is_remembered_through_a_spec_that_its_cluster_never_saw(scenario):
    scenario.works_api.place(clusters=["a"])
    scenario.works_api.put(config_map("web", v="1"), job("done"))
    scenario.answer(
        "a", objects=[reported("ConfigMap", "web", "", available=True), finished("done", {"reason": "Complete"})]
    )
    scenario.works_api.put(config_map("web", v="2"), job("done"))
    scenario.works_api.place(clusters=["b"])
    scenario.settle()
    assert [each["manifest"]["kind"] for each in scenario.workers["b"].order()["objects"]] == ["ConfigMap"]


@pytest.mark.parametrize("reason", ["Complete", "Available"], ids=["agent", "0.1.0"])
def test_a_failed_job_stays_failed_when_a_restarted_agent_finds_it_cleaned_up(scenario, reason):
    scenario.works_api.place(clusters=["a"])
    scenario.works_api.put(job("once", ttlSecondsAfterFinished=0))
    failed = finished("once", finding(False) | {"message": "it failed"}) | {"degraded": finding("BackoffLimitExceeded")}
    scenario.answer("a", available=False, degraded=True, objects=[failed])
    gone = finished("once", {"reason": reason, "message": "it finished and was cleaned up"})
    for _ in range(2):
        scenario.answer("a", objects=[gone])
        row = scenario.works_api.status()["clusters"][0]
        assert (row["state"], condition(row, "Available")["status"]) == ("Failed", "False")
        assert condition(row, "Degraded")["message"] == "Job once: BackoffLimitExceeded"
    scenario.works_api.place(clusters=["b"])
    scenario.settle()
    assert len(scenario.workers["b"].order()["objects"]) == 1

    scenario.answer("b", available=False, degraded=True, objects=[failed])
    scenario.works_api.put(job("once", "busybox:2", ttlSecondsAfterFinished=0))
    scenario.answer("b", objects=[gone])
    assert scenario.states()["b"] == "Updated", "a new spec runs it again"


def test_an_upgrade_evicts_nothing_that_an_earlier_drain_left(scenario, monkeypatch):
    scenario.works_api.place(clusters=["a"])
    scenario.release(1)
    scenario.answer("a")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("registry.delivery.shares.is_draining", lambda *_: False)
        scenario.drain("a")
        assert scenario.versions() == "1--"
    scenario.api.restart()
    assert scenario.versions() == "1--"
