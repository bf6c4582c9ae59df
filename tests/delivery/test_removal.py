"""A deleted work lasts until its objects are gone, and works leave a cluster in an order that works."""

import pytest

from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import WorksApi, WorkScenario, condition, outcome
from tests.delivery.manifests import config_map, definition, named
from tests.delivery.test_commands import cli as cli
from tests.delivery.test_commands import offline as offline
from tests.delivery.test_commands import sqlite_api as sqlite_api

BINDING = named("rbac.authorization.k8s.io/v1", "RoleBinding", "works", "shop")


@pytest.fixture
def scenario(sqlite_api):
    return WorkScenario(sqlite_api)


def test_a_deleted_work_names_what_holds_it_until_it_is_gone(scenario, cli):
    works_api, a = scenario.works_api, scenario.workers["a"]
    works_api.place(clusters=["a", "b"])
    scenario.release(1)
    scenario.answer("ab")
    scenario.pass_time(45, alive="ac")
    printed = cli("works", "remove", "web", "-n", "shop")
    assert printed.out == "work shop/web removed\n", "what scripts have always got"
    assert "still being removed from 2 of its clusters" in printed.err
    held = {"status": "False", "reason": "Removing", "message": "Widget w has the finalizer example.com/slow"}
    checked(a.send(outcome(a.order()) | {"applied": held}))
    scenario.api.restart()

    assert cli("works", "list").rows[1][6] == "Deleting"
    assert held["message"] in cli("works", "describe", "web", "-n", "shop").out
    assert "is being deleted" in cli.error("works", "wait", "web", "-n", "shop")
    error = cli.error("works", "remove", "web", "-n", "shop", "--wait", "--timeout", "0")
    assert f"a: {held['message']}; b: the cluster is unreachable" in error and "--orphan" in error
    scenario.answer("a")
    assert scenario.states() == {"b": "Removing"}
    assert "removed" in cli("works", "remove", "web", "-n", "shop", "--orphan", "--wait").out
    assert works_api.http.get(f"{works_api.root}/works/web").status_code == 404
    assert scenario.workers["b"].order()["action"] == "Orphan"


def test_a_deletion_says_what_earlier_moves_left_behind(scenario, cli):
    scenario.works_api.place(clusters=["a", "b"])
    scenario.release(1)
    scenario.answer("ab")
    scenario.works_api.place(clusters=["b"])
    scenario.settle()
    scenario.answer("a", kept=[{"kind": "PersistentVolumeClaim", "namespace": "shop", "name": "data\x1b[2J"}])
    for flags in (["--dry-run"], []):
        printed = cli("works", "remove", "web", "-n", "shop", *flags).err
        assert "a: PersistentVolumeClaim shop/data\\x1b[2J" in printed


