"""The fleet page: sums, search, size, and looks."""

from playwright.sync_api import expect

from testbed.fleet import make_fleet
from testbed.http import checked
from tests.console.browser import button, expect_freshness, names, row, rows, state_in, tile
from tests.fixtures.registry import LEASE

MOST_ELEMENTS = 1500


def test_regions_sum_health_and_only_the_room_that_can_be_used(api, tab):
    alive = [api.join("paris", state_in("eu", "1500m", "512Mi")), api.join("ohio", state_in("us", "4e1", "2Gi"))]
    api.join("silent", state_in("eu", 90))
    api.declare("rome", **state_in("eu", 2, "1Gi"))
    api.declare("nowhere")
    api.pass_time(LEASE + 5, alive=alive)

    page = tab.sign_in()
    for title, value in {"Clusters": "5", "Ready": "2", "Unhealthy": "1", "Free CPU": "43.5"}.items():
        expect(tile(page, title)).to_have_text(value)
    europe = page.get_by_role("listitem").filter(has=button(page, "eu"))
    expect(europe).to_contain_text("1 ready 1 unmonitored 1 unreachable")
    expect(europe.locator("dd")).to_have_text(["3.5 of 200", "1.5 GiB of 2 TiB"])
    expect(page.locator(".region button")).to_have_text(["eu", "No region", "us"])

    button(page, "eu").click()
    expect(names(page, "Clusters")).to_have_text(["paris", "rome", "silent"])
    button(page, "Free CPU").click()
    button(page, "Free CPU").click()
    expect(names(page, "Clusters")).to_have_text(["silent", "rome", "paris"])
    button(page, "No region").click()
    expect(names(page, "Clusters")).to_have_text(["nowhere"])


def test_a_search_is_live_kept_in_the_address_and_explains_a_bad_selector(api, tab):
    api.declare("paris", labels={"env": "prod"}, claims={"platform": "aws"})
    api.declare("rome", labels={"env": "prod"})
    api.declare("oslo", labels={"env": "dev"}, claims={"platform": "aws"})
    page = tab.sign_in()

    page.get_by_label("Label selector").fill("env in (prod, staging)")
    page.keyboard.press("Enter")
    expect(names(page, "Clusters")).to_have_text(["paris", "rome"])
    api.patch("oslo", labels={"env": "staging"})
    api.patch("paris", labels={"env": "dev"})
    expect(names(page, "Clusters")).to_have_text(["oslo", "rome"])

    page.get_by_label("Claim selector").fill("platform=aws")
    page.keyboard.press("Enter")
    page.reload()
    expect(names(page, "Clusters")).to_have_text(["oslo"])

    page.get_by_label("Label selector").fill("env in (")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("labelSelector")
    expect(page.locator(".tiles")).to_have_count(0)

    button(page, "Clear").click()
    expect(page.get_by_label("Label selector")).to_have_value("")
    page.get_by_label("Name contains").fill("O")
    expect(names(page, "Clusters")).to_have_text(["oslo", "rome"])
    page.get_by_label("Status").select_option("Ready")
    expect(page.get_by_text("No cluster matches.")).to_be_visible()


def test_ten_thousand_clusters_make_a_small_document(api, tab):
    checked(api.http.post("/v1/clusters:import", json={"items": make_fleet(10_000)}))
    page = tab.sign_in()
    expect(tile(page, "Clusters")).to_have_text("10,000")
    assert page.locator("*").count() < MOST_ELEMENTS

    button(page.get_by_role("navigation", name="Pages of Clusters"), "Next").click()
    expect(names(page, "Clusters").first).to_have_text("cluster-000025")
    page.get_by_label("Name contains").fill("9999")
    expect(names(page, "Clusters")).to_have_text(["cluster-009999"])
    api.patch("cluster-009999", taints=[{"key": "flooded", "effect": "NoSchedule"}])
    expect(row(page, "Clusters", "cluster-009999")).to_contain_text("flooded")

    page.goto(f"{api.url}/#/playground?maxClusters=3")
    expect(rows(page, "Division").locator(".badge")).to_have_count(3)
    expect(page.get_by_text("1\u201310 of 10,000")).to_be_visible()
    assert page.locator("*").count() < MOST_ELEMENTS


def test_it_follows_the_systems_theme_or_the_users_and_fits_a_phone(api, tab):
    name = "a" * 60
    api.join(name, state_in("b" * 63) | {"claims": {"long": "c" * 5000}})
    page = tab.sign_in()

    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_label("Theme").select_option("Light")
    page.reload()
    expect_freshness(page, "Live")
    assert not is_dark()

    page.set_viewport_size({"width": 360, "height": 700})
    for path, table in (
        ("/", "Clusters"),
        (f"/clusters/{name}", "Claims"),
        ("/playground?replicas=1", "Division"),
    ):
        page.goto(f"{api.url}/#{path}")
        expect(rows(page, table).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
