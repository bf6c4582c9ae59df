"""Make before break: what a move waits for, and what it leaves behind."""

import pytest

from registry.delivery.forecast import removals_after, works_on
from tests.delivery.harness import Stage, condition, finding
from tests.delivery.manifests import config_map, deployment, job, named, replace

VOLUME = {"kind": "PersistentVolumeClaim", "namespace": "shop", "name": "data"}
HPA = named(
    "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": {"name": "web"}, "maxReplicas": 4}
)


@pytest.fixture
def stage(sqlite_api):
    return Stage(sqlite_api)


def test_the_old_cluster_stays_until_the_new_one_has_its_whole_share(stage):
    stage.desk.divide(a=5, b=1)
    stage.desk.put(deployment("web"))
    stage.answer("ab")
    stage.desk.divide(b=6)
    assert stage.shares() == "56-"
    stage.answer("b", replicas=1, readyReplicas=1)
    stage.pass_time(310)
    assert stage.shares() == "56-", "the default time limit is only for drains"
    available = condition(stage.desk.status(), "Available")
    assert (available["status"], available["message"]) == (
        "False",
        "it stays on a until the whole share is available on b",
    )
    assert stage.states() == {"a": "Leaving", "b": "Updated"}
    stage.answer("b", replicas=6, readyReplicas=6)
    assert stage.shares() == "x6-"


@pytest.mark.parametrize(
    ("manifests", "overrides"), [([HPA], []), ([], [{"clusters": ["b"], "patch": replace("/spec/replicas", 4)}])]
)
def test_a_share_that_the_spec_itself_caps_is_not_waited_for(stage, manifests, overrides):
    stage.desk.divide(a=6)
    stage.desk.put(deployment("web"), *manifests, overrides=overrides)
    stage.answer("a")
    stage.desk.divide(b=6)
    stage.answer("b", replicas=4, readyReplicas=4)
    assert stage.shares()[0] == "x"


def test_a_move_made_in_two_edits_waits_too(stage):
    stage.desk.divide(a=4)
    stage.desk.put(deployment("web"))
    stage.answer("a")
    stage.desk.divide(a=4, b=4)
    stage.answer("b", available=False, replicas=4, readyReplicas=1)
    stage.desk.divide(b=4)
    assert stage.shares() == "44-"
    stage.answer("b", replicas=4, readyReplicas=4)
    assert stage.shares() == "x4-"


MISTAKES = [{"clusters": ["paper"]}, {"labelSelector": "env=prdo", "minClusters": 0}]


@pytest.mark.parametrize("mistake", MISTAKES, ids=["no agent", "a typo"])
def test_a_mistake_never_removes_the_last_running_copy(stage, mistake):
    stage.api.declare("paper")
    stage.desk.place(clusters=["a"])
    stage.release(1)
    stage.answer("a")
    before = stage.workers["a"].order()
    stage.desk.place(**mistake)
    stage.versions()
    stage.pass_time(310)
    indexes = stage.api.registry.work_indexes
    assert removals_after(indexes, indexes.works["shop/web"], indexes.placements["shop/web"]) == []
    assert stage.versions() == "1--"
    status = stage.desk.status()
    assert condition(status, "Available")["status"] == "False"
    assert condition(status, "Progressing")["message"].startswith("it stays on a")
    stage.desk.place(clusters=["a"])
    assert stage.versions() == "1--" and stage.workers["a"].order() == before
    stage.desk.until_reason("Progressing", "Complete")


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
def test_a_copy_of_which_only_a_part_ever_ran_is_a_running_copy(stage, other, fate):
    stage.desk.place(clusters=["a"])
    stage.desk.put(deployment("web"), config_map("other"))
    stage.answer("a", available=False, replicas=1, objects=[reported("Deployment", "web", available=False), other])
    stage.desk.place(**MISTAKES[1])
    assert stage.given(lambda _: 1)[0] == fate


