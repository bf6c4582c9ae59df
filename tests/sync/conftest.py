import pytest
from structlog.testing import capture_logs

from tests.cli.conftest import offline as offline


@pytest.fixture
def sqlite_api(serve):
    """The registry shares the command's process, and must not log to its stdout."""
    with capture_logs():
        yield serve()


@pytest.fixture
def cli(offline, sqlite_api, monkeypatch):
    """The command, as the admin of an empty registry."""
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", sqlite_api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", sqlite_api.admin_token)
    return offline
