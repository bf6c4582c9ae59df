import asyncio

import pytest

from registry.identity.callers import User
from registry.previews import answers, simulator
from registry.previews.simulation import Simulation
from registry.scheduling.reconciler import PlacementReconciler
from tests.delivery.harness import Worker
from tests.previews.conftest import CLAIM

WORK = "/v1/namespaces/shop/works/web"
DATABASE = {
    "apiVersion": "apps/v1",
    "kind": "StatefulSet",
    "metadata": {"name": "db"},
    "spec": {"volumeClaimTemplates": [{"metadata": {"name": "pg"}}]},
}


def test_the_shape_of_each_preview_and_that_nothing_is_stored(fleet):
    fleet.clusters("a", "b", labels={"env": "prod"})
    fleet.put(labelSelector="env=prod")
    fleet.work("web", CLAIM, DATABASE)
    fleet.settle()
    stored = fleet.http.get("/v1/audit").json()
    on_a, on_b = ({"namespace": "shop", "work": "web", "cluster": name} for name in "ab")
    volumes = {"shop/web": ["data", "pg-db-*"]}
    before = fleet.status()["decisions"]
    change = {"namespace": "shop", "name": "web", "satisfied": True, "before": before}
    moved = {"placements": [change | {"after": [{"cluster": "b"}]}], "volumes": volumes}
    nothing = {"placements": [], "removals": []}

    assert fleet.preview("PATCH", "/v1/clusters/a", {"labels": {"env": "prd"}}) == moved | {"removals": [on_a]}
    assert fleet.preview("PATCH", "/v1/clusters/a", {"labels": {"other": "x"}}) == nothing
    assert fleet.preview("DELETE", "/v1/clusters/a") == moved | {"removals": [], "orphaned": [on_a]}
    assert fleet.preview("PUT", fleet.path("web"), {"clusters": ["b"]}) == moved | {"removals": [on_a]}
    same = fleet.preview("PUT", fleet.path("web"), {"labelSelector": "env=prod"})
    assert same == nothing | {"placements": [change | {"after": before}]}
    assert fleet.preview("DELETE", fleet.path("web")) == nothing | {"placements": [change | {"after": []}]}
    assert fleet.preview("PUT", WORK, {"placement": "web", "manifests": []}) == nothing
    assert fleet.preview("DELETE", WORK) == nothing | {"removals": [on_a, on_b], "volumes": volumes}
    assert fleet.preview("DELETE", WORK, orphan="true") == nothing | {"orphaned": [on_a, on_b], "volumes": volumes}
    assert fleet.http.get("/v1/audit").json() == stored


def test_a_dry_run_is_refused_as_the_write_is(api):
    api.declare("a")
    root = "/v1/namespaces/shop"
    api.http.put(f"{root}/placements/web", json={})
    api.http.put(WORK, json={"placement": "web", "manifests": [CLAIM]})
    team, stale = api.user("scheduler", namespaces=["shop"]), {"If-Match": '"0"'}
    for http, method, path, body, headers, status in [
        (api.http, "PATCH", "/v1/clusters/a", {"labels": {"cluster-registry/x": "y"}}, {}, 422),
        (api.http, "PATCH", "/v1/clusters/a", {}, stale, 412),
        (api.http, "DELETE", "/v1/clusters/absent", None, {}, 404),
        (api.http, "PUT", f"{root}/placements/web", {}, stale, 412),
        (api.http, "DELETE", WORK, None, stale, 412),
        (team, "DELETE", "/v1/clusters/a", None, {}, 403),
        (team, "PUT", "/v1/namespaces/other/placements/web", {}, {}, 403),
        (team, "DELETE", f"{root}/placements/web", None, {}, 403),
        (team, "PUT", WORK, {"placement": "web", "manifests": []}, {}, 403),
    ]:
        dry, real = (http.request(method, path + query, json=body, headers=headers) for query in ("?dryRun=true", ""))
        assert (dry.status_code, dry.json()) == (status, real.json())
    # A dry run that is misspelt, or asked of a route that has none, must not be taken for the real thing.
    for query in ("dryRun", "dryRun=", "dryRun=All", "dryrun=true", "dryRun=true&dryRun=false"):
        assert api.http.delete(f"/v1/clusters/a?{query}").status_code == 422
    assert api.http.delete("/v1/clustersets/default?dryRun=true").json()["detail"].startswith("dryRun: unknown")
    assert api.http.post("/v1/clusters/a:revoke?dryRun=true").json()["placements"][0]["after"] == []
    assert api.cluster("a")["membership"] == "Member"
    assert api.http.delete("/v1/clusters/a?dryRun=false").status_code == 204