def test_a_standby_that_an_override_holds_at_zero_is_no_running_copy(stage):
    stage.desk.place(clusters=["a", "b"])
    stage.desk.put(
        deployment("web", replicas=2), overrides=[{"clusters": ["b"], "patch": replace("/spec/replicas", 0)}]
    )
    stage.answer("a", replicas=2, readyReplicas=2)
    stage.answer("b")
    stage.desk.place(clusters=["b"])
    assert stage.shares() == "20-"


def test_a_stated_time_limit_may_remove_the_last_copy_even_if_it_is_the_default(stage):
    stage.desk.place(clusters=["a"])
    stage.release(1, handoverSeconds=300)
    stage.answer("a")
    stage.desk.place(**MISTAKES[1])
    assert stage.versions() == "1--"
    stage.api.restart(down_for=301)
    assert stage.versions() == "x--"


def test_scaling_to_zero_may_remove_the_last_copy(stage):
    stage.desk.place(clusters=["a"], replicas=2)
    stage.desk.put(deployment("web"))
    stage.answer("a")
    stage.desk.place(clusters=["a"], replicas=0)
    assert stage.shares()[0] in "0x"


def test_a_drain_waits_for_a_replacement_for_a_time_and_not_at_all_if_there_is_none(stage):
    stage.desk.place(clusters=["a"])
    stage.release(1)
    stage.answer("a")
    stage.desk.place(clusters=["a", "b"], maxClusters=1)
    stage.drain("a")
    assert stage.versions() == "11-"
    stage.pass_time(301)
    assert stage.versions() == "x1-"
    indexes = stage.api.registry.work_indexes
    assert [work for work, _ in works_on(indexes, "a")] == ["shop/web"]
    stage.answer("ab")
    assert works_on(indexes, "a") == []
    stage.drain("b")
    assert stage.versions() == "-x-"


def test_a_dead_cluster_fails_over(stage):
    stage.desk.place(clusters=["a"])
    stage.release(1, maxClusters=1)
    stage.answer("a")
    stage.desk.place(clusters=["a", "b"], maxClusters=1, failover={"afterSeconds": 5})
    stage.versions()
    stage.pass_time(60, alive="bc")
    stage.answer("b")
    assert stage.versions() == "x1-"


def test_removals_take_turns_but_not_for_ever(sqlite_api):
    stage = Stage(sqlite_api, "abcdef")
    stage.desk.place()
    stage.release(1, maxClusters=1, timeoutSeconds=100)
    stage.answer("abcdef")
    stage.desk.until_reason("Progressing", "Complete")
    stage.desk.place(clusters=["f"], tolerations=[{"operator": "Exists"}])
    assert stage.versions() == "x11111"
    stage.answer("a")
    assert stage.versions() == "-x1111"
    stage.pass_time(45, alive="acdf")
    assert stage.versions() == "-xx1x1", "b and e are unreachable, and take no turn"
    stage.pass_time(101, alive="acdf")
    assert stage.versions() == "-xxxx1", "c ran out of time"


def test_a_move_keeps_volumes_and_says_where_and_a_deletion_does_not(stage):
    stage.desk.place(clusters=["a", "b"])
    stage.release(1)
    stage.answer("ab")
    stage.desk.place(clusters=["b"])
    assert stage.versions() == "x1-" and stage.workers["a"].order()["keepData"]
    stage.answer("a", kept=[VOLUME])
    stage.api.restart()
    assert [(each["cluster"], each["objects"]) for each in stage.desk.status()["kept"]] == [("a", [VOLUME])]
    stage.desk.place(clusters=["a"])
    stage.answer("a")
    assert stage.versions() == "1x-"
    stage.answer("b", kept=[VOLUME])
    assert [each["cluster"] for each in stage.desk.status()["kept"]] == ["b"]
    stage.desk.delete()
    assert "keepData" not in stage.workers["a"].order()
    stage.answer("a")
    assert not len(stage.api.registry.work_indexes.kept)


def finished(name, available):
    found = {"applied": finding(True), "available": {"status": "True"} | available, "degraded": finding(False)}
    return found | {"group": "batch", "kind": "Job", "namespace": "shop", "name": name}


