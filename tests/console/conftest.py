import pytest

from tests.console.browser import Tab, chromium


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def api(sqlite_api):
    return sqlite_api


@pytest.fixture
def tab(browser, api):
    """Every test also holds the page to its policy, its origin, and no uncaught error."""
    opened = Tab(browser, api)
    yield opened
    opened.context.close()
    assert opened.faults == []
