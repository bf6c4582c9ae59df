"""A change goes out stage by stage, with soaks and approvals, and can be rolled back."""

import pytest

from registry.delivery import quotas
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import WorksApi, WorkScenario, condition, first, outcome
from tests.delivery.manifests import config_map
from tests.services.publishing import back_up, restore

CANARY = {"name": "canary", "labelSelector": "ring=canary"}
PROD = {"name": "prod", "labelSelector": {"matchLabels": {"ring": "prod"}}, "approval": True}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
WORK = "/v1/namespaces/shop/works/web"


class Release(WorkScenario):
    """Version 1 is everywhere. The canaries are last by name."""

    def __init__(self, api, rings, chosen=None, **placement):
        super().__init__(api, "abcde"[: len(rings)])
        for name, ring in zip(self.workers, rings, strict=True):
            self.label(name, ring)
        chosen = chosen or list(self.workers)
        self.works_api.place(clusters=list(chosen), **placement)
        self.release(1)
        self.answer(chosen)
        self.first = self.works_api.get()["generation"]

    def label(self, name, ring):
        self.api.patch(name, labels={"ring": {"c": "canary", "p": "prod", "-": "other"}[ring]})

    def do(self, verb, **body):
        return self.api.http.post(f"{WORK}:{verb}", json=body or None)

    def rollout(self):
        self.settle()
        return self.works_api.status()["rollout"]

    def stages(self):
        return " ".join(each["state"] for each in self.rollout()["stages"])

    def progressing(self):
        self.settle()
        return condition(self.works_api.status(), "Progressing")

    def history(self):
        return checked(self.api.http.get(f"{WORK}/revisions")).json()["items"]

    def wait(self, seconds, alive=None):
        self.settle()
        self.pass_time(seconds, alive=alive or self.workers)


def code(response):
    return response.status_code, response.json().get("code")


def test_a_release_soaks_waits_for_approval_and_can_be_paused(api):
    release = Release(api, "-ppc")
    release.release(2, stages=[CANARY | {"soakSeconds": 20}, PROD | {"maxClusters": 1}])
    generation = release.works_api.get()["generation"]
    assert (release.versions(), release.stages()) == ("1112", "RollingOut Pending Pending")
    assert [each["stage"] for each in release.works_api.status()["clusters"]] == ["(rest)", "prod", "prod", "canary"]
    release.answer("d")
    release.wait(12)
    assert code(release.do("promote")) == (409, "NothingToPromote")
    api.restart()
    canary = release.rollout()["stages"][0]
    assert (canary["state"], canary["available"], canary["clusters"]) == ("Soaking", 1, 1)
    assert 20 <= canary["soakSecondsLeft"] <= 21, "a short soak starts again"

    release.wait(22)
    release.works_api.until_reason("Progressing", "AwaitingApproval")
    assert (release.versions(), release.rollout()["stage"]) == ("1112", "prod")
    assert code(release.do("promote", generation=release.first)) == (409, "GenerationChanged")
    checked(release.do("promote", generation=generation))
    assert code(release.do("promote")) == (409, "NothingToPromote")
    checked(release.do("pause"))
    api.restart()
    release.answer("b")
    assert (release.versions(), release.stages()) == ("1212", "Complete Paused Pending")
    assert release.progressing()["reason"] == "Paused"

    checked(release.do("resume"))
    assert release.versions() == "1222"
    release.answer("c")
    assert release.versions() == "2222"
    release.answer("a")
    assert (release.stages(), release.progressing()["reason"]) == ("Complete Complete Complete", "Complete")
    assert [each["outcome"] for each in release.history()] == ["Complete", "Complete"]
    audit = checked(api.http.get("/v1/audit")).json()["items"]
    details = {each["action"]: each["detail"] for each in audit if each["kind"] == "Work"}
    assert details.keys() == {"put", "promote", "pause", "resume"}
    assert details["promote"] == f"generation {generation} to stage prod"


def test_the_controller_alone_keeps_the_deadlines_of_a_promoted_stage(sqlite_api):
    release = Release(sqlite_api, "p")
    release.release(2, stages=[PROD], timeoutSeconds=10)
    release.works_api.until_reason("Progressing", "AwaitingApproval")
    checked(release.do("promote"))
    release.pass_time(11, alive="a")
    assert release.works_api.until_reason("Progressing", "RolloutHalted")["rollout"]["failures"] == [
        {"cluster": "a", "stage": "prod", "reason": "TimedOut", "message": "a was not available in time"}
    ]


