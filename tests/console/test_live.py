"""Following the registry, and being honest when that fails."""

from playwright.sync_api import expect

from registry.fleet.retention import enforce_retention
from tests.console.browser import Tab, expect_freshness, names, row, window_of


def count_lists(page):
    lists = []
    page.on("request", lambda request: "/v1/clusters?" in request.url and lists.append(request.url))
    return lists


def test_changes_arrive_without_moving_the_focus_or_losing_what_was_typed(api, tab):
    member = api.join("paris")
    api.declare("oslo")
    page = tab.sign_in()
    page.get_by_label("Label selector").fill("half-typed")
    page.get_by_role("link", name="paris").focus()

    member.report(healthy=False)
    api.declare("athens")
    api.declare("berlin")
    api.http.delete("/v1/clusters/oslo")
    expect(names(page, "Clusters")).to_have_text(["athens", "berlin", "paris"])
    expect(row(page, "Clusters", "paris")).to_contain_text("Not ready")
    expect(page.get_by_role("link", name="paris")).to_be_focused()
    expect(page.get_by_label("Label selector")).to_have_value("half-typed")


def test_an_outage_is_shown_over_the_last_state_and_the_watch_then_resumes(api, tab):
    api.declare("paris")
    lists = count_lists(tab.page)
    page = tab.sign_in()
    expect_freshness(page, "Live")

    api.stop()
    expect_freshness(page, "Out of date")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(names(page, "Clusters")).to_have_text(["paris"])

    api.start()
    api.declare("rome")
    expect(names(page, "Clusters")).to_have_text(["paris", "rome"])
    expect_freshness(page, "Live")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(lists) == 1


def test_a_compacted_log_makes_it_list_again(api, tab):
    api.declare("paris")
    lists = count_lists(tab.page)
    page = tab.sign_in()
    expect_freshness(page, "Live")
    page.get_by_role("link", name="Playground").click()
    expect(page.get_by_role("heading", name="Playground")).to_be_visible()

    api.http.delete("/v1/clusters/paris")
    api.declare("rome")
    api.on_loop(lambda: enforce_retention(api.core.fleet, log_seconds=-1, audit_seconds=3600))
    with page.expect_response(lambda response: response.status == 410):
        page.go_back()
    expect(names(page, "Clusters")).to_have_text(["rome"])
    expect_freshness(page, "Live")
    assert len(lists) == 2


def test_a_failed_list_is_not_an_empty_fleet(api, tab):
    api.declare("paris")
    tab.page.route("**/v1/clusters?*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    page = tab.sign_in()
    expect(page.get_by_role("alert")).to_have_text("Cannot show the fleet: the answer was HTTP 502")
    expect(page.get_by_role("main")).not_to_contain_text("No cluster")

    page.unroute_all()
    expect(names(page, "Clusters")).to_have_text(["paris"])


def test_a_connection_that_goes_silent_is_given_up(api, browser):
    with window_of(browser) as window:
        window.clock.install()
        page = Tab(window, api).sign_in()
        expect_freshness(page, "Live")
        page.route("**/v1/watch?*", lambda route: route.abort())
        page.clock.fast_forward(36_000)
        expect_freshness(page, "Out of date")


def test_a_tab_out_of_sight_lets_its_connection_go_and_catches_up(api, tab):
    def set_hidden(hidden):
        # A headless browser shows every tab.
        page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    page = tab.sign_in()
    expect_freshness(page, "Live")
    with page.expect_event("requestfailed", lambda request: "/v1/watch" in request.url):
        set_hidden(True)
    api.declare("paris")
    set_hidden(False)
    expect(names(page, "Clusters")).to_have_text(["paris"])
