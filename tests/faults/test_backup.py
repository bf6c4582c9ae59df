"""`cluster-registry backup` and `restore`, against registries that are serving."""

import asyncio
import base64
import gzip
import io
import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stdout

import pytest

from registry.cli.main import run
from registry.client import Cache, Client, calls
from registry.fleet.records import CLUSTER_SET, ClusterSetRecord
from registry.schema.errors import Conflict
from registry.server.data_dir import open_storage
from registry.server.settings import Storage
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.processes import wait_until
from testbed.registry import RegistryProcess
from tests.compatibility.test_databases import FILES, read_dump
from tests.fixtures.registry import LEASE


@pytest.fixture
def file(tmp_path):
    return tmp_path / "registry.backup"


@pytest.fixture
def command(capsys):
    """Gives the exit status and what was said."""

    def run_command(verb, file, data_dir, *flags, url=None):
        status = run([verb, str(file), f"--data-dir={data_dir}", *flags, *([f"--database-url={url}"] if url else [])])
        return status, capsys.readouterr().err

    return run_command


def everything(api):
    paths = ("clustersets", "tokens", "join-tokens", "keys", "clusters")
    stored = {path: checked(api.http.get(f"/v1/{path}")).json()["items"] for path in paths}
    for cluster in stored["clusters"]:
        del cluster["lastSeen"]
    audit = checked(api.http.get("/v1/audit")).json()["items"]
    report = checked(api.http.get("/v1/clusters/member/report")).json()
    return stored, [entry for entry in audit if entry["action"] != "restore"], report


def audit_odd_text(tx):
    tx.put(CLUSTER_SET, "odd", ClusterSetRecord(name="odd"))
    tx.audit("oidc:\0", "create", "\0 \ud800")


def test_a_registry_moves_from_sqlite_to_postgresql_and_back(serve, postgres, command, file, tmp_path):
    api = serve()
    member = api.join("member", {"claims": {"city": "Zürich"}})
    api.declare("declared", labels={"env": "prod"})
    api.user("viewer")
    api.on_loop(lambda: api.core.fleet.write(audit_odd_text))
    original, key = everything(api), api.settings.sealing_key
    source = None
    for name, target in (("on postgresql", postgres.create_database()), ("on sqlite? 100%", None)):
        status, said = command("backup", file, api.settings.data_dir, f"--sealing-key-file={key}", url=source)
        assert (status, ("PostgreSQL" if source else "registry.db") in said) == (0, True), said
        assert file.stat().st_mode & 0o777 == 0o600
        assert command("restore", file, tmp_path / name, f"--sealing-key-file={key}", url=target)[0] == 0
        api, source = serve(tmp_path / name, database_url=target, sealing_key_file=key), target
        assert everything(api) == original
        member.http.base_url = api.url
        assert member.heartbeat()["standing"] == "Current"
    assert (tmp_path / "on sqlite? 100%" / "registry.db").stat().st_size


def test_running_replicas_reload_and_blame_no_one(database_url, serve, command, file):
    first, second = serve(database_url=database_url), serve(database_url=database_url)
    stayed, _ = first.join("stayed"), first.join("removed-since")
    command("backup", file, first.settings.data_dir, url=database_url)
    checked(first.http.delete("/v1/clusters/removed-since"))
    late = first.join("late")
    first.pass_time(2 * LEASE, alive=[stayed, late], replicas=[second])
    issued = first.query()["revision"]

    with first.http.stream("GET", "/v1/watch", params={"since": issued}) as watch:
        assert command("restore", file, first.settings.data_dir, "--force", url=database_url)[0] == 0
        assert (watch.status_code, b"data:" in watch.read()) == (200, False)
    for api in (first, second):
        wait_until(lambda api=api: api.http.get("/v1/clusters/late").status_code == 404, "the replica to reload")
        assert issued < api.query()["revision"] < 2**53
        assert api.http.get("/v1/watch", params={"since": issued}).status_code == 410
    assert late.http.post("/v1/agent/heartbeat").json()["code"] == "UnknownMember"
    assert first.http.get("/v1/audit").json()["items"][0]["action"] == "restore"

    first.pass_time(LEASE - 4, alive=[stayed], replicas=[second])
    assert [each["cluster"] for each in first.query()["decisions"]] == ["removed-since", "stayed"]
    first.pass_time(LEASE, alive=[stayed], replicas=[second])
    assert [each["cluster"] for each in first.query()["decisions"]] == ["stayed"]


