"""A small change to a large placement is decided, stored and delivered by its difference, with the same results."""

import asyncio
import io
import os
import random
from collections import Counter
from functools import partial

import pytest
from sqlalchemy import select

from registry.delivery import controller as work_controller
from registry.delivery import incremental, planner
from registry.delivery.reconciler import reconcile
from registry.fleet.dry_run import DryRun
from registry.scheduling import controller, difference, records
from registry.scheduling.quota_usage import reserved_by
from registry.server.backups import back_up, restore
from registry.server.settings import Storage
from registry.store.log import compact
from registry.store.tables import CHANGES, OBJECTS, REPLICAS
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import Worker, WorksApi, outcome
from tests.delivery.manifests import config_map, deployment

PLACEMENTS = {
    "all": {},
    "prod": {"labelSelector": "env=prod", "include": ["labels"], "minClusters": 6},
    "copies": {"replicas": 2, "division": "Duplicate", "requests": {"cpu": "1"}, "labelSelector": "!retired"},
    "fits": {"requests": {"cpu": "3"}, "clusterSets": ["default"]},
    "divided": {"replicas": 40, "labelSelector": "env"},
}


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(difference, "LARGE", 4)
    monkeypatch.setattr(records, "_DECISIONS_PER_PATCH", 3)
    monkeypatch.setattr(work_controller, "_SUMMARY_SECONDS", 0)
    monkeypatch.setattr(work_controller, "_TICK_SECONDS", 0.005)
    for module in (planner, incremental):
        monkeypatch.setattr(module, "ASSIGNMENTS_PER_TRANSACTION", 5)


def declared(name, cpu=8, **labels):
    return {"name": name, "labels": {"env": "prod"} | labels, "resources": {"available": {"cpu": str(cpu)}}}


def declare(api, *clusters):
    checked(api.http.post("/v1/clusters:import", json={"items": clusters}))


def rows(api, query):
    with api.core.fleet.database.begin_read() as connection:
        return connection.execute(query).all()


def execute(api, work):
    api.on_loop(partial(api.core.fleet.database.write, work))


def placements_of(api):
    return {key: record.model_dump() for key, record in api.registry.work_indexes.placements.items()}


def settle(api):
    """Waits for the controllers, and does none of their work."""

    async def quiet():
        works, revision = api.registry.work_controller, None
        while revision != api.core.fleet.revision or not (api.registry.scheduler.idle and works.idle):
            revision = api.core.fleet.revision
            await asyncio.sleep(0.002)

    api.on_loop(quiet)


class History:
    def __init__(self, api, seed):
        self.api, self.rng, self.works_api = api, random.Random(seed), WorksApi(api.http)
        self.names = [f"c{number}" for number in range(14)]
        self.added = 0
        api.add_set("other")
        declare(api, *map(declared, self.names))
        self.workers = [Worker(api.join(name)) for name in ("m1", "m2")]
        for name, rules in PLACEMENTS.items():
            self.works_api.place(name, **rules)
            self.release(name)

    def release(self, name=None):
        name = name or self.rng.choice(list(PLACEMENTS))
        override = {"labelSelector": "tier=a", "images": [{"from": "docker.io", "to": "mirror.example"}]}
        self.works_api.put(
            deployment("web", f"web:{self.rng.random()}"), name=name, placement=name, overrides=[override]
        )

    def add(self):
        self.added += 1
        self.names.append(f"new{self.added}")
        declare(self.api, declared(self.names[-1], self.rng.choice([1, 8])))

    def remove(self):
        checked(self.api.http.delete(f"/v1/clusters/{self.names.pop(self.rng.randrange(len(self.names)))}"))

    def label(self):
        key, values = self.rng.choice([("env", ["prod", "dev"]), ("tier", ["a", "b"]), ("retired", ["yes", None])])
        self.api.patch(self.rng.choice([*self.names, "m1", "m2"]), labels={key: self.rng.choice(values)})

    def taint(self):
        effects = self.rng.choice([[], [], ["NoSchedule"], ["NoExecute"]])
        self.api.patch(self.rng.choice([*self.names, "m1"]), taints=[{"key": "t", "effect": each} for each in effects])

    def resize(self):
        self.api.declare(self.rng.choice(self.names), resources={"available": {"cpu": self.rng.choice("0289")}})

    def regroup(self):
        self.api.patch(self.rng.choice(self.names), clusterSet=self.rng.choice(["default", "other"]))

    def answer(self):
        worker = self.rng.choice(self.workers)
        if orders := worker.poll()["items"]:
            checked(worker.send(*(outcome(order, available=self.rng.random() < 0.8) for order in orders)))

    def step(self):
        chances = {self.add: 4, self.remove: 2, self.label: 7, self.taint: 3, self.resize: 3, self.regroup: 1}
        chances |= {self.answer: 4, self.release: 1}
        for action in self.rng.choices(list(chances), list(chances.values()), k=self.rng.choice([1, 1, 3])):
            action()
        settle(self.api)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DELIVERY_SEEDS", "2"))))
