import pytest

from tests.delivery.job_pools.harness import Lab


@pytest.fixture
def lab(api):
    """On each database."""
    return Lab(api)


@pytest.fixture
def sqlite_lab(sqlite_api):
    """For rules in which the database has no part."""
    return Lab(sqlite_api)
