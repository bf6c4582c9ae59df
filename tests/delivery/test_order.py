"""The order in which works reach and leave a cluster: `dependsOn` and add-ons.

The controller must act by itself here, so these wait for orders, and `settle` only before saying that none comes.
"""

import pytest

from registry.schema.works import ADD_ON_WAIT_SECONDS
from testbed.http import checked
from tests.delivery.harness import Worker, WorksApi, WorkScenario, condition, first
from tests.delivery.manifests import config_map


def put(works_api, name, v="1", placement="web", **fields):
    return works_api.put(config_map(name, v=v), name=name, placement=placement, **fields)


def told(scenario, worker):
    """All that the cluster is told, once nothing more is to come."""
    scenario.settle()
    return {each["name"]: each["action"] for each in worker.poll()["items"]}


def progressing(works_api, name):
    found = condition(works_api.status(name), "Progressing")
    return found["reason"], found["message"]


def is_removal(order):
    return order["action"] == "Remove"


def drained(api, cluster):
    works = checked(api.http.get(f"/v1/clusters/{cluster}/drain-preview")).json()["works"]
    return {each["name"]: each["outcome"] for each in works}


def test_each_cluster_gets_a_work_after_its_dependencies(sqlite_api):
    scenario = WorkScenario(sqlite_api, "ab")
    works_api, (a, b) = scenario.works_api, scenario.workers.values()
    works_api.place()
    put(works_api, "app", dependsOn=["db"])
    assert progressing(works_api, "app") == (
        "AwaitingDependencies",
        "clusters wait for work shop/db, which does not exist",
    )
    put(works_api, "db")
    a.answer("db", available=False)
    assert told(scenario, a) == {"db": "Apply"}
    status = works_api.status("app")
    assert (status["summary"]["updated"], status["summary"]["heldBack"]) == (0, 2)
    assert status["clusters"][0]["message"] == "it waits for work shop/db to be available"

    a.answer("db")
    a.answer("app")
    assert told(scenario, b) == {"db": "Apply"}
    b.answer("db")
    b.answer("app")
    works_api.until_true("Available", "app")

    # A new spec waits too, and takes no turn meanwhile. A rollback does not wait.
    a.answer("db", available=False)
    put(works_api, "app", "2", dependsOn=["db"], rollout={"maxClusters": 1})
    b.answer("app")
    assert [first(each.order("app"))["data"]["v"] for each in (a, b)] == ["1", "2"]
    assert progressing(works_api, "app")[0] == "AwaitingDependencies"
    a.answer("db")
    a.await_order(lambda order: first(order)["data"]["v"] == "2", "app")
    a.answer("db", available=False)
    checked(works_api.http.post(f"{works_api.root}/works/app:rollback"))
    a.await_order(lambda order: first(order)["data"]["v"] == "1", "app")


def test_a_rollout_does_not_time_out_on_a_cluster_that_was_sent_nothing(sqlite_api):
    scenario = WorkScenario(sqlite_api, "a")
    works_api, a = scenario.works_api, scenario.workers["a"]
    works_api.place()
    put(works_api, "db")
    put(works_api, "app", dependsOn=["db"], rollout={"maxClusters": 1, "timeoutSeconds": 5})
    scenario.pass_time(8, alive="a")
    scenario.settle()
    assert progressing(works_api, "app")[0] == "AwaitingDependencies"
    a.answer("db")
    a.await_order(name="app")
    assert works_api.status("app")["summary"]["failed"] == 0


def test_a_drain_and_a_deletion_remove_works_in_reverse(sqlite_api):
    scenario = WorkScenario(sqlite_api, "ab")
    works_api, (a, b) = scenario.works_api, scenario.workers.values()
    works_api.place(maxClusters=1, prefer=[{"weight": 1, "labelSelector": "first"}], clusters=["a"])
    chain = {"db": [], "api": ["db"], "app": ["shop/api"]}
    for name, dependencies in chain.items():
        put(works_api, name, dependsOn=dependencies)
        a.answer(name)
    works_api.place(maxClusters=1)
    scenario.drain("a")
    for name in chain:
        assert told(scenario, a) == dict.fromkeys(chain, "Apply") and list(told(scenario, b))[-1] == name
        b.answer(name)
    for name in reversed(chain):
        a.await_order(is_removal, name)
        assert list(told(scenario, a).values()).count("Remove") == 1
        a.answer(name)

    works_api.delete("db")
    assert told(scenario, b) == {"api": "Apply", "app": "Apply"}
    assert works_api.status("db")["clusters"][0]["message"] == "it stays until work shop/api, which needs it, has left"
    put(works_api, "db", "2")
    assert first(b.order("db"))["data"]["v"] == "2", "putting it again calls the deletion off"

    works_api.delete("db"), works_api.delete("api")
    put(works_api, "app")
    b.await_order(is_removal, "api")
    assert "db" not in told(scenario, b)
    b.answer("api")
    b.await_order(is_removal, "db")


