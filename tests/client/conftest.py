from contextlib import closing

import pytest

from registry.client import Client
from tests.client.scripted import ScriptedServer
from tests.fixtures.registry import ManualClock, ServedRegistry


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(ServedRegistry(tmp_path_factory.mktemp("registry") / "data", ManualClock())) as registry:
        yield registry


@pytest.fixture
def admin(server):
    with Client(server.url, server.admin_token) as client:
        yield client


@pytest.fixture
def scripted():
    with ScriptedServer() as mock:
        yield mock
