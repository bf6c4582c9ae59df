"""The fleet page: sums, search, size, and looks."""

from playwright.sync_api import expect

from testbed.fleet import make_fleet
from testbed.http import checked
from tests.console.browser import button, expect_freshness, names, row, rows, state_in, tile
from tests.fixtures.member import SimulatedMember
from tests.fixtures.registry import LEASE

MOST_ELEMENTS = 1500
LAPTOP = {"width": 1366, "height": 657}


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
    expect(page.locator(".region-name button")).to_have_text(["eu", "No region", "us"])

    button(page, "eu").click()
    expect(names(page, "Clusters")).to_have_text(["paris", "rome", "silent"])
    button(page, "Free CPU").click()
    button(page, "Free CPU").click()
    expect(names(page, "Clusters")).to_have_text(["silent", "rome", "paris"])
    page.get_by_label("Region", exact=True).select_option("")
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


def test_every_filter_is_shown_and_narrows_everything(api, tab):
    paris = api.join("paris", state_in("eu"), labels={"env": "prod"})
    sick = [api.join(name, state_in(region) | {"healthy": False}) for name, region in (("rome", "eu"), ("ohio", "us"))]
    api.join("silent", state_in("eu"), labels={"env": "prod"})
    original = api.join("cloned", state_in("eu", 50))
    clone = SimulatedMember(api, "cloned", key=original.key).open()
    api.declare("drained", taints=[{"key": "drain", "effect": "NoExecute"}], **state_in("eu", 70))
    paris.report(clockSkewSeconds=900)
    api.pass_time(1.25 * LEASE, alive=[paris, *sick, original, clone])
    tab.page.set_viewport_size(LAPTOP)
    page = tab.sign_in()

    expect(page.get_by_role("alert")).to_contain_text("1 cluster may have been cloned")
    for name, status in (("cloned", "Identity conflict"), ("drained", "Out of service"), ("paris", "ReadyClock skew")):
        expect(row(page, "Clusters", name).locator("td").first).to_have_text(status)
    expect(tile(page, "Free CPU")).to_have_text("10")

    button(page, "Unhealthy").click()
    expect(names(page, "Clusters")).to_have_text(["cloned", "ohio", "rome", "silent"])
    button(page, "eu").click()
    expect(names(page, "Clusters")).to_have_text(["cloned", "rome", "silent"])
    expect(names(page, "Clusters").first).to_be_in_viewport()
    assert page.url.endswith("#/?status=Unhealthy&region=eu")
    page.reload()
    expect(tile(page, "Clusters")).to_have_text("3")
    expect(page.get_by_label("Status")).to_have_value("Unhealthy")
    expect(page.locator(".applied .chip")).to_have_text(["Status: Unhealthy", "Region: eu"])

    page.get_by_label("Label selector").fill("env=prod")
    expect(page.get_by_role("search")).to_contain_text("Not applied")
    page.get_by_label("Status").select_option("With warnings")
    expect(names(page, "Clusters")).to_have_text(["paris"])
    expect(page.locator(".applied")).to_contain_text("Labels: env=prod")
    expect(page.get_by_role("search")).not_to_contain_text("Not applied")

    page.goto(f"{api.url}/#/?region=atlantis&status=constructor")
    expect(page.get_by_text("No cluster matches.")).to_be_visible()
    expect(page.get_by_label("Region", exact=True)).to_have_value("atlantis")
    expect(page.get_by_label("Status")).to_have_value("constructor")

    page.goto(f"{api.url}/#/clusters/silent")
    expect(page.get_by_role("region", name="Identity")).to_contain_text("Silent since")
    expect(page.get_by_role("region", name="Free capacity")).to_contain_text("Not open to new work")


def test_ten_thousand_clusters_make_a_small_document(api, tab):
    checked(api.http.post("/v1/clusters:import", json={"items": make_fleet(10_000)}))
    page = tab.sign_in()
    expect(tile(page, "Clusters")).to_have_text("10,000")
    assert page.locator("*").count() < MOST_ELEMENTS

    button(page.get_by_role("navigation", name="Pages of Clusters"), "Next").click()
    expect(names(page, "Clusters").first).to_have_text("cluster-000025")

    page.set_viewport_size(LAPTOP)
    page.get_by_label("Name contains").fill("00")
    button(page, "Free CPU").click()
    button(page.get_by_role("navigation", name="Pages of Clusters"), "Next").click()
    listed, last = names(page, "Clusters").all_text_contents(), names(page, "Clusters").last.get_by_role("link")
    for go_back in (page.go_back, page.get_by_role("main").get_by_role("link", name="Fleet").click):
        last.click()
        expect(page.get_by_role("heading", name=listed[-1])).to_be_visible()
        go_back()
        expect(names(page, "Clusters")).to_have_text(listed)
        expect(last).to_be_in_viewport()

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
    api.join(name, state_in("b" * 63) | {"claims": {"long": "c" * 5000}, "kubernetesVersion": "v1.33.5-eks-113cf36"})
    api.patch(name, taints=[{"key": f"example.com/{each * 40}", "effect": "NoSchedule"} for each in "xyz"])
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

    page.set_viewport_size({"width": 1280, "height": 657})
    assert page.locator(".clusters .scroller").evaluate("each => each.scrollWidth - each.clientWidth") == 0

    api.patch(name, taints=[])
    page.set_viewport_size({"width": 360, "height": 700})
    for path, table in (
        ("/", "Clusters"),
        (f"/clusters/{name}", "Claims"),
        ("/playground?replicas=1", "Division"),
    ):
        page.goto(f"{api.url}/#{path}")
        expect(rows(page, table).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
