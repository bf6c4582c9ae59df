"""Small populated databases from past releases, each with a backup of it and the answers that it gave.

`python -m tests.compatibility.dumps` writes this release's. Once a release is out, its files are never written again.
"""

import asyncio
import base64
import gzip
import io
import json
import sqlite3
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from registry.schema import jose
from registry.schema.service_exchange import EXPORTS_PATH, PUBLICATION_TYPE, Publication
from registry.store.tables import OBJECTS
from registry.web.backups import back_up
from testbed.http import checked
from testbed.postgres import Postgres
from testbed.processes import run, wait_until
from testbed.tools import CHECKOUT, binary
from tests.delivery.harness import Desk, Worker
from tests.fixtures.registry import ManualClock, ServedRegistry

DUMPS = Path(__file__).with_name("databases")
SEALING_KEY = "the public sealing key of the compatibility dumps"

_PASSING_KINDS = {"WorkRemoval"}
"""Never there in a registry at rest."""
_PATHS = [
    *("clusters", "clusters/member/report", "clustersets", "tokens", "join-tokens", "keys", "jwks", "audit"),
    *("placements", "works", "namespaces/shop/works/web", "namespaces/shop/works/web/clusters"),
    *("services", "job-pools"),
]


def stored_objects(api):
    with api.core.fleet.database.begin_read() as connection:
        return [(kind, key, json.loads(document)) for kind, key, document in connection.execute(select(OBJECTS))]


def _populate(api):
    """Something of every kind. Gives the member."""
    room = {"cpu": "8", "memory": "32Gi", "pods": "110"}
    state = {"claims": {"city": "Zürich"}, "resources": {"allocatable": room, "available": room}}
    member = api.join("member", state, labels={"env": "prod"})
    api.join("pending", autoApprove=False)
    api.join("revoked")
    checked(api.http.post("/v1/clusters/revoked:revoke"))
    api.add_set("edge")
    api.declare("declared", clusterSet="edge", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    api.user("scheduler", clusterSets=["default"], namespaces=["shop"])
    api.join_token(uses=5)
    checked(api.http.post("/v1/keys:rotate", json={"purpose": "root"}))

    desk = Desk(api.http)
    desk.place(labelSelector="env=prod", replicas=2, requests={"cpu": "500m"})
    for name in ("web", "leaving"):
        desk.put({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}}, name=name)
        Worker(member).answer(name)
        desk.until_true("Applied", name)
    desk.delete("leaving")

    desk.place("batch", labelSelector="env=prod")
    pod = {"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}
    checked(api.http.put(f"{desk.root}/job-pools/batch", json={"placement": "batch", "count": 3, "template": job}))

    export = {"createdAt": "2026-01-01T00:00:00Z", "type": "ClusterSetIP", "ports": [{"name": "http", "port": 80}]}
    endpoints = {"ports": [{"port": 80, "target": 8080}], "endpoints": [{"address": "10.1.0.1"}]}
    sender = {"id": member.id, "run": member.run, "epoch": member.epoch, "sequence": 1}
    publication = Publication.model_validate(
        sender | {"exports": {"shop/web": export}, "slices": {"shop/web/one": endpoints}}
    )
    signed = jose.sign(publication, member.key, PUBLICATION_TYPE)
    assert not checked(member.http.post(EXPORTS_PATH, json={"publication": signed})).json()["refused"]
    return member


def _capture(directory, database_url):
    (directory / "sealing.key").write_text(SEALING_KEY)
    with closing(ServedRegistry(directory, ManualClock(), database_url=database_url)) as api:
        member = _populate(api)
        revisions = []
        wait_until(
            lambda: revisions.append(api.core.fleet.revision) or revisions[-20:].count(revisions[-1]) == 20, "rest"
        )
        if (
            missing := api.core.fleet._view.tables.keys()
            - _PASSING_KINDS
            - {kind for kind, _, _ in stored_objects(api)}
        ):
            raise SystemExit(f"add to _populate something that stores: {', '.join(sorted(missing))}")
        answers = {path: checked(api.http.get(f"/v1/{path}")).json() for path in _PATHS}
        objects, orders = stored_objects(api), Worker(member).poll()["items"]
    asyncio.run(back_up(api.settings, backup := io.BytesIO()))
    return {
        "time": api.clock.now(),
        "sql": _postgresql_dump(database_url) if database_url else _sqlite_dump(api.settings.sqlite_file),
        "backup": base64.b64encode(backup.getvalue()).decode(),
        "objects": objects,
        "answers": answers,
        "orders": orders,
        "member": member.http.headers["Authorization"].removeprefix("Bearer "),
        "admin": api.admin_token,
    }


def _sqlite_dump(path):
    with closing(sqlite3.connect(path)) as database:
        return "\n".join(database.iterdump())


def _postgresql_dump(url):
    lines = run(binary("postgres").with_name("pg_dump"), "--inserts", "--no-owner", url).stdout.splitlines()
    return "\n".join(line for line in lines if not line.startswith("\\"))  # Those are for psql.


def main():
    release = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    DUMPS.mkdir(exist_ok=True)
    with Postgres() as postgres:
        for database, url in (("sqlite", None), ("postgresql", postgres.create_database())):
            with tempfile.TemporaryDirectory() as directory:
                dump = json.dumps(_capture(Path(directory), url)).encode()
            (DUMPS / f"{release}-{database}.json.gz").write_bytes(gzip.compress(dump, mtime=0))


if __name__ == "__main__":
    main()