def test_reconciling_some_clusters_gives_what_a_full_reconcile_does(sqlite_api, monkeypatch, seed):
    api, shortcuts, mismatches = sqlite_api, Counter(), []
    fleet, indexes, placements = api.core.fleet, api.registry.work_indexes, api.registry.placements
    full, reservations = placements._reconciler, placements._reconciler.state
    some_clusters, some_assignments = controller.reconcile_clusters, work_controller.reconcile_some

    def placement_both_ways(state, record, clusters, now, revision):
        quick = some_clusters(state, record, clusters, now, revision)
        if quick and quick is not record:
            shortcuts["placement"] += 1
            expected = full.reconcile(record, now, revision)
            # A change that the controller has yet to hear of shows only in the full reconcile.
            unheard = (
                expected.set_of.items() ^ quick.set_of.items()
            ) or expected.status.decisions != quick.status.decisions
            if not unheard:
                shortcuts["compared"] += 1
                if quick.replace(difference=None) != expected.replace(difference=None):
                    mismatches.append((quick, expected))
        return quick

    def counted(tx, **arguments):
        left = some_assignments(tx, **arguments)
        shortcuts["backlog" if arguments["pending"].backlog else "work"] += left is not None and bool(tx.changes)
        return left

    monkeypatch.setattr(controller, "reconcile_clusters", placement_both_ways)
    monkeypatch.setattr(work_controller, "reconcile_some", counted)

    def reconcile_everything(tx):
        for key, record in list(indexes.placements.items()):
            assert full.reconcile(record, tx.now, tx.revision) is record, key
            assert {name for name, keys in placements.by_cluster.items() if key in keys} == record.set_of.keys()
            reconcile(tx, indexes, key)
        copies = indexes.placements["shop/copies"]
        assert reservations._by_cluster.keys() == copies.set_of.keys()
        assert reservations.quota_usage._totals["shop"] == reserved_by(copies)

    history = History(api, seed)
    for _ in range(50):
        history.step()
        api.on_loop(partial((dry_run := DryRun(fleet)).write, reconcile_everything))
        assert [(change.old, change.new) for change in dry_run.changes] == []
    assert not mismatches
    assert min(shortcuts["compared"], shortcuts["work"]) >= 10, shortcuts
    assert shortcuts["backlog"] >= len(PLACEMENTS), "the first releases alone have one each"


