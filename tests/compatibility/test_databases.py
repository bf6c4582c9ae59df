"""What a past release stored is upgraded and read back with nothing lost."""

import asyncio
import base64
import gzip
import io
import json
import re
import sqlite3
from contextlib import closing, contextmanager
from functools import partial

import psycopg
import pytest

from claims_agent.membership.keys import MemberKeys
from claims_agent.state import StateStore
from claims_agent.work.applied_work import AppliedWorkStore
from registry.cli.main import run
from registry.client.agent_connection import advance
from registry.server.backups import restore
from registry.server.settings import Storage
from testbed.http import checked
from tests.agent.harness import connect
from tests.compatibility.dumps import DUMPS, RELEASE
from tests.delivery.cluster_works import ClusterWork
from tests.delivery.manifests import config_map
from tests.fixtures.member import SimulatedMember
from tests.fixtures.registry import ManualClock, ServedRegistry

FILES = sorted(DUMPS.glob("*.json.gz"))
# A restore pauses pools, and has clusters report on their works again.
CORRECTED = {
    "JobPool": ["state", "pausedBy", "waiting", "edited", "revision"],
    "Restore": ["at", "lastKept", "cause", "revision"],
    "JobLot": ["offered", "revision"],
    "WorkAssignment": ["issuedAt"],
    "WorkProgress": ["version"],
}