def test_a_removal_that_an_agent_ignores_says_what_to_check(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    scenario.release(1)
    scenario.answer("a")
    scenario.works_api.delete()
    assert ["--enable work" in each["message"] for each in scenario.works_api.status()["clusters"]] == [False, True]


def test_it_goes_with_the_last_confirmation_or_cluster_and_at_once_if_no_agent_has_it(scenario):
    def exists(name):
        return scenario.api.http.get(f"{scenario.works_api.root}/works/{name}").status_code == 200

    scenario.api.declare("paper")
    for name in ("a", "b", "paper"):
        scenario.works_api.place(name, clusters=[name])
        scenario.works_api.put(config_map(name), name=name, placement=name)
        scenario.works_api.delete(name)
    assert [exists(name) for name in ("a", "b", "paper")] == [True, True, False]
    scenario.workers["a"].answer("a")
    assert not exists("a")
    checked(scenario.api.http.post("/v1/clusters/b:revoke"))
    wait_until(lambda: not exists("b"), "the work to go with its cluster")


def test_its_name_is_free_at_once_but_its_old_etag_is_not_valid(scenario):
    team = WorksApi(scenario.api.user("scheduler"))
    scenario.works_api.place(clusters=["a"])
    tag = {"If-Match": scenario.works_api.try_put(BINDING, definition("Widget")).headers["ETag"]}
    scenario.works_api.delete()
    assert scenario.works_api.try_put(config_map("web"), headers=tag).status_code == 412
    team.place(clusters=["a", "b"])
    work = team.put(config_map("web", v="2"))
    assert (work["deletedAt"], work["rights"]) == (None, "Team")
    assert scenario.versions() == "x2-"


def give_a_team_its_permissions(scenario):
    admin, team = WorksApi(scenario.api.http, "platform"), WorksApi(scenario.api.user("scheduler"))
    scenario.api.patch("a", labels={"env": "prod"})
    scenario.api.patch("c", labels={"env": "prod"})
    admin.place(labelSelector="env=prod")
    admin.put(BINDING, name="rbac")
    admin.put(config_map("unrelated"), name="other")
    team.place(labelSelector="env=prod")
    team.put(config_map("web"))
    for name in ("rbac", "other", "web"):
        scenario.answer("ac", name=name)
    return admin, team


def actions(scenario, *works):
    scenario.settle()
    return [(scenario.workers["a"].order(name) or {}).get("action") for name in works]


@pytest.mark.parametrize("cause", ["drain", "label"])
def test_a_teams_work_leaves_before_the_one_that_gives_it_permissions(scenario, cause):
    admin, _ = give_a_team_its_permissions(scenario)
    if cause == "drain":
        scenario.drain("a")
    else:
        scenario.api.patch("a", labels={"env": "prd"})
    assert actions(scenario, "rbac", "other", "web") == ["Apply", "Remove", "Remove"]
    status = admin.status("rbac")
    assert status["clusters"][0]["message"] == "it stays until work shop/web, which needs it, has left"
    assert condition(status, "Progressing")["reason"] == "HandingOver"
    outsider = WorksApi(scenario.api.user("viewer", namespaces=["platform"]), "platform")
    assert "shop/web" not in str(outsider.status("rbac"))
    scenario.answer("a")
    scenario.workers["a"].await_order(lambda order: order["action"] == "Remove", "rbac")


def test_deletions_are_ordered_too(scenario):
    admin, team = give_a_team_its_permissions(scenario)
    admin.put(definition("Widget"), name="operator")
    admin.put(named("example.com/v1", "Widget", "w"), name="widget")
    team.delete()
    for name in ("widget", "operator", "rbac"):
        admin.delete(name)
    scenario.api.restart()
    assert actions(scenario, "rbac", "web", "operator", "widget") == [None, "Remove", None, "Remove"]
    assert "work platform/widget" in admin.status("operator")["clusters"][0]["message"]
    for first, then in (("web", "rbac"), ("widget", "operator")):
        scenario.answer("a", name=first)
        scenario.workers["a"].await_order(lambda order: order["action"] == "Remove", then)


def test_two_works_that_need_each_other_do_not_wait_for_each_other(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    for name in ("one", "two"):
        scenario.works_api.put(definition(name.title()), named("example.com/v1", "Other", name), name=name)
    scenario.works_api.place(clusters=["b"])
    assert actions(scenario, "one", "two") == ["Apply", "Remove"]


def test_an_operator_outlasts_an_older_work_that_uses_its_kind(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    scenario.works_api.put(named("v1", "ServiceAccount", "app"), named("example.com/v1", "Widget", "w"), name="app")
    scenario.works_api.put(definition("Widget"), name="operator")
    scenario.works_api.place(clusters=["b"])
    assert actions(scenario, "app", "operator") == ["Remove", "Apply"]


def test_works_that_need_each_other_in_a_ring_all_leave(scenario):
    scenario.works_api.place(clusters=["a", "b"])
    for name, needed in ("xy", "yz", "zx"):
        provided = definition(name.upper())
        provided["spec"]["group"] = f"{name}.example.com"
        scenario.works_api.put(provided, named(f"{needed}.example.com/v1", needed.upper(), name), name=name)
    scenario.works_api.place(clusters=["b"])
    for _ in range(3):
        for name, action in zip("xyz", actions(scenario, *"xyz"), strict=True):
            if action == "Remove":
                scenario.answer("a", name=name)
    assert actions(scenario, *"xyz") == [None] * 3
