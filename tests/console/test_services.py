from playwright.sync_api import expect

from tests.console.browser import names, row
from tests.services.publishing import Publisher


def test_services_show_who_exports_them_and_conflicts(api, tab):
    paris, rome = Publisher(api, "paris"), Publisher(api, "rome")
    paris.export("shop/cart", "10.1.0.1", "10.1.0.2")
    page = tab.sign_in("/services")
    cells = row(page, "Services", "shop/cart").locator("td")
    expect(cells).to_have_text(["Serving", "default", "ClusterSetIP", "http:80/TCP", "paris"])

    rome.export("shop/cart", "10.2.0.1", type="Headless")
    expect(cells.first).to_have_text("Conflict")
    page.get_by_role("link", name="shop/cart").click()
    expect(page.get_by_role("alert")).to_contain_text("Type conflict")
    expect(names(page, "Exporters")).to_have_text(["paris", "rome"])
    expect(row(page, "Exporters", "paris")).to_contain_text("2 of 2")

    rome.export("shop/cart", "10.2.0.1", ports=[{"name": "http", "port": 8080}])
    expect(row(page, "Exporters", "rome")).to_contain_text("Left outhttp:8080/TCP")
    expect(page.get_by_role("alert")).to_contain_text("in favour of http:80/TCP")
    expect(row(page, "Exporters", "paris")).to_contain_text("In use")

    paris.export("shop/idle")
    page.goto(f"{api.url}/#/services/default/shop/idle")
    expect(page.locator(".page-heading .badge")).to_have_text("No ready endpoint")


def test_the_list_shows_that_no_endpoint_is_ready_after_a_change_too(api, tab):
    paris, rome = Publisher(api, "paris"), Publisher(api, "rome")
    paris.export("shop/cart", "10.1.0.1")
    page = tab.sign_in("/services")
    cells = row(page, "Services", "shop/cart").locator("td")
    expect(cells.first).to_have_text("Serving")

    paris.export("shop/cart", {"address": "10.1.0.1", "ready": False})
    rome.export("shop/cart")
    expect(cells.last).to_contain_text("rome")
    expect(cells.first).to_have_text("No ready endpoint")

    # No port of the service leads to this endpoint.
    rome.export("shop/cart", "10.2.0.1", ports=[{"name": "http", "port": 8080}])
    paris.export("shop/other")
    expect(names(page, "Services")).to_have_count(2)
    expect(cells.first).to_have_text("No ready endpoint")


def test_a_service_is_not_green_while_an_exporter_is_down_and_not_yet_left_out(api, tab):
    Publisher(api, "paris").export("shop/cart", "10.1.0.1")
    api.pass_time(45)
    page = tab.sign_in("/services")
    expect(row(page, "Services", "shop/cart")).to_contain_text("Cluster down")
    page.get_by_role("link", name="shop/cart").click()
    expect(row(page, "Exporters", "paris")).to_contain_text("Down, still in use")
    expect(page.locator(".page-heading .badge")).to_have_text("Cluster down")
