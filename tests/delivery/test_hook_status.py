"""What the registry makes of hooks, waves and readyWhen, with scripted members of 0.1.0 and of today."""

from tests.delivery.harness import WorkScenario, condition, outcome
from tests.delivery.manifests import argo, config_map, helm


def test_the_status_says_what_an_agent_of_0_1_0_did_not_do(sqlite_api):
    scenario = WorkScenario(sqlite_api, "ab")
    works_api = scenario.works_api
    works_api.place()

    def said(type_, *manifests, **fields):
        works_api.put(*manifests, **fields)
        scenario.settle()
        for name, worker in scenario.workers.items():
            order = worker.order()
            findings = {key: outcome(order)[key] for key in ("applied", "available", "degraded")}
            worker.answer(objects=[findings] * len(manifests), **({"runsHooks": True} if name == "b" else {}))
        return [condition(each, type_) for each in works_api.status()["clusters"]]

    assert [each["message"] for each in said("Applied", config_map("plain"))] == ["", ""]
    for manifest in (helm(config_map("hook"), "pre-install"), argo(config_map("late"), wave=1)):
        old, new = said("Applied", config_map("plain"), manifest)
        assert (old["status"], new["message"]) == ("True", "")
        assert "applies hooks as ordinary objects" in old["message"]

    options = [{"target": {"name": "judged"}, "readyWhen": {"jsonPath": ".data.up", "equals": "yes"}}]
    old, new = said("Available", config_map("plain"), config_map("judged"), options=options)
    assert (old["status"], old["reason"], new["status"]) == ("Unknown", "AgentTooOld", "True")
    manifests = works_api.status()["clusters"][0]["manifestConditions"]
    assert [condition(each, "Available")["status"] for each in manifests] == ["True", "Unknown"]


def test_a_step_under_way_fails_no_rollout_and_a_rollback_is_marked(sqlite_api):
    scenario = WorkScenario(sqlite_api, "a")
    works_api, worker = scenario.works_api, scenario.workers["a"]
    works_api.place()
    rollout = {"maxClusters": 1, "onFailure": "Rollback"}
    scenario.release(1, **rollout)
    scenario.answer("a")
    assert scenario.versions() == "1"
    good = worker.order()
    scenario.release(2, **rollout)

    waiting = outcome(worker.order(), available=False) | {"applied": {"status": "Unknown", "reason": "Pending"}}
    assert worker.send(waiting).json() == {"accepted": 1}
    assert (scenario.versions(), scenario.states(), "restores" in worker.order()) == ("2", {"a": "Updated"}, False)

    worker.answer(applied=False, available=False, degraded=True)
    assert scenario.versions() == "1"
    assert worker.order()["generation"] > worker.order()["restores"] == good["generation"]
