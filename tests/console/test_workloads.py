"""The pages of standing placements and works, over the real routes."""

import re

from playwright.sync_api import expect

from tests.console.browser import button, names, row, rows, state_in, tile, token_of
from tests.delivery.harness import Worker, WorksApi, WorkScenario, finding
from tests.delivery.manifests import deployment

MARKUP = "<img src=x onerror=alert(1)>"


def test_placements_show_their_division_or_why_they_wait(api, tab):
    api.declare("paris", **state_in("eu", 10))
    WorksApi(api.http, "lab").place("hidden")
    page = tab.sign_in("/placements", token_of(api.user("viewer", namespaces=["shop"])))
    expect(page.get_by_text("There are no standing placements.")).to_be_visible()

    WorksApi(api.http).place(replicas=20, requests={"cpu": "1"})
    expect(names(page, "Placements")).to_have_text(["shop/web"])
    expect(row(page, "Placements", "shop/web")).to_contain_text("Not satisfied0 of 20")
    page.get_by_role("link", name="shop/web").click()
    expect(page.get_by_role("alert")).to_contain_text("insufficient capacity")

    api.declare("rome", **state_in("eu", 30))
    expect(row(page, "Division", "rome").locator("td")).to_have_text(["eu", "15", "75%"])
    api.http.delete("/v1/namespaces/shop/placements/web")
    expect(page.get_by_role("alert")).to_contain_text("Cannot show shop/web")


def test_a_placement_is_not_green_while_it_stays_on_a_cluster_that_is_down(api, tab):
    paris, rome = api.join("paris"), api.join("rome")
    WorksApi(api.http).divide(paris=1, rome=1)
    WorksApi(api.http).divide("cart", rome=1)
    api.pass_time(45, alive=[rome])
    page = tab.sign_in("/placements")
    expect(rows(page, "Placements")).to_contain_text(["shop/webCluster down", "shop/cartSatisfied"])
    page.get_by_role("link", name="shop/web").click()
    expect(page.get_by_role("alert")).to_contain_text("1 chosen cluster unreachable or not ready: paris")
    expect(page.locator("main .good:is(.badge, .notice)")).to_have_count(0)

    api.pass_time(1, alive=[paris, rome])
    page.reload()
    expect(page.locator(".page-heading .badge")).to_have_text("Satisfied")


def test_works_show_how_each_cluster_fares(api, tab):
    paris, rome = Worker(api.join("paris")), Worker(api.join("rome"))
    api.declare("oslo")
    works_api = WorksApi(api.http)
    works_api.put(deployment("web"))
    page = tab.sign_in("/works")
    expect(row(page, "Works", "shop/web")).to_contain_text("Not placed")

    works_api.divide(paris=3, rome=2, oslo=1)
    paris.answer(replicas=3, readyReplicas=3)
    expect(row(page, "Works", "shop/web").locator("td")).to_have_text(["Progressing", "1 of 3", "3 of 6", "—", "web"])

    page.get_by_role("link", name="shop/web").click()
    expect(row(page, "Status by cluster", "paris")).to_contain_text(re.compile("Available.*3 of 3"))
    expect(row(page, "Status by cluster", "rome")).to_contain_text("Waiting")
    expect(row(page, "Status by cluster", "oslo")).to_contain_text("No agent")

    findings = {"applied": finding(True), "available": finding(True), "degraded": finding(True) | {"message": MARKUP}}
    read = [{"name": "surge", "type": "Integer", "value": 0}]
    rome.answer(degraded=True, objects=[{"kind": "Deployment", "name": "web", "feedback": read, **findings}])
    expect(row(page, "Status by cluster", "rome")).to_contain_text(
        f"Deployment/web: {MARKUP} Deployment/web: surge = 0"
    )
    expect(tile(page, "Degraded")).to_have_text("1")
    expect(page.get_by_role("alert").first).to_contain_text(re.compile(f"1 cluster failed.*rome.*{re.escape(MARKUP)}"))