@pytest.mark.parametrize(
    "complete", [{"reason": "Complete"}, {"reason": "Available", "message": "it is complete"}], ids=["agent", "0.1.0"]
)
def test_a_finished_job_is_not_run_again_by_a_move(stage, complete):
    def names(cluster):
        stage.settle()
        return [each["manifest"]["metadata"]["name"] for each in stage.workers[cluster].order()["objects"]]

    hook = job("hook")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    stage.desk.place(clusters=["a"])
    stage.desk.put(job("done"), job("running"), hook)
    objects = [finished("done", complete), finished("running", {"reason": "Running"}), finished("hook", complete)]
    stage.answer("a", objects=objects)
    stage.desk.place(clusters=["b"])
    assert names("b") == ["running", "hook"]
    stage.answer("b", objects=objects[1:])
    row = stage.desk.status()["clusters"][1]
    assert [each["identifier"]["ordinal"] for each in row["manifestConditions"]] == [1, 2]
    assert row["message"] == "Job done finished on another cluster, and is not run again"

    stage.desk.put(config_map("new"), job("done"))
    assert names("b") == ["new"]
    stage.answer("ab")
    stage.drain("b")
    stage.settle()
    stage.answer("b")
    stage.desk.place(clusters=["c"])
    assert names("c") == ["new"], "also after a time on no cluster"
    stage.desk.place(clusters=["a", "c"])
    assert names("a") == ["new", "done"], "a cluster that is added takes over from none"
    stage.desk.put(job("done", image="busybox:2"))
    assert names("c") == ["done"]


def test_a_finished_job_is_remembered_through_a_spec_that_its_cluster_never_saw(stage):
    stage.desk.place(clusters=["a"])
    stage.desk.put(config_map("web", v="1"), job("done"))
    stage.answer(
        "a", objects=[reported("ConfigMap", "web", "", available=True), finished("done", {"reason": "Complete"})]
    )
    stage.desk.put(config_map("web", v="2"), job("done"))
    stage.desk.place(clusters=["b"])
    stage.settle()
    assert [each["manifest"]["kind"] for each in stage.workers["b"].order()["objects"]] == ["ConfigMap"]


@pytest.mark.parametrize("reason", ["Complete", "Available"], ids=["agent", "0.1.0"])
def test_a_failed_job_stays_failed_when_a_restarted_agent_finds_it_cleaned_up(stage, reason):
    stage.desk.place(clusters=["a"])
    stage.desk.put(job("once", ttlSecondsAfterFinished=0))
    failed = finished("once", finding(False) | {"message": "it failed"}) | {"degraded": finding("BackoffLimitExceeded")}
    stage.answer("a", available=False, degraded=True, objects=[failed])
    gone = finished("once", {"reason": reason, "message": "it finished and was cleaned up"})
    for _ in range(2):
        stage.answer("a", objects=[gone])
        row = stage.desk.status()["clusters"][0]
        assert (row["state"], condition(row, "Available")["status"]) == ("Failed", "False")
        assert condition(row, "Degraded")["message"] == "Job once: BackoffLimitExceeded"
    stage.desk.place(clusters=["b"])
    stage.settle()
    assert len(stage.workers["b"].order()["objects"]) == 1

    stage.answer("b", available=False, degraded=True, objects=[failed])
    stage.desk.put(job("once", "busybox:2", ttlSecondsAfterFinished=0))
    stage.answer("b", objects=[gone])
    assert stage.states()["b"] == "Updated", "a new spec runs it again"


def test_an_upgrade_evicts_nothing_that_an_earlier_drain_left(stage, monkeypatch):
    stage.desk.place(clusters=["a"])
    stage.release(1)
    stage.answer("a")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("registry.delivery.shares.is_draining", lambda *_: False)
        stage.drain("a")
        assert stage.versions() == "1--"
    stage.api.restart()
    assert stage.versions() == "1--"
