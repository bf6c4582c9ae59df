"""What becomes of works when the registry is restored, with members that say what they are told to."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.cli.main import run
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import WorkScenario, holds, outcome
from tests.delivery.manifests import config_map
from tests.services.publishing import back_up, restore


class Story:
    """`shop/web` is on a at the backup, and has moved to b by the time of the restore."""

    def __init__(self, api, file):
        self.api, self.file, self.scenario = api, file, WorkScenario(api)
        self.works_api, (self.a, self.b, self.c) = self.scenario.works_api, self.scenario.workers.values()
        self.works_api.place(clusters=["a"])
        self.works_api.put(config_map("web"))
        self.a.answer()
        back_up(api, file)
        self.works_api.place(clusters=["b"])
        self.issued_at = self.b.await_order()["issuedAt"]

    def restore(self):
        restore(self.api, self.file)
        self.api.on_loop(self.api.core.fleet.follower.catch_up)

    def hold(self, worker, *works, issued_at=None):
        held = [
            dict(zip(("namespace", "name"), work.split("/"), strict=True), issuedAt=issued_at or self.issued_at)
            for work in works
        ]
        checked(worker.http.post("/v1/agent/works/status", json={"items": [], "held": held}))

    def strays(self, http=None, **params):
        self.api.on_loop(self.api.registry.stray_controller.check)
        page = checked((http or self.api.http).get("/v1/works/strays", params=params)).json()
        found = [(each["cluster"], each["name"], each["reason"]) for each in page["items"]]
        return found + (self.strays(http, **params | {"continue": page["continue"]}) if page["continue"] else [])


@pytest.fixture
def story(sqlite_api, tmp_path):
    return Story(sqlite_api, tmp_path / "backup")


def test_a_waiting_agent_gets_the_restored_spec_and_its_old_status_does_not_count(story):
    story.works_api.put(config_map("web"), config_map("added"))
    before = story.a.poll()
    assert "listHeld" not in before
    with ThreadPoolExecutor() as threads:
        polls = [threads.submit(each.poll, cursor=each.poll()["cursor"], waitSeconds=50) for each in (story.a, story.c)]
        wait_until(lambda: len(story.api.registry.assignment_feed._notifier._waiters) == 2, "both to wait")
        story.restore()
        on_a, on_c = (poll.result(20) for poll in polls)
    assert (on_a["fromStart"], len(on_a["items"][0]["objects"]), on_c["listHeld"]) == (True, 1, True)
    assert not holds(story.works_api.status(), "Applied")
    story.a.answer()
    assert holds(story.works_api.status(), "Applied")


def test_a_stray_is_shown_and_goes_only_once_it_is_replaced(story, capsys):
    story.restore()
    story.hold(story.a, "shop/web")
    story.hold(story.b, "shop/web", "bank/ledger")
    story.hold(story.c, "shop/web", issued_at=1)
    earlier_namesake, unknown = ("c", "web", "UnknownWork"), ("b", "ledger", "UnknownWork")
    story.a.answer(available=False)
    assert story.strays(limit=1) == [unknown, ("b", "web", "AwaitingReplacement"), earlier_namesake]
    assert (story.works_api.status()["strayClusters"], story.b.order()) == (["b"], None)
    assert story.strays(story.api.user("viewer", namespaces=["bank"])) == [unknown]
    assert story.strays(story.api.user("viewer", clusterSets=[])) == []

    story.a.answer()
    assert story.strays() == [unknown, earlier_namesake]
    order = story.b.order()
    assert (order["action"], order["keepData"], "objects" in order, story.c.order()) == ("Remove", True, False, None)
    assert run(["works", "strays", f"--data-dir={story.api.settings.data_dir}"]) == 0
    assert "ledger" in capsys.readouterr().out

    ledger = "/v1/namespaces/bank/works/ledger"
    assert story.api.user("scheduler").delete(ledger).status_code == 404
    checked(story.api.http.delete(ledger))
    assert story.b.order("ledger")["action"] == "Remove"
    checked(story.api.http.delete("/v1/clusters/c"))
    assert story.strays() == []


@pytest.mark.parametrize("agent_lists", [True, False])
def test_deleting_the_work_removes_it_from_a_cluster_that_the_restore_forgot(story, agent_lists):
    cursors = {each: each.poll()["cursor"] for each in (story.b, story.c)}
    story.restore()
    for worker, cursor in cursors.items():
        worker.poll(cursor=cursor)
    assert story.strays() == [("b", None, "AgentTooOld")]
    if agent_lists:
        story.hold(story.b, "shop/web")
        assert story.strays() == [("b", "web", "AwaitingReplacement")]
    story.works_api.delete()
    story.a.answer()
    assert (story.b.order()["action"], story.c.order()) == ("Remove", None)
    assert story.works_api.get()["deletedAt"]
    story.b.answer()
    assert story.api.http.get(f"{story.works_api.root}/works/web").status_code == 404


def test_a_removal_from_the_backup_is_issued_again_only_once_the_work_is_replaced(story):
    story.b.answer()
    removal = story.a.await_order(lambda order: order["action"] == "Remove")
    back_up(story.api, story.file)
    story.api.clock.advance(1)
    story.restore()
    # The work went back to a meanwhile, so its agent ignores the removal, and calls it done.
    assert story.a.order()["issuedAt"] == removal["issuedAt"]
    story.hold(story.a, "shop/web", issued_at=story.api.clock.now())
    story.a.send(outcome(removal))
    assert story.strays() == [("a", "web", "AwaitingReplacement")]
    story.b.answer()
    assert (story.strays(), story.a.order()["issuedAt"]) == ([], story.api.clock.now())


def test_a_deletion_in_the_backup_spares_a_work_that_was_put_again_since(story):
    story.b.answer()
    story.works_api.delete()
    story.b.await_order(lambda order: order["action"] == "Remove")
    story.b.answer()
    back_up(story.api, story.file)  # The deletion still waits for a.
    story.api.clock.advance(2)
    story.restore()
    story.hold(story.b, "shop/web", issued_at=story.api.clock.now())
    assert (story.strays(), story.b.order()) == ([("b", "web", "UnknownWork")], None)
