import pytest

from tests.console.browser import Tab, chromium, window_of


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def window(browser):
    """Shared, because a new one costs more than most tests. Each registry has its own port, and so its own storage."""
    with window_of(browser) as opened:
        opened.new_page()  # Chromium closes a window with its last tab.
        yield opened


@pytest.fixture
def api(sqlite_api):
    return sqlite_api


@pytest.fixture
def tab(window, api):
    """Every test also holds the page to its policy, its origin, and no uncaught error."""
    opened = Tab(window, api)
    yield opened
    opened.page.close()
    assert opened.faults == []
