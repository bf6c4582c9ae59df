"""What PostgreSQL and SQLite do that the registry must allow for."""

import asyncio
import threading
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import event, make_url

from registry.schema.errors import Invalid
from registry.store.database import Database, DatabaseUnavailable
from testbed.ports import free_port


def ask(database, sql, *, write=False, **options):
    transaction = database.write if write else database.read
    return asyncio.run(transaction(lambda connection: connection.exec_driver_sql(sql).scalar(), **options))


def administer(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mysql://u:secret@127.0.0.1/db",
        "postgresql://u:sec@ret@127.0.0.1/db",
        "postgresql://u:sec/ret@127.0.0.1/db",
        "postgresql://u:sec%ret@127.0.0.1/db",
        "postgresql://u:secret@127.0.0.1/db?ssl=nonsense",
        '"postgresql://u:secret@127.0.0.1/db"',
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(Invalid, match="expected postgresql://") as refusal:
        Database(url)
    assert "sec" not in str(refusal.value)


def test_a_demoted_primary_is_left_for_the_next_host_of_the_url(postgres):
    name = make_url(url := postgres.create_database()).database
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{postgres.port}"
    with closing(Database(f"postgres://postgres@{hosts}/{name}")) as database:
        administer(url, "CREATE TABLE numbers (n int)")
        ask(database, "SELECT set_config('default_transaction_read_only', 'on', false)", write=True)
        insert = "INSERT INTO numbers VALUES (1) RETURNING n"
        with pytest.raises(DatabaseUnavailable):
            ask(database, insert, write=True)
        assert ask(database, insert, write=True) == 1


def test_the_servers_defaults_do_not_change_what_is_promised(postgres):
    name = f"ascii_{free_port()}"
    administer(postgres.url(), f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    for setting in (
        "synchronous_commit = off",
        "statement_timeout = '1min'",
        "default_transaction_isolation = serializable",
    ):
        administer(postgres.url(), f"ALTER DATABASE {name} SET {setting}")
    with closing(Database(postgres.url(name))) as database:
        assert ask(database, "SELECT 'Zürich'") == "Zürich"
        assert ask(database, "SHOW synchronous_commit") == "on"
        assert ask(database, "SHOW transaction_isolation", write=True) == "read committed"
        assert ask(database, "SHOW statement_timeout", seconds=None) == "0"


def test_no_other_process_writes_to_sqlite_until_a_commit_and_its_checkpoint_are_over(tmp_path):
    committed, began, overlapped = threading.Event(), threading.Event(), []

    def linger(*_):
        committed.set()
        overlapped.append(began.wait(0.3))

    async def write_in_turn():
        await first.prepare()
        event.listen(first.engine, "checkin", linger)
        writing = asyncio.create_task(first.write(lambda _: None))
        await asyncio.to_thread(committed.wait)
        await second.write(lambda _: began.set())
        await writing

    with closing(Database(tmp_path / "db")) as first, closing(Database(tmp_path / "db")) as second:
        asyncio.run(write_in_turn())
    assert overlapped == [False]
