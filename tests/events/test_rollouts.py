from registry.cli.main import run
from testbed.http import checked
from tests.delivery.harness import WorkScenario

STAGES = [{"name": "canary", "labelSelector": "ring=0"}, {"name": "prod", "approval": True}]


def test_a_release_that_is_promoted_and_one_that_is_rolled_back(history, capsys, monkeypatch):
    scenario, api = WorkScenario(history.api, "ab"), history.api
    api.patch("a", labels={"ring": "0"})
    scenario.works_api.place()
    seen = 0

    def news():
        nonlocal seen
        scenario.settle()
        events, seen = history.events(kind="Work", afterRevision=seen), api.core.fleet.revision
        return {each["reason"]: each["message"] for each in events}

    def act(verb):
        checked(api.http.post(f"/v1/namespaces/shop/works/web:{verb}", json={}))

    scenario.release(1, stages=STAGES)
    assert list(news()) == ["RolloutStarted", "StageStarted"]
    scenario.answer("a")
    assert news()["AwaitingApproval"].startswith("stage prod of generation ")
    act("pause")
    act("resume")
    act("promote")
    assert [reason for reason in news() if reason != "AwaitingApproval"] == [
        *("RolloutPaused", "RolloutResumed", "Promoted", "StageStarted")
    ]
    scenario.answer("b")
    assert news()["RolloutFinished"].endswith(" is available on 2 of 2 clusters")

    scenario.release(2, stages=STAGES, onFailure="Rollback")
    assert list(news()) == ["RolloutStarted", "StageStarted"]
    scenario.answer("a", available=False, degraded="CrashLoopBackOff")
    events = news()
    assert "it failed on a: " in events["RolloutHalted"]
    assert "rolled back automatically" in events["RolledBack"]
    assert "CrashLoopBackOff" in events["RolledBack"]
    assert 'work_rolled_back{namespace="shop",work="web"} 1.0' in api.http.get("/metrics").text
    scenario.answer("ab")
    assert "RolloutFinished" in news()

    scenario.release(3, maxClusters=1)
    scenario.settle()
    scenario.answer("a", available=False, degraded="ImagePullBackOff")
    assert "ImagePullBackOff" in news()["RolloutHalted"]
    assert history.reasons(kind="Work", cluster="a") == ["RolloutHalted"] * 2
    assert history.reasons(kind="Work", cluster="b") == []
    assert 'work="web",state="Halted",stage=""} 1.0' in api.http.get("/metrics").text
    assert history.events(api.user("viewer", clusterSets=["default"]), kind="Work") == []

    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", api.admin_token)
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", api.url)
    assert run(["works", "describe", "web", "-n", "shop"]) == 0
    assert "RolloutHalted" in capsys.readouterr().out.partition("\nEvents:\n")[2]
