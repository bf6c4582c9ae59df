"""Faults between one process and its database, where the test must hold the clock or reach inside."""

import asyncio
import threading
import time

import pytest
from sqlalchemy import select

from registry.fleet import follower
from registry.fleet.clock import Clock
from registry.fleet.fleet import Fleet
from registry.fleet.heartbeats import HeartbeatTracker
from registry.fleet.records import CLUSTER_SET, ClusterSetRecord
from registry.store.database import DatabaseUnavailable
from registry.store.tables import AUDIT, CHANGES, COUNTER, OBJECTS, REPLICAS
from testbed.processes import wait_until
from tests.fixtures.registry import LEASE


def names(api):
    response = api.http.get("/v1/clusters")
    return response.is_success and [cluster["name"] for cluster in response.json()["items"]]


def add_set(name):
    return lambda tx: tx.put(CLUSTER_SET, name, ClusterSetRecord(name=name))


def test_a_commit_whose_answer_is_lost_is_a_503_and_then_shows(postgres, proxy, serve):
    api = serve(database_url=proxy.through(postgres.create_database()))
    proxy.lose_commit_reply(b"in-doubt")
    response = api.http.post("/v1/clusters:import", json={"items": [{"name": "in-doubt"}]})
    assert (response.status_code, "may or may not" in response.text) == (503, True)
    wait_until(lambda: names(api) == ["in-doubt"], "the write to show")
    api.declare("next")
    assert api.cluster("next")["revision"] > api.cluster("in-doubt")["revision"]


def test_a_caller_that_gives_up_leaves_no_lock_behind(api):
    database, release = api.core.fleet.database, threading.Event()

    def linger(connection):
        connection.execute(select(COUNTER).with_for_update())
        release.wait()

    with pytest.raises(DatabaseUnavailable):
        api.on_loop(lambda: database.write(linger, seconds=0.2))
    release.set()
    api.declare("a")
    wait_until(lambda: not database.engine.pool.checkedout(), "every connection to be given back")


def test_a_rush_of_slow_reads_does_not_stop_writes_or_the_view(sqlite_api):
    fleet, release = sqlite_api.core.fleet, threading.Event()

    async def write_during_the_rush():
        rush = [asyncio.create_task(fleet.database.read(lambda _: release.wait())) for _ in range(50)]
        try:
            await asyncio.sleep(0)
            await fleet.write(add_set("a"))
            await fleet.follower.catch_up()
            return sum(read.done() for read in rush)
        finally:
            release.set()
            await asyncio.gather(*rush)

    assert sqlite_api.on_loop(write_during_the_rush) == 0


def test_a_write_that_cannot_be_stored_fails_alone(postgres, serve):
    api = serve(database_url=postgres.create_database())
    fleet = api.core.fleet

    async def write_together():
        return await asyncio.gather(*(fleet.write(add_set(name)) for name in "a\0b"), return_exceptions=True)

    assert [type(each).__name__ for each in api.on_loop(write_together)] == [
        "ClusterSetRecord",
        "Invalid",
        "ClusterSetRecord",
    ]
    assert [key for key, _ in fleet.table(CLUSTER_SET).scan()] == ["a", "b", "default"]


def test_a_subscriber_that_raises_fails_no_write(sqlite_api):
    heard = []
    sqlite_api.core.fleet.feed.subscribe(lambda _: 1 / 0)
    sqlite_api.core.fleet.feed.subscribe(heard.extend)
    sqlite_api.add_set("a")
    assert "a" in [change.key for change in heard]


def test_a_stalled_event_loop_is_not_taken_for_a_lost_database(sqlite_api, monkeypatch):
    monkeypatch.setattr(follower, "MAX_LAG_SECONDS", 0.05)

    async def ask_between_stalls():
        time.sleep(0.1)
        asyncio.get_running_loop().call_soon(time.sleep, 0.5)
        await sqlite_api.core.fleet.follower.require_current()
        return "answered"

    assert sqlite_api.on_loop(ask_between_stalls) == "answered"


