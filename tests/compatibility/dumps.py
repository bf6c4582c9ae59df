"""What past releases stored: a small populated database, its data directory, a backup of it and a member's Secret,
with the answers that it gave. Every key and token in them was made for the purpose and guards nothing.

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

from claims_agent.membership.keys import new_key
from claims_agent.state import Member, State, StateStore
from registry.client.agent_connection import Anchor, advance
from registry.schema import jose
from registry.schema.service_exchange import EXPORTS_PATH, PUBLICATION_TYPE, Publication
from registry.schema.trust import JoinTokenText
from registry.server.backups import back_up
from registry.store.tables import OBJECTS
from testbed.http import checked
from testbed.kube import Etcd
from testbed.postgres import Postgres
from testbed.processes import run, wait_until
from testbed.tools import CHECKOUT, binary
from tests.agent.harness import SECRET, connect
from tests.delivery.harness import Worker, WorksApi
from tests.fixtures.registry import ManualClock, ServedRegistry

DUMPS = Path(__file__).with_name("databases")
RELEASE = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]

_PASSING_KINDS = {"WorkRemoval"}
"""Never there in a registry at rest."""
_PATHS = [
    *("clusters", "clusters/member/report", "clustersets", "tokens", "join-tokens", "keys", "jwks", "audit"),
    *("placements", "works", "namespaces/shop/works/web", "namespaces/shop/works/web/clusters"),
    *("services", "job-pools"),
]


def _stored_objects(api):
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

    works_api = WorksApi(api.http)
    works_api.place(labelSelector="env=prod", replicas=2, requests={"cpu": "500m"})
    for name in ("web", "leaving"):
        works_api.put(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}}, name=name
        )
        Worker(member).answer(name)
        works_api.until_true("Applied", name)
    works_api.delete("leaving")

    works_api.place("batch", labelSelector="env=prod")
    pod = {"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}
    checked(api.http.put(f"{works_api.root}/job-pools/batch", json={"placement": "batch", "count": 3, "template": job}))

    export = {"createdAt": "2026-01-01T00:00:00Z", "type": "ClusterSetIP", "ports": [{"name": "http", "port": 80}]}
    endpoints = {"ports": [{"port": 80, "target": 8080}], "endpoints": [{"address": "10.1.0.1"}]}
    sender = {"id": member.id, "run": member.run, "epoch": member.epoch, "sequence": 1}
    publication = Publication.model_validate(
        sender | {"exports": {"shop/web": export}, "slices": {"shop/web/one": endpoints}}
    )
    signed = jose.sign(publication, member.key, PUBLICATION_TYPE)
    assert not checked(member.http.post(EXPORTS_PATH, json={"publication": signed})).json()["refused"]
    return member


def _agent_secret(kube, api, member, join_token):
    """As in the middle of a key rotation."""
    token = JoinTokenText.parse(join_token)
    state = State(
        registry=api.url,
        anchor=advance(Anchor(pin=token.pin), api.http.get("/v1/trust-bundle").content),
        member=Member(name=member.name, id=member.id, cluster_set="default"),
        key=member.key.as_pem(private=True).decode(),
        key_since=api.clock.now(),
        next_key=new_key(),
        previous_keys=[new_key()],
        used_tokens=[token.id],
    )
    kube.api.add_namespace("cluster-registry")
    StateStore(connect(kube.kubeconfig), "cluster-registry").update(lambda _: state)
    secret = kube.api.get(SECRET)
    return secret | {"metadata": {key: secret["metadata"][key] for key in ("name", "namespace")}}


def _bearer(client):
    return client.headers["Authorization"].removeprefix("Bearer ")


def _capture(directory, database_url, kube):
    with closing(ServedRegistry(directory, ManualClock(), database_url=database_url)) as api:
        member, join_token = _populate(api), api.join_token(uses=5)
        team = api.user("scheduler", clusterSets=["default"], namespaces=["shop"])
        secret = _agent_secret(kube, api, member, join_token)
        checked(api.http.post("/v1/keys:rotate", json={"purpose": "root"}))
        wait_until(lambda: (directory / "ca.crt").read_text() == "".join(api.core.trust.certificates), "ca.crt")
        revisions = []
        wait_until(
            lambda: revisions.append(api.core.fleet.revision) or revisions[-20:].count(revisions[-1]) == 20, "rest"
        )
        stored_kinds = {kind for kind, _, _ in _stored_objects(api)}
        if missing := api.core.fleet._view.tables.keys() - _PASSING_KINDS - stored_kinds:
            raise SystemExit(f"add to _populate something that stores: {', '.join(sorted(missing))}")
        answers = {path: checked(api.http.get(f"/v1/{path}")).json() for path in _PATHS}
        objects, orders = _stored_objects(api), Worker(member).poll()["items"]
    asyncio.run(back_up(api.settings, backup := io.BytesIO()))
    return {
        "time": api.clock.now(),
        "sql": _postgresql_dump(database_url) if database_url else _sqlite_dump(api.settings.sqlite_file),
        "backup": base64.b64encode(backup.getvalue()).decode(),
        "objects": objects,
        "answers": answers,
        "orders": orders,
        "files": {file.name: file.read_text() for file in directory.iterdir() if ".db" not in file.name},
        "secret": secret,
        "tokens": {"member": _bearer(member.http), "team": _bearer(team), "join": join_token},
    }


def _sqlite_dump(path):
    with closing(sqlite3.connect(path)) as database:
        return "\n".join(database.iterdump())


def _postgresql_dump(url):
    lines = run(binary("postgres").with_name("pg_dump"), "--inserts", "--no-owner", url).stdout.splitlines()
    return "\n".join(line for line in lines if not line.startswith("\\"))  # Those are for psql.


def main():
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres, Etcd(Path(scratch)) as etcd:
        kube = etcd.start_cluster()
        for database, url in (("sqlite", None), ("postgresql", postgres.create_database())):
            dump = json.dumps(_capture(Path(scratch, database), url, kube)).encode()
            (DUMPS / f"{RELEASE}-{database}.json.gz").write_bytes(gzip.compress(dump, mtime=0))


if __name__ == "__main__":
    main()
