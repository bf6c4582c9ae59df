"""Real Chromium, and tabs that note whatever the console must never do."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from testbed.tools import binary

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WAIT_MS = 30_000

_NOTE_VIOLATIONS = """
document.addEventListener("securitypolicyviolation", (event) =>
    reportError(new Error(`policy violation: ${event.violatedDirective} ${event.blockedURI}`)));
"""


@contextmanager
def chromium():
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=binary("chromium"), args=FLAGS)


@contextmanager
def window_of(browser, height=900):
    with browser.new_context(viewport={"width": 1440, "height": height}) as window:
        window.set_default_timeout(WAIT_MS)
        window.add_init_script(_NOTE_VIOLATIONS)
        yield window


class Tab:
    """`faults` gathers uncaught errors, policy violations, pop-ups and requests to anywhere but the registry."""

    def __init__(self, window, registry):
        self.registry = registry
        self.faults = []
        self.allowed_urls = (f"{registry.url}/", "data:")
        self.page = window.new_page()
        self.page.on("pageerror", lambda error: self.faults.append(error.stack or error.message))
        self.page.on("dialog", lambda dialog: (self.faults.append(f"pop-up: {dialog.message}"), dialog.dismiss()))
        self.page.on("request", self._note_request)

    def _note_request(self, request):
        if not request.url.startswith(self.allowed_urls):
            self.faults.append(f"request to {request.url}")

    def sign_in(self, path="/", token=None):
        self.page.goto(f"{self.registry.url}/#{path}")
        self.page.get_by_label("Token").fill(token or self.registry.admin_token)
        self.page.keyboard.press("Enter")
        expect(self.page.locator(".shell")).to_be_visible()
        return self.page


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def names(page, table):
    return rows(page, table).locator("th")


def row(page, table, name):
    return rows(page, table).filter(has=page.get_by_role("rowheader", name=name, exact=True))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tile(page, title):
    return page.locator(".tiles > div").filter(has=page.get_by_text(title, exact=True)).locator("strong")


def expect_freshness(page, text):
    expect(page.locator(".freshness")).to_have_text(text)


def token_of(client):
    return client.headers["Authorization"].removeprefix("Bearer ")


def state_in(region, cpu=10, memory="16Gi"):
    """A member's report, or a declared cluster's fields."""
    resources = {"allocatable": {"cpu": 100, "memory": "1Ti"}, "available": {"cpu": cpu, "memory": memory}}
    return {"labels": {"topology.kubernetes.io/region": region}, "resources": resources}