@pytest.mark.parametrize("overtaken", [False, True], ids=["behind", "written-to-since"])
def test_a_database_that_went_back_in_time_starts_a_new_history(api, overtaken):
    database, tables = api.core.fleet.database, (COUNTER, OBJECTS, CHANGES, AUDIT)
    api.declare("kept")
    with database.begin_read() as connection:
        earlier = {table: [dict(row) for row in connection.execute(select(table)).mappings()] for table in tables}
    api.declare("lost")
    issued = api.query()["revision"]

    if overtaken:
        others = range(earlier[COUNTER][0]["revision"] + 1, issued + 2)
        earlier[CHANGES] += [{**earlier[CHANGES][-1], "revision": revision, "at": 1} for revision in others]
        earlier[COUNTER][0]["revision"] = others[-1]
    with database.begin_write() as connection:
        for table, rows in list(earlier.items())[1:]:
            connection.execute(table.delete())
            connection.execute(table.insert(), rows)
        connection.execute(COUNTER.update().values(earlier[COUNTER][0]))
        connection.commit()

    wait_until(lambda: names(api) == ["kept"], "the view to match the database")
    assert api.http.get("/v1/watch", params={"since": issued}).status_code == 410
    api.declare("new")
    assert api.cluster("new")["revision"] > issued + 1


@pytest.mark.parametrize("skew", [3600, -3600])
def test_a_replica_with_a_wrong_clock_blames_no_one(sqlite_api, skew):
    async def start_replica():
        clock = Clock()
        clock.align(time.time() + skew, time.monotonic(), time.monotonic())
        heartbeats = HeartbeatTracker(Fleet(sqlite_api.core.fleet.database, clock), LEASE, ())
        await heartbeats.flush()
        return heartbeats

    heartbeats = sqlite_api.on_loop(start_replica)
    assert heartbeats.silence(0) <= 0
    assert abs(heartbeats.observed_until - time.time()) < 600


def test_a_replica_in_a_crash_loop_does_not_hide_a_dead_member(sqlite_api):
    api, database = sqlite_api, sqlite_api.core.fleet.database
    alive, _ = api.join("alive"), api.join("dead")
    health = []
    for life in range(10):
        row = {"id": f"crashing-{life}", "started_at": api.clock.now() + 1, "flushed_at": api.clock.now()}
        api.on_loop(lambda row=row: database.write(lambda connection: connection.execute(REPLICAS.insert(), row)))
        api.pass_time(LEASE / 2, alive=[alive])
        health.append(api.cluster("dead")["health"])
    assert (health[2], health[-1], api.cluster("alive")["health"]) == ("Ready", "Unreachable", "Ready")


def test_the_members_of_a_replica_that_is_shutting_down_are_not_blamed(sqlite_api):
    api = sqlite_api
    api.join("a")
    api.on_loop(lambda: asyncio.sleep(0, api.core.fleet.feed.close()))
    api.pass_time(2 * LEASE)
    assert api.cluster("a")["health"] == "Ready"


def test_a_view_that_is_far_behind_is_loaded_whole(sqlite_api, monkeypatch):
    monkeypatch.setattr(follower, "_MAX_REPLAY", 2)
    behind, reloads = Fleet(sqlite_api.core.fleet.database, Clock()), []
    sets = behind.table(CLUSTER_SET)
    sqlite_api.add_set("removed")
    sqlite_api.on_loop(behind.follower.catch_up)
    behind.feed.on_reload(lambda: reloads.append(list(sets.scan())))
    sqlite_api.add_set("a")
    sqlite_api.on_loop(behind.follower.catch_up)
    sqlite_api.http.delete("/v1/clustersets/removed")
    sqlite_api.add_set("b")
    sqlite_api.add_set("c")
    sqlite_api.on_loop(behind.follower.catch_up)
    assert [[key for key, _ in loaded] for loaded in reloads] == [["a", "b", "c", "default"]]