def as_before(now, before):
    """`now` without the fields that were added since."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: as_before(now[key], value) for key, value in before.items() if key in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return now


def without(document, fields):
    if isinstance(document, list):
        return [without(each, fields) for each in document]
    kept = {name: value for name, value in document.items() if name not in fields}
    return kept | ({"items": without(kept["items"], fields)} if "items" in kept else {})


def read_dump(file):
    return json.loads(gzip.decompress(file.read_bytes()))


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).write_text(content)


@contextmanager
def upgraded(dump, directory, url=None):
    write_files(directory, dump["files"])
    with psycopg.connect(url) if url else closing(sqlite3.connect(directory / "registry.db")) as database:
        (database.execute if url else database.executescript)(dump["sql"])
    with served(dump, directory, url) as api:
        yield api


def restored(dump, directory, url=None):
    write_files(directory, {"sealing.key": dump["files"]["sealing.key"]})
    backup = io.BytesIO(base64.b64decode(dump["backup"]))
    asyncio.run(restore(Storage(data_dir=directory, database_url=url), backup, "the backup", force=False))
    return served(dump, directory, url)


def served(dump, directory, url):
    clock = ManualClock()
    clock.time = dump["time"]
    return closing(ServedRegistry(directory, clock, database_url=url))


@pytest.mark.parametrize("release", ["0.1.0", RELEASE])
def test_a_release_has_a_sample_of_each_kind(release):
    names = {file.name.replace(release, "*") for file in DUMPS.parent.rglob(f"*{release}*.json.gz")}
    assert names == {
        f"{kind}.json.gz" for kind in ("*-sqlite", "*-postgresql", "applied-work-*", "interface-*", "openapi-*")
    }


@pytest.mark.parametrize("way", [upgraded, restored])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_everything_is_read_back(file, way, tmp_path, postgres):
    dump, url = read_dump(file), postgres.create_database() if "postgresql" in file.name else None
    with way(dump, tmp_path, url) as api:
        files = dump["files"] | {"url": f"{api.url}\n"}
        assert {name: (tmp_path / name).read_text() for name in files} == files
        for kind, key, document in dump["objects"]:
            record = api.core.fleet._view.tables[kind][key]
            expected = without(document, CORRECTED.get(kind, ()) if way is restored else ())
            assert as_before(json.loads(record.encode()), expected) == expected, (kind, key)
        for path, before in dump["answers"].items():
            now = api.http.get(f"/v1/{path}").json()
            if way is restored and "items" in before:
                before.pop("revision", None)
                for page in (now, before):
                    page["items"] = [item for item in page["items"] if item.get("action") != "restore"]
            if way is restored and re.search("works|job-pools", path):
                before = without(before, ["status", "revision", "conditions", "manifestConditions"])
            assert as_before(now, before) == before, path
        if way is upgraded:
            floor, last = dump.get("floor", 0), dump["answers"]["clusters"]["revision"]
            assert set(range(floor + 1, last + 1)) <= set(revisions_in_the_log(api, floor))

        member = api.client(dump["tokens"]["member"])
        assert member.post("/v1/agent/heartbeat").json()["standing"] == "Current"
        orders = member.get("/v1/agent/works").json()["items"]
        expected = without(dump["orders"], ["issuedAt"] if way is restored else ())
        assert as_before(orders, expected) == expected
        checked(api.http.get("/v1/clusters/member/identity?audience=x"))
        checked(api.client(dump["tokens"]["team"]).put("/v1/namespaces/shop/placements/new", json={}))
        checked(SimulatedMember(api, "new").try_join(dump["tokens"]["join"]))
        assert run(["clusters", "list", f"--data-dir={tmp_path}"]) == 0


def test_a_work_can_be_rolled_back_to_what_0_1_0_stored(tmp_path):
    path = "/v1/namespaces/shop/works/web"
    with upgraded(read_dump(DUMPS / "0.1.0-sqlite.json.gz"), tmp_path) as api:
        before = api.http.get(path).json()
        checked(api.http.put(path, json={"placement": "web", "manifests": []}))
        assert checked(api.http.post(f"{path}:rollback")).json()["spec"] == before["spec"]
        oldest = api.http.get(f"{path}/revisions").json()["items"][-1]
        assert (oldest["generation"], oldest["author"], oldest["outcome"]) == (before["generation"], "", "Complete")


def revisions_in_the_log(api, since):
    fleet, revisions = api.core.fleet, []
    while since < fleet.revision:
        changes, since = api.on_loop(partial(fleet.feed.read, since, fleet._view.tables.keys()))
        revisions += [change.revision for change in changes]
    return revisions


@pytest.mark.parametrize("file", [file for file in FILES if "sqlite" in file.name], ids=lambda file: file.name)
def test_an_agent_goes_on_from_its_secret(file, tmp_path, kube):
    dump = read_dump(file)
    secret = dump["secret"]
    kube.api.add_namespace(secret["metadata"]["namespace"])
    kube.api.create(secret)
    store = StateStore(connect(kube.kubeconfig), secret["metadata"]["namespace"])
    state, before = store.load(), json.loads(base64.b64decode(secret["data"]["state.json"]))
    assert as_before(json.loads(state.encode()), before) == before
    assert not state.model_extra, "these fields are carried along, but no longer understood"

    with upgraded(dump, tmp_path) as api:
        # The root was rotated after the Secret was written.
        assert advance(state.anchor, api.http.get("/v1/trust-bundle").content).pin != state.anchor.pin
        member = SimulatedMember(api, state.member.name, state.member.id, MemberKeys(store).read(state.key))
        assert member.open().heartbeat()["standing"] == "Current"


@pytest.mark.parametrize("file", sorted(DUMPS.parent.glob("applied-work-*.json.gz")), ids=lambda file: file.name)
def test_an_applied_work_is_read_and_written_back_whole(file, kube):
    frozen, work = read_dump(file), ClusterWork(kube, "default")
    work.put(config_map("installs-the-definition"))
    kube.api.create(frozen | {"metadata": {key: frozen["metadata"][key] for key in ("name", "annotations")}})
    kube.api.set_status(path := kube.api.path_of(frozen), frozen["status"])

    store = AppliedWorkStore(work._context)
    applied_work = store.read("shop/web")
    store.delete(applied_work)
    applied_work.stored = None
    store.save(applied_work)

    def contents(stored):
        annotations = {key: json.loads(text) for key, text in stored["metadata"]["annotations"].items()}
        return {"annotations": annotations, "spec": stored["spec"], "status": stored["status"]}

    assert frozen["status"]["appliedResources"]
    assert as_before(contents(kube.api.get(path)), contents(frozen)) == contents(frozen)
