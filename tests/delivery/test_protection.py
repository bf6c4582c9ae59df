"""`protect`, and the confirmation of removals."""

import pytest
import yaml

from testbed.http import checked
from tests.delivery.harness import WorksApi, WorkScenario, condition
from tests.delivery.manifests import config_map
from tests.delivery.test_commands import APPLY
from tests.delivery.test_commands import cli as cli
from tests.delivery.test_commands import offline as offline
from tests.delivery.test_commands import sqlite_api as sqlite_api
from tests.delivery.test_order import is_removal, put


def confirm(works_api, **body):
    return works_api.http.post(f"{works_api.root}/works/web:confirm-removals", json=body or None)


def unconfirmed(works_api):
    status = works_api.status()
    names = [each["cluster"] for each in status["clusters"] if each["unconfirmed"]]
    assert status["summary"]["unconfirmed"] == len(names)
    return names


@pytest.fixture
def scenario(sqlite_api):
    """A protected work on a and b, of three clusters."""
    scenario = WorkScenario(sqlite_api)
    for name in "ab":
        sqlite_api.patch(name, labels={"env": "prod"})
    scenario.works_api.place(labelSelector="env=prod")
    put(scenario.works_api, "web", protect=True)
    scenario.answer("ab")
    return scenario


def test_a_confirmation_covers_only_what_is_pending(scenario):
    api, works_api = scenario.api, scenario.works_api
    checked(confirm(works_api))
    preview = checked(api.http.patch("/v1/clusters/a?dryRun=true", json={"labels": {"env": "prd"}})).json()
    assert (preview["removals"], preview["protected"]) == ([], [{"namespace": "shop", "work": "web", "cluster": "a"}])
    api.patch("a", labels={"env": "prd"})
    assert (scenario.versions(), unconfirmed(works_api)) == ("11-", ["a"])
    assert condition(works_api.status(), "Progressing")["reason"] == "AwaitingConfirmation"
    assert confirm(works_api, clusters=["a", "b"]).json()["code"] == "NotPending"
    assert confirm(WorksApi(api.user("scheduler"))).status_code == 403

    # Confirmed, but called off while it waits for its replacement.
    api.patch("c", labels={"env": "prod"})
    scenario.settle()
    checked(confirm(works_api))
    assert (scenario.versions(), unconfirmed(works_api)) == ("111", [])
    for env in ("prod", "prd"):
        api.patch("a", labels={"env": env})
        scenario.settle()
    scenario.answer("c")
    assert (scenario.versions(), unconfirmed(works_api)) == ("111", ["a"])

    api.patch("b", labels={"env": "prd"})
    scenario.settle()
    checked(confirm(works_api, clusters=["b"]))
    assert (scenario.versions(), unconfirmed(works_api)) == ("1x1", ["a"])
    audit = checked(api.http.get("/v1/audit")).json()["items"]
    assert sorted(each["detail"] for each in audit if each["action"] == "confirm-removals") == ["from a", "from b"]


def test_no_edit_removes_it_unasked(scenario):
    works_api = scenario.works_api
    checked(works_api.http.delete(f"{works_api.root}/placements/web"))
    assert scenario.versions() == "11-"
    works_api.place(replicas=0)
    assert (scenario.versions(), unconfirmed(works_api)) == ("11-", ["a", "b"])

    works_api.place("other", clusters=["b", "c"])
    put(works_api, "web", "2", placement="other", rollout={"handoverSeconds": 0})
    scenario.answer("bc")
    assert (scenario.versions(), unconfirmed(works_api)) == ("122", ["a"])
    works_api.place("other", clusters=["c"])
    assert scenario.versions() == "1x2", "b has a spec without protection"


def test_a_deletion_waits_for_its_own_confirmation_and_can_be_called_off(scenario):
    works_api, (a, b, _) = scenario.works_api, scenario.workers.values()
    works_api.place(clusters=["b", "c"])
    scenario.settle()
    checked(confirm(works_api))
    works_api.delete()
    assert (scenario.versions(), unconfirmed(works_api)) == ("---", ["a", "b", "c"])

    works_api.place(clusters=["b"])
    put(works_api, "web", "2")
    assert (scenario.versions(), unconfirmed(works_api)) == ("-2-", ["a", "c"])
    checked(confirm(works_api))
    assert "keepData" not in a.await_order(is_removal) and not is_removal(b.order())

    put(works_api, "web", "3", protect=True)
    works_api.delete(orphan=True)
    assert b.order()["action"] == "Orphan"


def test_the_commands_say_what_is_protected(cli, sqlite_api):
    scenario = WorkScenario(sqlite_api, "a")
    works_api, a = scenario.works_api, scenario.workers["a"]
    works_api.place()
    put(works_api, "db")
    applied = cli(*APPLY, "-", "--protect", "--depends-on", "db", stdin=yaml.safe_dump(config_map("web")))
    assert "clusters wait for work shop/db to be available" in applied.err
    assert (works_api.get()["spec"]["protect"], works_api.get()["spec"]["dependsOn"]) == (True, ["db"])
    a.answer("db"), a.answer()
    dropping = yaml.safe_dump_all([config_map("web"), {"rollout": {}}])
    assert "drops the work's protect" in cli(*APPLY, "-", "--dry-run", stdin=dropping).err
    assert "PROTECTED, SO KEPT ON" in cli("works", "remove", "web", "-n", "shop", "--dry-run").out
    assert "nothing to confirm" in cli("works", "confirm-removals", "web", "-n", "shop").err

    drain = cli("drain", "a", code=3)
    assert "still runs protected works, which leave after `works confirm-removals`: shop/web" in drain.err
    assert "still runs works that others on it need: shop/db" in drain.err

    removed = cli("works", "remove", "web", "-n", "shop")
    assert not removed.out and "works confirm-removals web -n shop" in removed.err
    assert "works confirm-removals" in cli.error("works", "remove", "web", "-n", "shop", "--wait")
    assert cli("works", "confirm-removals", "web", "-n", "shop").out == "work shop/web may leave a\n"
    assert is_removal(a.order())
