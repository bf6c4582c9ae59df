"""Signing in through an OIDC issuer, on two replicas that a proxy serves in turn under a prefix."""

import pytest
from playwright.sync_api import expect

from testbed.oidc import CLIENT_ID, loopback_issuer
from tests.console.browser import button
from tests.console.proxy import proxy_to


@pytest.fixture
def issuer():
    with loopback_issuer() as running:
        yield running


@pytest.fixture
def replicas(serve, issuer, postgres, tmp_path):
    (tmp_path / "roles.yaml").write_text("roles: [{group: shop, role: viewer}]")
    oidc = {"oidc_issuer": issuer.url, "oidc_audience": CLIENT_ID, "oidc_roles_file": tmp_path / "roles.yaml"}
    database_url = postgres.create_database()
    return [serve(database_url=database_url, **oidc) for _ in range(2)]


@pytest.fixture
def api(replicas):
    return replicas[0]


@pytest.fixture
def console(replicas):
    with proxy_to(replicas) as url:
        yield url


def test_signing_in_returns_to_the_page_and_each_failure_says_why(api, issuer, console, tab):
    page, asked_for = tab.page, f"{console}#/clusters/paris?from=mail"
    issuer.redirect_uris, issuer.now = [console], api.clock.now
    through_issuer, alert = button(page, "Sign in with 127.0.0.1"), page.get_by_role("alert")
    tab.allowed_urls = (console, f"{issuer.url}/authorize")
    api.declare("paris")
    page.goto(asked_for)

    issuer.person = None
    expect(through_issuer).to_be_focused()
    page.keyboard.press("Enter")
    expect(alert).to_have_text("The issuer did not sign you in: The <b>user</b> declined")
    issuer.person = {"groups": ["/shop"]}
    through_issuer.click()
    expect(alert).to_contain_text("user-1 has no role here: the token has the group '/shop'")

    issuer.person = {}
    through_issuer.click()
    expect(page.get_by_role("heading", name="paris")).to_be_visible()
    assert page.url == asked_for
    assert page.evaluate("[Object.keys(sessionStorage), document.cookie]") == [["cluster-registry.token"], ""]
    assert [each.get("prompt") for each in issuer.authorizations] == [None, None, "login"]
    assert {each["scope"] for each in issuer.authorizations} == {"openid email groups"}
    assert len({each[name] for each in issuer.authorizations for name in ("state", "nonce", "code_challenge")}) == 9

    api.clock.advance(100)
    # Not by its link, which is gone if one of the page's own requests has met the expiry first.
    page.evaluate("location.hash = '/works'")
    expect(alert).to_have_text("You were signed out: the OIDC token has expired; sign in again")
    through_issuer.click()
    expect(page.get_by_role("heading", name="Works", exact=True)).to_be_visible()

    # A reply that this tab did not ask for, with a code that the issuer would redeem.
    button(page, "Sign out").click()
    page.goto(issuer.authorize(issuer.authorizations[-1]))
    expect(alert).to_contain_text("not started in this tab")
    assert page.url == console

    page.get_by_label("Token").fill(api.admin_token)
    page.keyboard.press("Enter")
    expect(page.locator(".who")).to_contain_text("Role: admin")
