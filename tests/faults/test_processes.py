"""Replicas and workers as processes: starting together, agreeing, and ending."""

import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg

from testbed.processes import wait_until
from tests.faults.replicas import check_one_registry


def refuses_connections(registry):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", registry.port)) != 0


def test_replicas_on_sqlite_start_as_one_registry_and_exit_when_they_cannot_follow_its_log(start_replicas):
    replicas = start_replicas(None, None)
    check_one_registry(*replicas)

    with closing(sqlite3.connect(replicas[0].data_dir / "registry.db", timeout=20)) as database, database:
        database.execute("UPDATE counter SET revision = revision + 1")
        database.execute("INSERT INTO changes SELECT revision, 0, 'Cluster', 'a', NULL, x'7b7d' FROM counter")
    for replica in replicas:
        assert replica.wait() == 1
        assert "a background task died" in replica.output()


def test_sigterm_ends_watches_and_finishes_writes(postgres, start_replicas):
    url = postgres.create_database()
    [registry] = start_replicas(url)
    with (
        ThreadPoolExecutor() as pool,
        psycopg.connect(url) as holder,
        registry.client(registry.admin_token) as watcher,
        watcher.stream("GET", "/v1/watch") as watch,
    ):
        # This holds up whoever stores an object, and lets reads and heartbeat flushes pass.
        holder.execute("LOCK TABLE objects IN SHARE MODE")
        write = pool.submit(registry.http.put, "/v1/clustersets/in-flight", json={})
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'objects'::regclass"
        registry.wait_until(lambda: holder.execute(waiting).fetchone(), "the write to be under way")

        registry.send_signal(signal.SIGTERM)
        watch.read()  # Raises if the stream is cut and not ended.
        registry.wait_until(lambda: refuses_connections(registry), "the listener to close")
        holder.commit()
        assert write.result().is_success
        assert registry.wait() == 0
        assert holder.execute("SELECT count(*) FROM replicas").fetchone() == (0,)
        assert holder.execute("SELECT count(*) FROM objects WHERE key = 'in-flight'").fetchone() == (1,)


def test_workers_do_not_outlive_their_supervisor(start_replicas):
    [registry] = start_replicas(None, flags=["--workers=2"])
    registry.wait_until(lambda: registry.output().count('"serving"') == 2, "both workers")
    registry.send_signal(signal.SIGKILL)
    wait_until(lambda: registry.output().count('"stopped"') == 2, "the workers to stop", logs=[registry])
    assert refuses_connections(registry)
