"""Whatever would remove running work shows that first. The drain is on PostgreSQL replicas behind a proxy."""

import pytest
from playwright.sync_api import expect

from tests.console.browser import Tab, button, names, row, state_in, token_of
from tests.console.proxy import proxy_to
from tests.console.test_keyboard import press
from tests.delivery.harness import Worker, WorksApi
from tests.delivery.manifests import deployment

LEAVING = "Works that would leave a cluster"
GPU_POOL = {
    "labels": {"pool": "gpu"},
    "taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}],
    "allocatable": {"nvidia.com/gpu": "8"},
    "nodeRoom": [{"count": 2, "free": {"nvidia.com/gpu": "3"}}],
}
PLAIN_POOL = {"allocatable": {"cpu": "16"}, "nodeRoom": [{"count": 1, "free": {"cpu": "10"}}]}


def run_shop(api):
    """Four replicas, on two clusters that each have room for all of them."""
    state = {"nodePools": [PLAIN_POOL, GPU_POOL]}
    paris, ohio = (
        Worker(api.join(name, state_in(region) | state, labels={"env": "prod"}))
        for name, region in (("paris", "eu"), ("ohio", "us"))
    )
    shop = WorksApi(api.http)
    shop.place(labelSelector="env=prod", replicas=4, requests={"cpu": "1"})
    shop.put(deployment("web"))
    for worker in (paris, ohio):
        worker.answer(replicas=2, readyReplicas=2)
    return shop, paris, ohio


def test_edits_revoking_and_removing_show_what_they_would_do(api, tab):
    shop, _, _ = run_shop(api)
    before = api.cluster("paris")
    page = tab.sign_in()
    dialog = page.get_by_role("dialog")
    button(page, "What if eu is lost?").click()
    expect(dialog).to_contain_text("the region's 1 cluster as gone")
    expect(row(page, "Placements that would change", "shop/web")).to_contain_text("Metparis: 2 → 0ohio: 2 → 4")
    button(dialog, "Close").click()

    page.get_by_role("link", name="paris").click()
    expect(row(page, "What runs here", "shop/web")).to_contain_text("Available2 of 2")
    expect(row(page, "Reservations", "shop/web")).to_contain_text("2 cpu")
    expect(page.get_by_role("table", name="Node pools")).to_contain_text("Taint nvidia.com/gpu:NoSchedule26 of 8")
    expect(page.get_by_role("region", name="Events")).to_contain_text("Joined")

    button(page, "Revoke").click()
    expect(row(page, LEAVING, "shop/web")).to_contain_text("parisLeft unmanaged")
    button(dialog, "Cancel").click()

    button(page, "Remove").click()
    expect(row(page, LEAVING, "shop/web")).to_contain_text("parisLeft unmanaged")
    shop.put(deployment("cart"), name="cart")
    shop.until(lambda status: status["summary"]["clusters"] == 2, "cart")
    button(dialog, "Remove").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing was done")
    expect(names(page, LEAVING)).to_have_text(["shop/cart", "shop/web"])
    button(dialog, "Cancel").click()

    button(page, "Edit labels").click()
    page.get_by_label("Value of label 1").fill("prd")
    page.keyboard.press("Enter")
    expect(row(page, LEAVING, "shop/web")).to_contain_text("parisDeleted")
    page.keyboard.press("Enter")
    assert api.cluster("paris") == before
    button(dialog, "Save anyway").click()
    expect(row(page, "Labels", "env")).to_contain_text("prd")

    button(page, "Remove").click()
    button(dialog, "Remove").click()
    expect(names(page, "Clusters")).to_have_text(["ohio"])


def test_a_caller_is_told_only_of_its_own_namespaces_works(api):
    run_shop(api)
    for namespace, expected in (("shop", ["web"]), ("bank", [])):
        listed = api.user("viewer", namespaces=[namespace]).get("/v1/clusters/paris/works").json()["items"]
        assert [each["name"] for each in listed] == expected
    assert api.http.get("/v1/clusters/paris/works?continue=shop/web").json()["items"] == []
    assert api.user("viewer", clusterSets=[]).get("/v1/clusters/paris/works").status_code == 404


@pytest.fixture
def replicas(serve, postgres):
    database_url = postgres.create_database()
    return [serve(database_url=database_url) for _ in range(2)]


def test_a_drain_by_keyboard_on_a_phone_is_followed_to_its_end(replicas, window):
    api = replicas[0]
    _, paris, ohio = run_shop(api)
    tab = Tab(window, api)
    with proxy_to(replicas) as console, tab.page as page:
        tab.allowed_urls = (console,)
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(f"{console}#/clusters/paris")
        page.get_by_label("Token").fill(token_of(api.user("admin", namespaces=["shop"])))
        page.keyboard.press("Enter")
        dialog, progress = page.get_by_role("dialog"), page.get_by_role("region", name="Drain").get_by_role("status")

        press(button(page, "Drain"))
        expect(dialog.get_by_role("status")).to_contain_text("1 placement and 1 work would leave.")
        expect(button(dialog, "Drain")).to_be_in_viewport(ratio=1)
        assert api.cluster("paris")["taints"] == []
        press(button(dialog, "Drain"))
        expect(progress).to_contain_text("Still to leave: 1 work.")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        ohio.await_order(lambda order: order["objects"][0]["manifest"]["spec"]["replicas"] == 4)
        ohio.answer(replicas=4, readyReplicas=4)
        paris.await_order(lambda order: order["action"] == "Remove")
        paris.answer(removed=True)
        expect(progress).to_contain_text("Drained.")

        press(button(page, "Undrain"))
        press(button(dialog, "Undrain"))
        expect(page.locator(".page-heading .badge")).to_have_text("Ready")
    assert tab.faults == []