def test_a_restore_brings_back_the_approval_and_pause_of_its_backup(sqlite_api, tmp_path):
    release = Release(sqlite_api, "-pc")
    release.release(2, stages=[CANARY, PROD])
    release.answer("c")
    checked(release.do("promote")), checked(release.do("pause"))
    back_up(sqlite_api, tmp_path / "backup")
    checked(release.do("rollback"))
    restore(sqlite_api, tmp_path / "backup")
    sqlite_api.on_loop(sqlite_api.core.fleet.follower.catch_up)
    assert (release.versions(), release.stages()) == ("122", "Complete Paused Pending")
    checked(release.do("resume"))
    release.answer("b")
    assert release.versions() == "122", "the canary's status is from before the restore"
    release.answer("c")
    assert release.versions() == "222"


def test_the_next_leader_ends_the_soak(postgres, serve, tmp_path):
    database_url = postgres.create_database()
    api = serve(database_url=database_url)
    release = Release(api, "pc")
    release.release(2, stages=[CANARY | {"soakSeconds": 10}, PROD])
    release.answer("b")
    release.works_api.until_reason("Progressing", "Soaking")
    replica = serve(tmp_path / "data", database_url=database_url)
    api.stop()
    works_api = WorksApi(replica.client(api.admin_token))
    wait_until(lambda: replica.registry.work_controller.idle, "the replica to lead")
    replica.pass_time(20)
    works_api.until_reason("Progressing", "AwaitingApproval")
    assert checked(works_api.http.post(f"{WORK}:promote")).json()["status"]["summary"]["updated"] == 2


def test_a_cluster_that_turns_unhealthy_fails_the_soak_which_then_starts_again(sqlite_api):
    release = Release(sqlite_api, "-c")
    release.release(2, stages=[CANARY | {"soakSeconds": 20}], maxFailures=1)
    release.answer("b")
    release.wait(15)
    release.answer("b", available=False)
    release.wait(15)
    assert (release.versions(), release.stages()) == ("12", "Failed Pending"), "its only cluster failed"
    assert release.rollout()["failures"][0]["reason"] == "Unavailable"
    release.answer("b")
    release.wait(15)
    assert release.versions() == "12"
    release.wait(6)
    assert release.versions() == "22"


def test_a_soak_does_not_end_unwatched(sqlite_api):
    release = Release(sqlite_api, "-c")
    release.release(2, stages=[CANARY | {"soakSeconds": 300}])
    release.answer("b"), release.settle()
    sqlite_api.restart(down_for=400)
    assert 60 <= release.rollout()["stages"][0]["soakSecondsLeft"] <= 61
    release.workers["a"].member.open(renew=True)
    release.wait(62, alive="a")
    assert (release.versions()[0], release.rollout()["failures"][0]["reason"]) == ("1", "Unreachable")


def test_a_stage_that_loses_its_last_cluster_leaves_the_next_to_a_person(sqlite_api):
    release = Release(sqlite_api, "-c")
    release.works_api.place()
    release.release(2, stages=[CANARY | {"soakSeconds": 300}])
    release.drain("b")
    assert (release.versions()[0], release.stages()) == ("1", "Complete AwaitingApproval")
    checked(release.do("promote"))
    assert release.versions()[0] == "2"


def test_a_missing_value_fails_a_rollout_only_if_no_cluster_can_run_it(sqlite_api):
    release = Release(sqlite_api, "-cc")
    rollout = {"stages": [CANARY], "maxClusters": 1, "onFailure": "Rollback"}
    unrendered = {"status": "False", "reason": "OverrideFailed"}

    def try_with(label, lacking):
        manifest = config_map("web", v="${cluster.labels.KEY}".replace("KEY", label))
        release.works_api.put(manifest, substitute=True, rollout=rollout)
        for worker in map(release.workers.get, lacking):
            order = worker.await_order(lambda order: "problem" in order)
            checked(worker.send(outcome(order, available=False, degraded=True) | {"applied": unrendered}))
            release.settle()

    try_with("typo", lacking="bc")
    assert [each["cluster"] for each in release.rollout()["rollback"]["failures"]] == ["b", "c"]
    release.answer("abc")

    for name in "ac":
        sqlite_api.patch(name, labels={"rack": "7"})
    try_with("rack", lacking="b")
    release.answer("c"), release.settle(), release.answer("a")
    assert (release.stages(), release.rollout()["rollback"]) == ("Complete Complete", None)
    assert release.states() == {"a": "Updated", "b": "Failed", "c": "Updated"}


def test_a_cluster_that_waits_for_a_dependency_fails_nothing_and_is_spared_a_failed_spec(sqlite_api):
    release = Release(sqlite_api, "ppp", chosen="a")
    release.works_api.place("everywhere")
    release.works_api.put(config_map("db"), name="db", placement="everywhere")
    release.answer("a", name="db")
    release.works_api.put(config_map("web", v="2"), dependsOn=["db"], rollout={"maxClusters": 3})
    release.works_api.place()
    release.wait(45, alive="ab")
    assert (release.versions(), release.rollout()["failures"]) == ("2--", [])
    release.answer("a", degraded=True), release.settle()
    release.answer("b", name="db")
    assert release.versions()[:2] == "21"


