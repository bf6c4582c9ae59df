"""Signing in and out, and what each role is offered."""

from playwright.sync_api import expect

from tests.console.browser import button, names, row, token_of


def test_a_token_lasts_through_a_reload_and_no_longer_than_it_should(api, tab):
    page = tab.page
    page.goto(api.url)
    for typed, message in (("wrong", "not an access token"), ("“wröng”", "not a token")):
        page.get_by_label("Token").fill(typed)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(message)

    tab.sign_in(token=f" {api.admin_token} ")
    page.reload()
    expect(page.get_by_role("heading", name="No clusters yet")).to_be_visible()
    assert api.admin_token not in page.evaluate("JSON.stringify([localStorage, document.cookie, location.href])")

    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_have_value("")
    assert page.evaluate("sessionStorage.length") == 0


def test_a_viewer_sees_its_own_sets_and_no_controls_until_its_token_ends(api, tab):
    api.add_set("secret")
    api.declare("hidden", clusterSet="secret")
    api.join("newcomer", autoApprove=False, labels={"env": "prod"})
    issued = api.http.post("/v1/tokens", json={"name": "v", "role": "viewer", "clusterSets": ["default"]}).json()

    page = tab.sign_in(token=issued["token"])
    expect(names(page, "Clusters")).to_have_text(["newcomer"])
    expect(button(page, "Review newcomer")).to_have_count(0)
    page.get_by_role("link", name="newcomer").click()
    expect(row(page, "Labels", "env").locator("td")).to_have_text(["prod", "Admin"])
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)

    page.goto(f"{api.url}/#/clusters/hidden")
    expect(page.get_by_role("alert")).to_contain_text("there is no cluster 'hidden'")

    api.http.delete(f"/v1/tokens/{issued['id']}")
    expect(page.get_by_role("alert")).to_contain_text("You were signed out")
    assert page.evaluate("sessionStorage.length") == 0


def test_a_limited_admin_may_edit_but_is_not_shown_the_audit_trail(api, tab):
    api.declare("paris")
    page = tab.sign_in("/clusters/paris", token_of(api.user("admin", clusterSets=["default"])))
    expect(button(page, "Edit labels")).to_be_visible()
    expect(page.get_by_role("region", name="Recent changes")).to_have_count(0)