def test_patches_are_followed_replayed_loaded_and_restored(serve, database_url, tmp_path):
    api = serve(database_url=database_url)
    api.clock.advance(1)  # The older one leads.
    replica = serve(database_url=database_url)
    fleet, works_api, versions = api.core.fleet, WorksApi(api.http), []
    fleet.feed.subscribe(lambda changes: versions.extend(each for each in changes if each.kind is records.PLACEMENT))
    declare(api, *(declared(f"c{number}") for number in range(15)))
    for name in ("web", "web2"):
        works_api.place(name, labelSelector="env=prod", include=["labels"])
    for number in range(9):
        if number % 3:
            api.patch(f"c{number}", labels={"env": "dev"} if number % 3 == 1 else {"tier": "a"})
        else:
            declare(api, declared(f"new{number}"))
        settle(api)
    checked(api.http.delete(f"{works_api.root}/placements/web2"))
    stored = placements_of(api)

    logged = [after for (after,) in rows(api, select(CHANGES.c.after).where(CHANGES.c.key == "shop/web"))]
    patches = [each for each in logged if each.startswith(b'{"since"')]
    assert 2 <= len(logged) - len(patches) <= 3, "it is stored whole once in a while"
    assert max(each.count(b'"cluster"') for each in patches) == 1
    kept = [key for (key,) in rows(api, select(OBJECTS.c.key).where(OBJECTS.c.kind == "Placement/patch"))]
    count = api.registry.work_indexes.placements["shop/web"].patch_number
    assert sorted(kept) == [f"shop/web@{number + 1}" for number in range(count)] != []
    replica.on_loop(replica.core.fleet.follower.catch_up)
    assert placements_of(replica) == stored
    replica.stop()

    execute(api, partial(compact, before=0, keep_at_most=fleet.revision - versions[3].revision))
    api.restart()
    assert placements_of(api) == stored
    for start in (3, 8, len(versions) - 3):
        replayed, since = [], versions[start].revision
        while since < api.core.fleet.revision:
            changes, since = api.on_loop(partial(api.core.fleet.feed.read, since, ["Placement"]))
            replayed += changes
        assert list(map(as_sent, replayed)) == list(map(as_sent, versions[start + 1 :]))

    backup, copy = io.BytesIO(), tmp_path / "copy"
    asyncio.run(back_up(Storage(data_dir=tmp_path / "data", database_url=database_url), backup))
    copy.mkdir()
    (copy / "sealing.key").write_bytes((tmp_path / "data/sealing.key").read_bytes())
    asyncio.run(restore(Storage(data_dir=copy), backup, "the backup", force=False))
    assert placements_of(serve(copy)) == stored


def as_sent(change):
    return change.revision, *(side and (side.to_wire().encode(), side.set_of) for side in (change.old, change.new))


def test_no_patch_is_written_while_a_replica_of_the_first_release_serves(sqlite_api):
    api, now = sqlite_api, sqlite_api.clock.now()
    old = {"id": "old", "started_at": now + 1, "flushed_at": now, "log_format": None}
    declare(api, *(declared(f"c{number}") for number in range(15)))
    WorksApi(api.http).place()

    def add_is_a_patch(name):
        declare(api, declared(name))
        settle(api)
        latest = select(CHANGES.c.after).where(CHANGES.c.kind == "Placement").order_by(CHANGES.c.revision.desc())
        return rows(api, latest)[0].after.startswith(b'{"since"')

    execute(api, lambda connection: connection.execute(REPLICAS.insert().values(old)))
    api.restart()
    assert not add_is_a_patch("during")
    execute(api, lambda connection: connection.execute(REPLICAS.delete().where(REPLICAS.c.id == "old")))
    assert add_is_a_patch("after")
    stored = placements_of(api)
    api.restart()
    assert placements_of(api) == stored


@pytest.mark.parametrize("limit", ["MAX_ASSIGNMENTS_PER_NAMESPACE", "MAX_ADMIN_ASSIGNMENTS_PER_NAMESPACE"])
def test_a_namespace_has_a_limit_of_assignments_for_teams_and_one_for_admins(sqlite_api, monkeypatch, limit):
    monkeypatch.setattr(f"registry.delivery.indexes.{limit}", 12)
    api, team = sqlite_api, sqlite_api.user("scheduler")
    limited, unlimited = (api.http, team) if "ADMIN" in limit else (team, api.http)
    works_api, other = WorksApi(limited), WorksApi(limited, "other")
    declare(api, *(declared(f"c{number}") for number in range(8)))
    for each in (works_api, other):
        each.place()
        each.put(config_map("web"))
        each.until(lambda status: status["summary"]["updated"] == 8)
    refused = works_api.try_put(config_map("more"), name="more")
    assert (refused.status_code, refused.json()["code"]) == (409, "TooManyAssignments")
    WorksApi(unlimited).place("apart")
    WorksApi(unlimited).put(name="apart", placement="apart")
    works_api.until(lambda status: status["summary"]["updated"] == 8, "apart")

    works_api.place("few", clusters=["c0"])
    works_api.put(config_map("more"), name="more", placement="few")
    works_api.place("few")
    summary = works_api.until_reason("Progressing", "TooManyAssignments", "more")["summary"]
    assert (summary["clusters"], summary["updated"], summary["heldBack"]) == (8, 4, 4)
    works_api.put(config_map("more", v="2"), name="more", placement="few")

    works_api.delete()
    wait_until(lambda: works_api.status("more")["summary"]["updated"] == 8, "the freed assignments to be used")
