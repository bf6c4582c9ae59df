"""A large placement is seldom reconciled in full, so a change that its controller misses would stay missed."""

import asyncio
import io
import time

from registry.fleet.dry_run import DryRun
from registry.fleet.follower import Update
from registry.fleet.write_queue import current_flow
from registry.scheduling.controller import PlacementController
from registry.scheduling.difference import Difference
from registry.scheduling.records import PLACEMENT
from registry.server.backups import back_up, restore
from registry.server.settings import Storage
from registry.store.log import Mark
from testbed.processes import wait_until
from tests.delivery.harness import WorksApi
from tests.delivery.manifests import config_map
from tests.scheduling.test_large_placements import declare, declared, settle


def chosen(api, name="web"):
    return set(api.registry.work_indexes.placements[f"shop/{name}"].set_of)


def test_a_restore_finishes_what_the_controllers_had_yet_to_do(sqlite_api, monkeypatch, tmp_path):
    api, works_api, backup = sqlite_api, WorksApi(sqlite_api.http), io.BytesIO()
    storage, works = Storage(data_dir=tmp_path / "data"), api.registry.work_controller
    declare(api, declared("a"))
    for name in ("web", "db"):
        works_api.place(name)
        works_api.put(config_map(name), name=name, placement=name)
    settle(api)
    with monkeypatch.context() as behind:
        behind.setattr(PlacementController, "on_changes", lambda *_: None)
        behind.setattr(works, "_running", False)
        declare(api, declared("b"))
        works_api.place("db")
        assert (chosen(api), chosen(api, "db")) == ({"a"}, {"a", "b"})
        asyncio.run(back_up(storage, backup))

    asyncio.run(restore(storage, backup, "the backup", force=True))
    api.on_loop(api.core.fleet.follower.catch_up)
    settle(api)
    assert chosen(api) == {"a", "b"}
    assert [works_api.status(name)["summary"]["updated"] for name in ("web", "db")] == [2, 2]


def test_a_cluster_that_changes_back_before_it_is_checked_is_chosen_again(sqlite_api, monkeypatch):
    api, check, gate = sqlite_api, PlacementController._enqueue_affected, []
    declare(api, declared("a"), declared("b"))
    WorksApi(api.http).place(labelSelector="env=prod")
    settle(api)

    async def slow_check(*arguments):
        gate.append(event := asyncio.Event())
        await event.wait()
        await check(*arguments)

    async def finish_check():
        gate[0].set()

    with monkeypatch.context() as busy:
        busy.setattr(PlacementController, "_enqueue_affected", slow_check)
        api.patch("a", labels={"other": "yes"})
        wait_until(lambda: gate, "the check to begin")
    api.patch("b", labels={"env": "dev"})
    wait_until(lambda: chosen(api) == {"a"}, "b to be left")
    api.patch("b", labels={"env": "prod"})
    api.on_loop(finish_check)
    settle(api)
    assert chosen(api) == {"a", "b"}


def test_a_batch_that_the_writer_decides_again_loses_no_placement(sqlite_api, monkeypatch):
    api, fleet = sqlite_api, sqlite_api.core.fleet
    declare(api, declared("a"))
    WorksApi(api.http).place()
    settle(api)

    async def write(decide):
        if current_flow.get().name == "scheduling":  # As when another write of its group could not be stored.
            await DryRun(fleet.writer).write(decide)
        return await fleet.writer.write(decide)

    monkeypatch.setattr(fleet, "write", write)
    declare(api, declared("b"))
    settle(api)
    assert chosen(api) == {"a", "b"}


def test_a_reload_does_not_trust_a_difference_from_another_history(sqlite_api):
    api, fleet = sqlite_api, sqlite_api.core.fleet
    declare(api, declared("a"), declared("b"))
    WorksApi(api.http).place()
    settle(api)

    async def reload():
        """In the other history, the same revision was a version that had only one of the clusters."""
        snapshot = {name: dict(table.items()) for name, table in fleet._view.tables.items()}
        ours = fleet.table(PLACEMENT)["shop/web"]
        snapshot[PLACEMENT.name][ours.key] = ours.replace(
            revision=fleet.revision + 1,
            status=ours.status.replace(decisions=[each for each in ours.status.decisions if each.cluster == "a"]),
            set_of={"a": "default"},
            difference=Difference(since=ours.revision, removed={}, inserted={}),
        )
        fleet.follower.apply(Update(Mark(fleet.revision + 1, None), 0, time.monotonic(), [], snapshot))
        return set(api.registry.placements.by_cluster)

    assert api.on_loop(reload) == {"a"}
