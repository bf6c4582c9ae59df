"""`cluster-registry rotate-sealing-key`, against registries that are serving."""

import base64
import shutil

import pytest
from cryptography.exceptions import InvalidTag

from registry.cli.main import run
from registry.delivery.sealing import unseal_failure, work_context
from registry.identity.sealing import Sealer, SealingKey
from registry.server import key_rotation
from testbed.http import checked
from testbed.processes import wait_until
from tests.compatibility.test_databases import FILES, read_dump, upgraded
from tests.delivery.harness import Worker, WorksApi
from tests.delivery.job_pools.harness import POOL, PoolScenario
from tests.delivery.job_pools.harness import Worker as JobRunner
from tests.delivery.manifests import config_map


@pytest.fixture
def command(capsys):
    def run_command(api, *arguments):
        url = api.settings.database
        flags = [f"--data-dir={api.settings.data_dir}", *([f"--database-url={url}"] if url else [])]
        return run([*map(str, arguments), *flags]), "".join(capsys.readouterr())

    return run_command


def as_new_admin(api):
    api.on_loop(api.core.fleet.follower.catch_up)
    token = api.core.api_tokens.bootstrap_token()
    wait_until(lambda: (api.settings.data_dir / "admin.token").read_text().strip() == token, "admin.token")
    return api.client(token)


def test_replicas_go_on_under_a_new_key_and_the_old_one_opens_only_old_backups(database_url, serve, command, tmp_path):
    api, replica = serve(database_url=database_url), serve(tmp_path / "data", database_url=database_url)
    path, worker, scenario = (
        api.settings.sealing_key,
        Worker(api.join("a", {"resources": {"available": {"cpu": "1"}}})),
        PoolScenario(api),
    )
    works_api = WorksApi(api.user("admin"))
    works_api.place()
    earlier = works_api.put(config_map("earlier"))
    generation, pool = works_api.put(config_map("web"))["generation"], scenario.put(1)
    scenario.place()
    runner, failure = JobRunner(scenario, worker.member), {"index": 0, "attempt": 1, "reason": "Failed", "message": ""}
    runner.sync(failed=runner.start(), failure=failure | {"terminationMessage": "secret"})
    order, old = worker.await_order(), SealingKey.read(path)
    command(api, "backup", tmp_path / "before")
    if database_url:
        assert "for every replica" in command(api, "rotate-sealing-key")[1]
        shutil.copy(path, f"{path}.next")
        assert "already used" in command(api, "rotate-sealing-key")[1]
        path.with_name("sealing.key.next").write_text("n" * 40 + "\r\n")
    assert command(api, "rotate-sealing-key")[0] == 0

    def check_everything():
        for each in (api, replica):
            http = as_new_admin(each)
            assert each.client(api.admin_token).get("/v1/clusters").status_code == 401
            assert WorksApi(http).put(config_map("web"))["generation"] == generation
            revision = checked(http.get(f"{works_api.root}/works/web/revisions/{earlier['generation']}"))
            assert revision.json()["spec"] == earlier["spec"]
            assert checked(http.get(POOL)).json()["spec"] == pool["spec"]
            checked(http.get("/v1/clusters/a/identity?audience=x"))
        [jobs], new = api.registry.pool_indexes.cluster_jobs.values(), Sealer(path, [SealingKey.read(path)])
        assert unseal_failure(new, scenario.uid, jobs.last_failure).termination_message == "secret"
        for kind, field, context_of in key_rotation.SEALED_FIELDS:
            for key, record in api.core.fleet.table(kind).items():
                sealed = base64.b64decode(getattr(record, field)), context_of(key)
                assert SealingKey.read(path).unseal(*sealed)
                with pytest.raises(InvalidTag):
                    old.unseal(*sealed)

    check_everything()
    # More than the failed attempts that one address may make, as from a fleet behind a NAT.
    assert {worker.http.post("/v1/agent/heartbeat").status_code for _ in range(110)} == {401}
    assert worker.member.open(renew=True).heartbeat()["standing"] == "Current"
    assert Worker(worker.member).order() == order
    # What a write that was under way had sealed already.
    assert api.core.sealer.unseal(old.seal(b"spec", work_context("a/b")), work_context("a/b")) == b"spec"

    [kept] = path.parent.glob("sealing.key.*")
    status, said = command(api, "restore", tmp_path / "before", "--force")
    assert (status, kept.name in said) == (1, True)
    assert command(api, "restore", tmp_path / "before", "--force", f"--backup-key-file={kept}")[0] == 0
    check_everything()


@pytest.mark.parametrize("crash_in", ["forget_changes", "write_admin_token", "_rename"])
def test_a_rotation_of_what_0_1_0_stored_survives_a_crash(crash_in, command, tmp_path, monkeypatch):
    def crash(*_):
        raise OSError("the power is cut")

    dump = read_dump(next(file for file in FILES if file.name.startswith("0.1.0-sqlite")))
    with upgraded(dump, tmp_path) as api:
        work = WorksApi(api.http).get()
        api.stop()
        with monkeypatch.context() as patch:
            patch.setattr(key_rotation, crash_in, crash)
            assert command(api, "rotate-sealing-key")[0] == 1
        new_key = (tmp_path / "sealing.key.next").read_text()
        api.start()
        assert WorksApi(as_new_admin(api)).get()["spec"] == work["spec"]
        for _ in range(2):
            assert command(api, "rotate-sealing-key")[0] == 0
            assert (
                as_new_admin(api).put("/v1/namespaces/shop/works/web", json=work["spec"]).json()["generation"]
                == work["generation"]
            )
        kept = {each.read_text() for each in tmp_path.glob("sealing.key.*")}
        assert kept == {dump["files"]["sealing.key"], new_key}


def test_a_replica_without_the_new_key_stops_answering(postgres, serve, command, tmp_path):
    api = serve(database_url=postgres.create_database())
    shutil.copytree(api.settings.data_dir, tmp_path / "other")
    replica = serve(tmp_path / "other", database_url=api.settings.database)
    (api.settings.data_dir / "sealing.key.next").write_text("n" * 40)
    command(api, "rotate-sealing-key")
    wait_until(lambda: replica.core.fleet.feed.closed, "the replica to stop")


def test_a_rotation_knows_every_sealed_field(sqlite_api):
    kinds = [table.kind for table in sqlite_api.core.fleet._view.tables.values()]
    stored = {(kind.name, field) for kind in kinds for field in kind.model.__pydantic_fields__ if "sealed" in field}
    assert stored == {(kind.name, field) for kind, field, _ in key_rotation.SEALED_FIELDS}
