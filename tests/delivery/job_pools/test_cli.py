"""The `job-pools` command, against simulated members."""

import io
import json

import pytest
import yaml

from registry.cli.commands.job_pools import _describe_failure
from registry.cli.main import run
from registry.schema.job_pools import JobFailure
from tests.cli.conftest import Command
from tests.delivery.job_pools.harness import jobs, pool_spec, template


@pytest.fixture
def cli(sqlite_scenario, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "contexts.yaml"))
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", sqlite_scenario.api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", sqlite_scenario.api.admin_token)
    monkeypatch.setenv("CLUSTER_REGISTRY_NAMESPACE", "lab")
    return Command(capsys, monkeypatch)


def test_a_pool_is_run_inspected_paused_and_removed(sqlite_scenario, cli):
    scenario, job = sqlite_scenario, yaml.safe_dump(template({"cpu": "1"}))
    a = scenario.join("a", cpu=2)
    assert "and --count" in cli.error("job-pools", "run", "sweep", "-f", "-", "--placement=x", stdin=job, code=2)
    started = cli("job-pools", "run", "sweep", "-f", "-", "--placement=batch", "--count=3", stdin=job)
    assert "warning: there is no placement batch" in started.err

    scenario.place()
    described = cli("job-pools", "describe", "sweep", "-o", "yaml").out
    changed = cli.json("job-pools", "run", "sweep", "-f", "-", "--failover-after=5m", stdin=described)
    assert changed["spec"] == yaml.safe_load(described)["spec"] | {"failover": {"afterSeconds": 300}}
    scenario.uid = changed["uid"]
    a.start()
    a.sync(failed=jobs(1), failure={"index": 1, "attempt": 1, "reason": "Oops", "message": "\x1b[2J"})
    assert "is Paused: 1 pending, 1 running, 1 failed" in cli("job-pools", "pause", "sweep").out
    assert cli("job-pools", "list", "-A").rows[1][:8] == ["lab", "sweep", "batch", "Paused", "1", "1", "0/3", "1"]
    assert r"index 1: Oops: \x1b[2J" in cli("job-pools", "describe", "sweep").out
    ended = {"index": 0, "attempt": 1, "reason": "Oops", "exitCode": 3, "terminationMessage": "no input"}
    assert _describe_failure(JobFailure.model_validate(ended)) == "index 0: Oops: exit code 3 (Error): no input"
    assert "after 0 s" in cli.error("job-pools", "wait", "sweep", "--timeout=0")

    cli("job-pools", "resume", "sweep")
    a.sync(succeeded=jobs(0) | a.start())
    assert "is Failed: 2 succeeded, 1 failed" in cli.error("job-pools", "wait", "sweep")
    cli("job-pools", "remove", "sweep")
    assert "there is no job pool" in cli.error("job-pools", "wait", "sweep")


def test_waiting_draws_a_progress_bar_on_a_terminal(sqlite_scenario, cli, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    scenario, terminal = sqlite_scenario, Terminal()
    a = scenario.join("a")
    scenario.place()
    cli("job-pools", "run", "sweep", "-f", "-", stdin=json.dumps(pool_spec(4)))
    scenario.put(4)
    a.sync(succeeded=a.start().lowest(3))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal)
    assert run(["job-pools", "wait", "sweep", "--timeout=0"]) == 1
    assert "Jobs of sweep" in terminal.getvalue()
    assert "3/4" in terminal.getvalue()
