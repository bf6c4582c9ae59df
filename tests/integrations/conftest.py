import pytest

from testbed.registry import RegistryProcess


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """With TLS, since kubectl sends no token without it."""
    with RegistryProcess(tmp_path_factory.mktemp("registry")) as process:
        yield process


@pytest.fixture
def api(sqlite_api):
    """These routes read the view, whichever database is behind it."""
    return sqlite_api