def test_what_the_caller_may_not_see_or_is_past_the_limit_is_only_counted(fleet, monkeypatch):
    fleet.api.add_set("secret")
    fleet.clusters("a", labels={"env": "prod"})
    fleet.put(labelSelector="env=prod", maxClusters=1)
    fleet.work()
    fleet.clusters("vault", clusterSet="secret", labels={"env": "prod"})
    patch = "PATCH", "/v1/clusters/a", {"labels": {"env": None}}
    counted = {"placements": 1, "unsatisfied": 0, "removals": 1, "orphaned": 0}

    stranger = fleet.api.user("admin", namespaces=["other"])
    assert fleet.preview(*patch, http=stranger) == {"placements": [], "removals": [], "unlisted": counted}
    team = fleet.api.user("admin", clusterSets=["default"])
    preview = fleet.preview(*patch, http=team)
    assert [(each["before"], each["after"]) for each in preview["placements"]] == [([{"cluster": "a"}], [])]
    assert "vault" not in str(preview)
    assert (fleet.simulate("", http=team)["lostClusters"], fleet.simulate("")["lostClusters"]) == (1, 2)
    assert fleet.simulate("", http=stranger)["unlisted"] == counted | {"unsatisfied": 1, "removals": 0, "orphaned": 1}
    for limit in ("MAX_LISTED", "MAX_LISTED_BYTES"):
        with monkeypatch.context() as patched:
            patched.setattr(answers, limit, 0)
            assert fleet.preview(*patch) == {"placements": [], "removals": [], "unlisted": counted}


def test_callers_take_turns_and_each_has_one_simulation_at_a_time(fleet, monkeypatch):
    monkeypatch.setattr(simulator, "_TURN_SECONDS", 0)
    order = []

    def run(actor, mark):
        def script(_):
            for _ in range(3):
                order.append(mark)
                yield

        return fleet.api.registry.simulator.run(User(actor, actor, "viewer"), script)

    async def all_at_once():
        await asyncio.gather(run("busy", "a"), run("busy", "b"), run("other", "x"))

    fleet.api.on_loop(all_at_once)
    assert "".join(order) == "axaxaxbbb"


def test_a_placement_that_really_changes_meanwhile_is_not_counted_twice(fleet):
    fleet.clusters("a", cpu="10")
    fleet.put(replicas=4, requests={"cpu": "1"})
    fleet.put("waits", replicas=11, requests={"cpu": "1"}, allowPartial=True)
    registry = fleet.api.registry
    reconciler = PlacementReconciler(registry.reservations, registry.failover_policy)
    simulation = Simulation(registry.core, registry.placements, registry.reservations, reconciler)

    async def delete():
        simulation.set_placement("shop/web", None)

    async def finish():
        simulation.catch_up()
        list(simulation.settle())

    fleet.api.on_loop(delete)
    fleet.put(replicas=4, requests={"cpu": "500m"})
    assert fleet.shares("waits") == {"a": 8}
    fleet.api.on_loop(finish)
    assert simulation.placement("shop/waits").shares == {"a": 10}


@pytest.mark.parametrize("content_type", ["application/json", "application/yaml"])
def test_a_body_that_says_nothing_never_selects_every_cluster(fleet, content_type):
    fleet.clusters("a")
    headers = {"Content-Type": content_type}
    for method, path in [
        ("PUT", fleet.path("web")),
        ("POST", "/v1/placements:query"),
        ("POST", "/v1/placements:simulate"),
    ]:
        for body in ("", " \r\n", "\ufeff", "# replicas: 3\n", "---\n", "null", "~", '""', "[]"):
            assert fleet.http.request(method, path, content=body, headers=headers).status_code == 422, (path, body)
    assert fleet.http.post("/v1/placements:simulate", json={"lose": None}).status_code == 422
    assert fleet.http.get(fleet.path("web")).status_code == 404
    assert fleet.http.put(fleet.path("web"), content="{}", headers=headers).json()["status"]["satisfied"]
    # Where the defaults are narrow, the body may still be left out.
    assert fleet.http.post(fleet.path("web") + ":rebalance", headers=headers).status_code == 200


def test_a_preemption_that_takes_the_last_running_copy_is_shown_as_a_removal(fleet):
    a = Worker(fleet.api.join("a", {"resources": {"available": {"cpu": "4"}}}))
    fleet.put(replicas=4, requests={"cpu": "1"}, preemptible=True)
    fleet.work()
    a.answer()
    urgent = {"replicas": 4, "requests": {"cpu": "1"}, "priority": 1}
    removals = fleet.preview("PUT", fleet.path("urgent"), urgent)["removals"]
    fleet.put("urgent", **urgent)
    fleet.settle()
    assert (a.order()["action"], removals) == ("Remove", [{"namespace": "shop", "work": "web", "cluster": "a"}])
