import pytest

from registry.client import Client
from testbed.registry import RegistryProcess
from tests.client.scripted import ScriptedServer


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with RegistryProcess(tmp_path_factory.mktemp("registry")) as process:
        yield process


@pytest.fixture
def admin(server):
    with Client(server.url, server.admin_token, ca=server.ca_file) as client:
        yield client


@pytest.fixture
def scripted():
    with ScriptedServer() as mock:
        yield mock