def test_a_work_is_not_green_while_its_status_is_old_or_its_rollout_has_halted(api, tab):
    scenario = WorkScenario(api)
    scenario.works_api.place(clusters=list("abc"), tolerations=[{"operator": "Exists"}])
    scenario.release(1)
    scenario.answer("abc")
    scenario.pass_time(45, alive="ab")
    page = tab.sign_in("/works")
    expect(row(page, "Works", "shop/web")).to_contain_text("Stale2 of 3")

    scenario.release(2, maxClusters=1, timeoutSeconds=5)
    scenario.pass_time(6, alive="ab")
    scenario.works_api.put(deployment("api"), name="api", placement="missing")
    expect(row(page, "Works", "shop/web")).to_contain_text("Halted")
    expect(names(page, "Works")).to_have_text(["shop/web", "shop/api"])
    page.get_by_label("Status").select_option("Halted (1)")
    expect(names(page, "Works")).to_have_text(["shop/web"])
    page.get_by_role("link", name="shop/web").click()
    for cluster, badge in (("a", "Failed"), ("b", "Held back"), ("c", "Stale")):
        expect(row(page, "Status by cluster", cluster).locator("td").first).to_have_text(badge)
    expect(row(page, "Status by cluster", "c")).to_contain_text("last heard at")
    expect(names(page, "Status by cluster")).to_have_text(["a", "c", "b"])
    page.get_by_role("combobox", name="Status").select_option("Stale")
    expect(names(page, "Status by cluster")).to_have_text(["c"])

    # A filter that matches nothing is still shown, and still applied.
    page.goto(f"{api.url}/#/works?status=Soaking")
    expect(page.get_by_label("Status")).to_have_value("Soaking")
    expect(page.get_by_text("Nothing matches.")).to_be_visible()


def test_a_pods_reason_is_still_shown_once_its_cluster_falls_silent(api, tab):
    scenario = WorkScenario(api, "a")
    scenario.works_api.place()
    scenario.release(1)
    scenario.answer("a", available=False, degraded="pod web-1: OOMKilled")
    api.pass_time(45)
    page = tab.sign_in("/clusters/a")
    expect(row(page, "What runs here", "shop/web")).to_contain_text(
        re.compile(r"last heard at.*\s+pod web-1: OOMKilled")
    )


def test_quotas_and_the_timeline_of_events(api, tab):
    api.declare("paris", **state_in("eu", 10))
    api.http.put("/v1/namespaces/shop/quota", json={"hard": {"requests.cpu": 4, "memory": "8Gi"}})
    WorksApi(api.http).place(replicas=4, requests={"cpu": "1", "memory": "1Gi"})
    WorksApi(api.http).place("more", replicas=1, requests={"cpu": "1"})
    page = tab.sign_in("/quotas")
    expect(rows(page, "Quotas")).to_contain_text(["cpuFull4 of 4", "memoryBelow limit4 GiB of 8 GiB"])
    page.get_by_role("link", name="shop").first.click()
    expect(rows(page, "Placements")).to_contain_text(["shop/moreOver quota", "shop/webSatisfied"])

    page.get_by_role("link", name="shop/more").click()
    page.get_by_role("link", name="All events").click()
    events = page.locator(".timeline > li")
    expect(page.get_by_label("Name", exact=True)).to_have_value("more")
    expect(events.first).to_contain_text("Placement shop/more")
    expect(events.filter(has_text="shop/web")).to_have_count(0)

    api.http.post("/v1/clusters:import", json={"items": [{"name": f"edge-{number}"} for number in range(60)]})
    page.goto(f"{api.url}/#/events?kind=Cluster&hours=1")
    expect(events).to_have_count(50)
    button(page, "Show older").click()
    expect(events).to_have_count(61)
    page.get_by_role("textbox", name="Cluster").fill("paris")
    expect(events).to_contain_text(["ImportedCluster paris"])
    expect(events).to_have_count(1)
