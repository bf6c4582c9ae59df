import pytest

from tests.delivery.job_pools.harness import PoolScenario


@pytest.fixture
def scenario(api):
    """On each database."""
    return PoolScenario(api)


@pytest.fixture
def sqlite_scenario(sqlite_api):
    """For rules in which the database has no part."""
    return PoolScenario(sqlite_api)
