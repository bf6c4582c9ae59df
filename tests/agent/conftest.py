import os
from subprocess import CompletedProcess

import pytest
import structlog

from claims_agent.main import run_command
from testbed.registry import RegistryProcess
from tests.agent.harness import LEASE_SECONDS, Agents


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No proxy or cluster of the machine's may reach an agent under test."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("KUBE", "CLAIMS_AGENT_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_registry(tmp_path_factory):
    with RegistryProcess(tmp_path_factory.mktemp("registry"), lease_seconds=LEASE_SECONDS) as registry:
        yield registry


@pytest.fixture
def registry(shared_registry):
    """A running registry with no clusters."""
    if not shared_registry.running:
        shared_registry.start()
    for cluster in shared_registry.http.get("/v1/clusters").json()["items"]:
        shared_registry.http.delete(f"/v1/clusters/{cluster['name']}").raise_for_status()
    return shared_registry


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `claims-agent` in this process."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def command(*arguments):
        logging = structlog.get_config()
        capsys.readouterr()
        try:
            code = run_command([str(each) for each in arguments])
        finally:
            structlog.configure(**logging)
        return CompletedProcess(arguments, code, *capsys.readouterr())

    return command


@pytest.fixture
def agents(registry, kube):
    with Agents(registry, kube) as agents:
        yield agents