def test_an_automatic_rollback_makes_no_cycle(sqlite_api):
    release = Release(sqlite_api, "p")
    release.works_api.put(config_map("db"), name="db")
    release.answer("a", name="db")
    release.works_api.put(config_map("web", v="2"), dependsOn=["db"])
    release.answer("a")
    release.release(3, onFailure="Rollback")
    release.works_api.put(config_map("db"), name="db", dependsOn=["web"])
    release.answer("a", degraded=True)
    assert (release.versions(), release.progressing()["reason"]) == ("3", "RolloutHalted")
    assert code(release.do("rollback")) == (422, "DependencyCycle")


def test_each_cluster_gets_the_version_that_its_stage_is_on(sqlite_api):
    release = Release(sqlite_api, "pcpcp", chosen="ab")
    release.release(2, stages=[CANARY, PROD])
    release.answer("b")
    assert release.stages() == "Complete AwaitingApproval"
    release.works_api.place(clusters=list("abc"))
    assert release.versions() == "121--"
    release.label("b", "p"), release.label("c", "c")
    assert release.versions() == "112--"
    release.answer("c")

    checked(release.do("pause"))
    release.release(3, stages=[CANARY, PROD])
    release.works_api.place()
    assert release.versions() == "11221", "the canaries are still on 2"
    checked(release.do("resume"))
    assert release.versions() == "11331"


def test_a_stage_is_not_passed_unseen(sqlite_api):
    release = Release(sqlite_api, "-c")
    release.release(2, stages=[PROD])
    assert (release.versions(), release.stages()) == ("11", "AwaitingApproval Pending"), "a selector may be mistyped"
    release.wait(45, alive="a")
    release.release(3, stages=[{"name": "none", "labelSelector": "ring=none", "soakSeconds": 600}, CANARY])
    assert (release.versions(), release.stages()) == ("11", "Complete RollingOut Pending"), "the canary is unreachable"


@pytest.mark.parametrize("is_first", [False, True])
def test_a_failover_waits_for_no_approval(sqlite_api, is_first):
    release = Release(sqlite_api, "cpp", chosen="ab")
    if is_first:
        release.works_api.delete()
        release.answer("ab")
    release.release(2, stages=[CANARY, PROD])
    release.answer("a")
    release.works_api.place(maxClusters=2, failover={"afterSeconds": 0})
    assert release.versions() == ("2--" if is_first else "21-")
    release.wait(45, alive="bc" if is_first else "ac")
    assert release.versions()[1:] == ("-2" if is_first else "11")
    release.answer("c")
    assert release.versions() == ("2-2" if is_first else "2x1")


def test_a_failed_canary_is_rolled_back_and_the_others_see_no_new_spec(sqlite_api):
    release = Release(sqlite_api, "pc")
    before = release.workers["a"].order()
    release.release(2, stages=[CANARY, PROD], onFailure="Rollback")
    bad, tried = release.works_api.get()["generation"], release.workers["b"].order()
    release.answer("b", available=False, degraded="pod web-1: CrashLoopBackOff")
    rollback = release.works_api.until(lambda status: status["rollout"]["rollback"])["rollout"]["rollback"]
    assert (rollback["fromGeneration"], rollback["toGeneration"], rollback["automatic"]) == (bad, release.first, True)
    assert rollback["failures"][0]["message"] == "b is degraded: pod web-1: CrashLoopBackOff"
    assert release.versions() == "11"
    assert release.workers["a"].order()["writtenAt"] == before["writtenAt"]
    assert release.workers["b"].order()["writtenAt"] > tried["writtenAt"], "or its agent would prune nothing"
    release.answer("ab")
    assert [(each["outcome"], each["restores"]) for each in release.history()] == [
        ("Complete", release.first), ("RolledBack", None), ("Complete", None),
    ]  # fmt: skip
    assert release.history()[0]["author"] == "registry"
    checked(release.do("rollback")), release.release(1)
    assert len(release.history()) == 3, "it has that spec already"


def test_an_outage_of_the_registry_rolls_nothing_back(sqlite_api):
    release = Release(sqlite_api, "c")
    release.release(2, onFailure="Rollback", timeoutSeconds=30)
    sqlite_api.restart(down_for=400)
    release.workers["a"].member.open(renew=True)
    assert release.versions() == "2"
    release.wait(61)
    assert release.versions() == "1"