def test_no_revision_is_issued_twice_though_the_database_is_lost_each_time(serve, command, file, tmp_path):
    api = serve()
    key = api.settings.sealing_key
    command("backup", file, api.settings.data_dir)
    for life in ("second", "third"):
        api.declare("since-the-backup")
        issued = api.query()["revision"]
        command("restore", file, tmp_path / life, f"--sealing-key-file={key}")
        api = serve(tmp_path / life, sealing_key_file=key)
        assert api.query()["revision"] > issued
        assert api.http.get("/v1/watch", params={"since": issued}).status_code == 410


def test_a_backup_taken_during_writes_is_of_one_moment(api, database_url, command, file):
    def write():
        for number in range(30):
            api.declare(f"c{number}")

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        while not writing.done():
            command("backup", file, api.settings.data_dir, url=database_url)
            lines = gzip.decompress(file.read_bytes()).splitlines()
            clusters = [line[:5] for line in lines if b'"kind":"Cluster"' in line]
            assert clusters.count(b'["obj') == clusters.count(b'["aud')
        writing.result()


def test_a_restore_that_is_refused_changes_nothing(sqlite_api, command, file, tmp_path):
    api, data_dir = sqlite_api, sqlite_api.settings.data_dir
    command("backup", file, data_dir)
    api.declare("since")
    good, text = file.read_bytes(), gzip.decompress(file.read_bytes())
    (tmp_path / "wrong.key").write_text("x" * 40)
    key = f"--sealing-key-file={api.settings.sealing_key}"
    revision = api.query()["revision"]

    assert "give --force" in command("restore", file, data_dir)[1]
    for content, flag, cause in [
        (good, f"--sealing-key-file={tmp_path}/none.key", "sealing key is not at"),
        (good, f"--sealing-key-file={tmp_path}/wrong.key", "is not the key that"),
        (good[: len(good) // 2], key, "cut short or damaged"),
        (good[:-1], key, "cut short or damaged"),
        (good + good, key, "cut short or damaged"),
        (gzip.compress(b"".join(text.splitlines(keepends=True)[:-1])), key, "cut short or damaged"),
        (gzip.compress(text.replace(b'"actor":"registry"', b'"actor":"somebody"')), key, "cut short or damaged"),
        (gzip.compress(text.replace(b'"version":1', b'"version":2')), key, "newer release"),
        (text, key, "is not a backup"),
        (b"", key, "is not a backup"),
    ]:
        file.write_bytes(content)
        for target in (data_dir, tmp_path / "new"):
            status, said = command("restore", file, target, flag, "--force")
            assert (status, said.count("\n"), cause in said) == (1, 1, True), said
    api.on_loop(api.core.fleet.follower.catch_up)
    assert (api.query()["revision"], (tmp_path / "new").exists()) == (revision, False)


def test_a_backup_that_is_refused_leaves_the_last_one(sqlite_api, postgres, command, file, tmp_path):
    data_dir = sqlite_api.settings.data_dir
    command("backup", file, data_dir)
    (tmp_path / "wrong.key").write_text("x" * 40)
    before = file.read_bytes(), sorted(tmp_path.iterdir())
    for arguments, cause in [
        ((file, tmp_path / "mistyped"), "there is no registry here"),
        ((file, data_dir, f"--sealing-key-file={tmp_path}/wrong.key"), "is not the key that"),
        ((file, data_dir, f"--database-url={postgres.create_database()}"), "holds no registry"),
        ((file, data_dir, f"--database-url={postgres.url('absent')}"), '"absent" does not exist'),
        ((data_dir / "sealing.key", data_dir), "exists and is not a backup"),
        ((data_dir, data_dir), "exists and is not a backup"),
        ((tmp_path / "absent" / "backup", data_dir), "there is no directory"),
    ]:
        status, said = command("backup", *arguments)
        assert (status, said.count("\n"), cause in said) == (1, 1, True), said
    assert (file.read_bytes(), sorted(tmp_path.iterdir())) == before

    with closing(sqlite3.connect(data_dir / "registry.db", timeout=20)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer release" in command("backup", file, data_dir)[1]


def test_an_emptied_database_is_not_taken_for_a_new_registry(serve, command, file, tmp_path):
    api = serve()
    data_dir, key = api.settings.data_dir, api.settings.sealing_key
    command("backup", file, data_dir)
    api.stop()
    api.settings.sqlite_file.write_bytes(b"")
    files = {path: path.read_bytes() for path in (data_dir / "admin.token", data_dir / "ca.crt", key, file)}
    (tmp_path / "bare").mkdir()
    shutil.copy(key, tmp_path / "bare")
    for storage in (
        api.settings,
        Storage(data_dir=data_dir, sealing_key_file=key),
        Storage(data_dir=tmp_path / "bare"),
    ):
        with pytest.raises(Conflict, match="cluster-registry restore"):
            asyncio.run(open_storage(storage))

    # A key that is given by flag does start a new registry, which is another one although the key is the same.
    other = serve(tmp_path / "other", sealing_key_file=key).settings.data_dir
    (by_0_1_0 := tmp_path / "by-0.1.0").write_bytes(base64.b64decode(read_dump(FILES[0])["backup"]))
    for earlier in (file, by_0_1_0):
        assert "a backup of another registry" in command("backup", earlier, other, f"--sealing-key-file={key}")[1]
    assert {path: path.read_bytes() for path in files} == files
    assert command("restore", file, data_dir)[0] == 0
    api.start()
    assert command("backup", file, data_dir)[0] == 0


def test_a_backup_goes_through_pipes(sqlite_api, tmp_path, monkeypatch):
    sqlite_api.declare("piped")
    flags = [f"--sealing-key-file={sqlite_api.settings.sealing_key}"]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output:
        assert run(["backup", "-", f"--data-dir={sqlite_api.settings.data_dir}", *flags]) == 0
    reading, writing = os.pipe()
    os.write(writing, output.buffer.getvalue())
    os.close(writing)
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert run(["restore", "-", f"--data-dir={tmp_path}/copy", *flags]) == 0
    with closing(sqlite3.connect(tmp_path / "copy/registry.db")) as database:
        assert database.execute("SELECT key FROM objects WHERE kind = 'Cluster'").fetchall() == [("piped",)]


def test_a_restore_leaves_an_admin_token_that_works(sqlite_api, command, file):
    api, token_file = sqlite_api, sqlite_api.settings.data_dir / "admin.token"
    [admin] = api.http.get("/v1/tokens").json()["items"]
    checked(api.user("admin").delete(f"/v1/tokens/{admin['id']}"))
    command("backup", file, api.settings.data_dir)
    assert run(["reset-admin-token", f"--data-dir={api.settings.data_dir}"]) == 0
    since_the_backup = token_file.read_text()

    assert command("restore", file, api.settings.data_dir, "--force")[0] == 0
    assert token_file.read_text() != since_the_backup
    admin = api.client(token_file.read_text().strip())
    wait_until(lambda: admin.get("/v1/tokens").is_success, "the token to be taken")


def test_the_admin_token_is_not_reset_in_a_database_that_holds_no_registry(postgres, serve, capsys):
    api = serve(database_url=postgres.create_database())
    data_dir = api.settings.data_dir
    for flags, cause in [([], "give its URL"), ([f"--database-url={postgres.create_database()}"], "holds no registry")]:
        assert run(["reset-admin-token", f"--data-dir={data_dir}", *flags]) == 1
        assert cause in capsys.readouterr().err
    assert (data_dir / "admin.token").read_text().strip() == api.admin_token
    assert not api.settings.sqlite_file.exists()


def test_a_real_agent_and_a_cache_resume_after_the_database_is_lost(kube, command, file, tmp_path, cleanup):
    registry = cleanup.enter_context(RegistryProcess(tmp_path, lease_seconds=4))
    token = registry.join_token(autoApprove=True)
    agent = cleanup.enter_context(AgentProcess(registry.url, kube.kubeconfig, join_token=token, name="a"))
    registry.wait_for_cluster("a", health="Ready")

    command("backup", file, registry.data_dir)
    # The agent moves on to an epoch that the backup has never heard of.
    agent.restart()
    kube.api.add_node("added-later")
    registry.wait_until(lambda: registry.cluster("a")["resources"]["allocatable"], "a report of the new node")
    checked(registry.http.post("/v1/clusters:import", json={"items": [{"name": "since"}]}))
    client = cleanup.enter_context(Client(registry.url, token=registry.admin_token, ca=registry.ca_file))
    cache = cleanup.enter_context(Cache(client, calls.clusters()))
    assert cache.snapshot().items.keys() == {"a", "since"}

    registry.kill()
    key = (registry.data_dir / "sealing.key").read_bytes()
    shutil.rmtree(registry.data_dir)
    registry.data_dir.mkdir()
    (registry.data_dir / "sealing.key").write_bytes(key)
    command("restore", file, registry.data_dir)
    registry.start()

    snapshot = cache.wait_until(lambda seen: "since" not in seen.items and seen.items["a"].resources.allocatable, 120)
    assert (snapshot.items["a"].health, snapshot.items["a"].conditions, agent.running) == ("Ready", [], True)
