"""What a past release stored is upgraded and read back with nothing lost."""

import asyncio
import base64
import gzip
import io
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from registry.web.backups import restore
from registry.web.settings import Storage
from tests.compatibility.dumps import DUMPS, SEALING_KEY
from tests.fixtures.registry import ManualClock, ServedRegistry

FILES = sorted(DUMPS.glob("*.json.gz"))


def as_before(now, before):
    """`now` without the fields that were added since."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: as_before(now[key], value) for key, value in before.items() if key in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return now


def test_there_is_a_dump_of_each_kind_of_database():
    assert {file.name.rpartition("-")[2] for file in FILES} == {"sqlite.json.gz", "postgresql.json.gz"}


@pytest.mark.parametrize("way", ["upgraded", "restored"])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_everything_is_read_back(file, way, tmp_path, request):
    dump, url = json.loads(gzip.decompress(file.read_bytes())), None
    (tmp_path / "sealing.key").write_text(SEALING_KEY)
    if way == "restored":
        backup = io.BytesIO(base64.b64decode(dump["backup"]))
        asyncio.run(restore(Storage(data_dir=tmp_path), backup, file.name, force=False))
    elif "postgresql" in file.name:
        url = request.getfixturevalue("postgres").create_database()
        with psycopg.connect(url) as database:
            database.execute(dump["sql"])
    else:
        with closing(sqlite3.connect(tmp_path / "registry.db")) as database:
            database.executescript(dump["sql"])

    clock = ManualClock()
    clock.time = dump["time"]
    with closing(ServedRegistry(tmp_path, clock, database_url=url)) as api:
        assert api.admin_token == dump["admin"]
        for kind, key, document in dump["objects"]:
            record = api.core.fleet._view.tables[kind][key]
            assert as_before(json.loads(record.encode()), document) == document, (kind, key)
        for path, before in dump["answers"].items():
            now = api.http.get(f"/v1/{path}").json()
            if way == "restored" and "items" in before:
                before.pop("revision", None)
                now["items"] = [item for item in now["items"] if item.get("action") != "restore"]
            assert as_before(now, before) == before, path

        member = api.client(dump["member"])
        assert member.post("/v1/agent/heartbeat").json()["standing"] == "Current"
        orders = member.get("/v1/agent/works").json()["items"]
        assert as_before(orders, dump["orders"]) == dump["orders"]
        assert api.http.get("/v1/clusters/member/identity?audience=x").is_success
        api.declare("after-the-upgrade")