def test_a_rollback_repairs_at_once_and_takes_turns_where_the_work_runs_well(sqlite_api):
    release = Release(sqlite_api, "pppc")
    rollout = {"stages": [CANARY | {"soakSeconds": 5}, PROD], "maxClusters": 3, "onFailure": "Rollback"}
    for version in (2, 3):
        release.release(version, **rollout | {"maxClusters": 1 if version == 2 else 3})
        release.answer("d"), release.wait(6), checked(release.do("promote"))
        for name in "abc"[: 5 - version]:
            release.settle(), release.answer(name)
    checked(release.do("pause"))
    release.answer("c", degraded=True)
    assert release.versions() == "3333", "nothing is rolled back while it is paused"
    checked(release.do("rollback"))
    assert release.versions() == "3322"
    release.answer("cd")
    assert release.versions() == "2322"
    release.answer("a", degraded=True)
    assert (release.versions(), release.progressing()["reason"]) == ("2322", "RolloutHalted"), "only once"


def test_history_is_bounded_redacted_and_keeps_the_last_good_generation(sqlite_api):
    api, release = sqlite_api, Release(sqlite_api, "p")
    for number in range(12):
        release.works_api.put(config_map("web", v="2"), SECRET | {"stringData": {"key": f"hush-{number}"}})
    release.answer("a", degraded=True)
    release.release(3)
    items = release.history()
    assert [each["outcome"] for each in items] == ["RollingOut", "Failed", *["Superseded"] * 9, "Complete"]
    assert len(api.registry.work_indexes.contents) == 12
    url = f"{WORK}/revisions/{items[1]['generation']}"
    assert "hush-11" in api.http.get(url).text
    assert api.user("viewer").get(url).json()["spec"]["manifests"][1]["stringData"] == {"key": "<redacted>"}
    assert api.user("viewer", namespaces=["other"]).get(url).status_code in (403, 404)
    checked(release.do("rollback"))
    assert release.versions() == "1"

    release.works_api.delete()
    assert release.do("rollback").status_code == 409
    release.release(4)
    assert len(release.history()) == 1 and code(release.do("rollback")) == (409, "NothingToRollBack")
    assert release.do("rollback", generation=release.first).status_code == 404


def test_a_rollback_gives_a_team_no_admin_permissions(sqlite_api):
    release, team = Release(sqlite_api, "p"), WorksApi(sqlite_api.user("scheduler", namespaces=["shop"]))
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}}
    release.works_api.delete(), release.answer("a")
    team.put(config_map("web", v="2"))
    release.answer("a")
    admins = release.works_api.put(config_map("web", v="3"), namespace, rollout={"onFailure": "Rollback"})
    release.answer("a", degraded=True)
    assert release.progressing()["reason"] == "RolloutHalted", "a team's spec does not become an admin's unasked"
    checked(release.do("rollback"))
    for verb, body in (("rollback", {"generation": admins["generation"]}), ("pause", None), ("promote", None)):
        assert code(team.http.post(f"{WORK}:{verb}", json=body)) == (403, "NeedsAdmin")

    release.works_api.put(config_map("web", v="4"), namespace)
    release.works_api.delete()  # Its spec is stored until the cluster confirms.
    last = release.history()[0]["generation"]
    team.put(config_map("web", v="5"))
    assert team.http.post(f"{WORK}:rollback", json={"generation": last}).status_code == 404
    assert team.http.get(f"{WORK}/revisions/{last}").status_code == 404


def test_old_specs_give_way_to_the_quota(sqlite_api, monkeypatch):
    release = Release(sqlite_api, "p")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 4000)
    for version in range(2, 7):
        release.works_api.put(config_map("web", v=str(version), text="x" * 1000))
    assert [each["hasSpec"] for each in release.history()] == [True, True, True, False, False, True]
    assert sum(each.size for each in sqlite_api.registry.work_indexes.contents.values()) <= 4000
    assert "quota" in release.do("rollback", generation=release.history()[3]["generation"]).json()["detail"]
    release.works_api.put(config_map("two", text="x" * 2000), name="two")
    checked(release.do("rollback"))
    assert first(release.workers["a"].order())["data"] == {"v": "1"}


def test_an_action_applies_only_to_the_stage_and_spec_that_were_seen(sqlite_api):
    release = Release(sqlite_api, "pc")
    release.release(2, stages=[CANARY, PROD])
    release.settle()
    release.answer("b")
    assert code(release.do("promote", stage="canary")) == (409, "NothingToPromote")
    assert sqlite_api.http.post(f"{WORK}:resume", headers={"If-Match": f'"{release.first}"'}).status_code == 412
    assert release.versions() == "12"
    listed = sqlite_api.http.get(f"{WORK}/clusters", params={"stage": "prod", "only": "HeldBack"}).json()["items"]
    assert [each["cluster"] for each in listed] == ["a"]
    assert checked(release.do("promote", stage="prod")).json()["writable"]
    assert release.versions() == "22"
    assert not sqlite_api.user("scheduler").get(WORK).json()["writable"]
