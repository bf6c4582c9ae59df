import os

import pytest

from testbed.registry import RegistryProcess
from tests.agent.harness import LEASE_SECONDS, Agents


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No proxy or cluster of the machine's may reach an agent under test."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("KUBE", "CLAIMS_AGENT_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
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
def agents(registry, kube):
    with Agents(registry, kube) as agents:
        yield agents
