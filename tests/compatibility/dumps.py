"""What past releases stored: a small populated database, its data directory, a backup of it and a member's Secret,
with the answers that it gave. Every key and token in them was made for the purpose and guards nothing.

`freeze.py` writes this release's.
"""

import asyncio
import base64
import io
import json
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

from claims_agent.membership.keys import new_key
from claims_agent.state import Member, State, StateStore
from claims_agent.work.applied_work import APPLIED_WORKS
from registry.client.agent_connection import Anchor, advance
from registry.identity.sealing import create_key_file, next_key_file
from registry.schema.trust import JoinTokenText
from registry.server.backup_schedule import BACKUP
from registry.server.backups import back_up
from registry.server.key_rotation import rotate_sealing_key
from testbed.http import checked
from testbed.processes import run, wait_until
from testbed.tools import CHECKOUT, binary
from tests.agent.harness import SECRET, connect
from tests.compatibility.sample import populate
from tests.delivery.cluster_works import ClusterWork
from tests.delivery.harness import Worker
from tests.delivery.manifests import argo, config_map, helm, job
from tests.fixtures.registry import ManualClock
from tests.gateway.harness import UpgradingRegistry

DUMPS = Path(__file__).with_name("databases")
RELEASE = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]

_PASSING_KINDS = {"WorkRemoval", "GatewayTunnel"}
"""Never there in a registry at rest."""
_PATHS = [
    *("clusters", "clusters/member/report", "clustersets", "tokens", "join-tokens", "keys", "jwks", "audit"),
    *("placements", "works", "namespaces/shop/works/web", "namespaces/shop/works/web/clusters"),
    *("services", "job-pools", "events", "rooms", "documents", "works/strays"),
    *("namespaces/shop/works/web/revisions", "namespaces/shop/quota", "namespaces/shop/scores/cost"),
]


def _stored_objects(api):
    async def read():
        tables = api.core.fleet._view.tables.items()
        return [(kind, key, json.loads(record.encode())) for kind, table in tables for key, record in table.items()]

    return api.on_loop(read)


def applied_work(kube):
    """As the agent stores it in the middle of a release, with a hook running."""
    kube.api.add_namespace("shop")
    work = ClusterWork(kube, "shop")
    manifests = [argo(config_map("first"), wave=-1), config_map("second"), job("once")]
    work.put(*manifests)
    work.put(*manifests, helm(job("migrate"), "pre-upgrade"))
    return kube.api.get(f"/apis/{APPLIED_WORKS.api_version}/appliedworks/shop.web")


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


def capture(directory, database_url, kube):
    settings = {"database_url": database_url, "backup_dir": directory.with_suffix(".backups")}
    with closing(UpgradingRegistry(directory, clock := ManualClock(), **settings)) as api:
        wait_until(lambda: api.core.fleet.table(BACKUP), "a scheduled backup")
    create_key_file(next_key_file(api.settings.sealing_key))
    asyncio.run(rotate_sealing_key(api.settings)).unlink()

    with closing(UpgradingRegistry(directory, clock, **settings)) as api:
        member, join_token = populate(api), api.join_token(uses=5)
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
            raise SystemExit(f"add to sample.py something that stores: {', '.join(sorted(missing))}")
        answers = {path: checked(api.http.get(f"/v1/{path}")).json() for path in _PATHS}
        objects, orders = _stored_objects(api), Worker(member).poll()["items"]
    asyncio.run(back_up(api.settings, backup := io.BytesIO()))
    return {
        "floor": api.core.fleet.feed.floor,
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