def test_a_cycle_is_refused(sqlite_api):
    works_api = WorksApi(sqlite_api.http)
    put(works_api, "one", dependsOn=["two"])
    put(works_api, "two", dependsOn=["three"])
    for dependency, detail in (
        ("three", "work shop/three cannot depend on itself"),
        ("one", "shop/three -> shop/one -> shop/two -> shop/three"),
    ):
        refused = works_api.try_put(name="three", dependsOn=[dependency]).json()
        assert refused["code"] == "DependencyCycle" and detail in refused["detail"]
    works_api.place()
    spec = {"placement": "web", "manifests": [], "dependsOn": ["one"]}
    assert works_api.http.post(f"{works_api.root}/works/three:preview", json=spec).json()["code"] == "DependencyCycle"


def test_a_team_learns_nothing_of_another_teams_work_and_cannot_keep_it(sqlite_api):
    scenario = WorkScenario(sqlite_api, "a")
    a, platform = scenario.workers["a"], WorksApi(sqlite_api.http, "platform")
    shop, bank = (WorksApi(sqlite_api.user("scheduler", namespaces=[each]), each) for each in ("shop", "bank"))
    for each in (shop, bank, platform):
        each.place()
    put(shop, "spy", dependsOn=["bank/vault"])
    before = shop.status("spy")
    put(bank, "vault", dependsOn=["shop/spy"])  # Not a cycle, or the refusal would tell of the other work.
    put(bank, "vault")
    a.answer("vault")
    assert "spy" not in told(scenario, a) and shop.status("spy") == before
    bank.delete("vault")
    assert is_removal(a.order("vault"))

    put(shop, "app", dependsOn=["platform/certs"])
    put(platform, "certs")
    a.answer("certs")
    a.await_order(name="app")


@pytest.mark.parametrize("broken", [False, True])
def test_a_new_cluster_gets_its_add_ons_first_but_waits_only_so_long(sqlite_api, broken):
    scenario = WorkScenario(sqlite_api, "")
    shop, platform = scenario.works_api, WorksApi(sqlite_api.http, "platform")
    shop.place(priority=100), platform.place(addon=True)
    put(shop, "app"), put(platform, "certs"), put(platform, "ingress", dependsOn=["certs"])
    new = Worker(sqlite_api.join("new"))
    new.answer("certs")
    new.answer("ingress", available=False, degraded=broken)
    assert told(scenario, new).keys() == {"certs", "ingress"}
    assert shop.status("app")["clusters"][0]["message"] == "it waits for the cluster's add-ons"
    if broken:
        sqlite_api.pass_time(ADD_ON_WAIT_SECONDS, alive=[new.member])
    else:
        new.answer("ingress")
    new.await_order(name="app")
    put(shop, "later")
    assert new.order("later")


def test_a_teams_add_on_delays_only_that_team_and_never_what_it_depends_on(sqlite_api):
    scenario = WorkScenario(sqlite_api, "a")
    shop, bank = (WorksApi(sqlite_api.user("scheduler", namespaces=[each]), each) for each in ("shop", "bank"))
    shop.place(), bank.place(), shop.place("base", addon=True)
    put(shop, "agent", placement="base", dependsOn=["config"])
    put(shop, "app"), put(shop, "config"), put(bank, "vault")
    assert told(scenario, scenario.workers["a"]).keys() == {"config", "vault"}


def test_a_drain_leaves_add_ons_and_does_not_wait_for_what_they_need(sqlite_api):
    scenario = WorkScenario(sqlite_api, "a")
    works_api, a = scenario.works_api, scenario.workers["a"]
    works_api.place(), works_api.place("base", addon=True)
    put(works_api, "store"), put(works_api, "app"), put(works_api, "logs", placement="base", dependsOn=["store"])
    for name in ("store", "logs", "app"):
        a.answer(name)
    assert drained(sqlite_api, "a") == {"app": "Leaves", "logs": "Tolerates", "store": "Needed"}
    scenario.drain("a")
    assert told(scenario, a) == {"app": "Remove", "logs": "Apply", "store": "Apply"}
    a.answer("app")
    assert drained(sqlite_api, "a") == {"logs": "Tolerates", "store": "Needed"}
