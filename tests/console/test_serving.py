"""What the server hands to a browser, and what the browser then refuses to do."""

import pytest
from playwright.sync_api import expect

from tests.console.browser import button


def test_only_the_consoles_own_files_are_served(api):
    stranger = api.client()
    index, script = stranger.get("/?from=mail"), stranger.get("/console/data/api.js")
    assert index.headers["content-type"].startswith("text/html")
    assert script.headers["content-type"].startswith("text/javascript")
    assert "frame-ancestors 'none'" in index.headers["content-security-policy"]
    assert stranger.get("/console/data/api.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    for name in ("", "data", "missing.js", "%2e%2e/app.py", "..%2froutes%2fconsole.py", "%00"):
        assert stranger.get(f"/console/{name}").status_code == 404, name
    assert not [path for path in stranger.get("/openapi.json").json()["paths"] if path == "/" or "console" in path]


def test_the_policy_stops_markup_from_strings_and_inline_style(tab):
    page = tab.sign_in()
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    with page.expect_event("pageerror", lambda error: "style-src" in error.message):
        page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
    assert all("policy violation" in fault for fault in tab.faults)
    tab.faults.clear()


def test_the_api_reference_needs_no_internet_and_makes_a_real_call(api, tab):
    page = tab.page
    page.goto(f"{api.url}/docs")
    button(page, "Authorize").click()
    page.locator(".modal-ux input").fill(api.admin_token)
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux .btn-done").click()
    whoami = page.locator(".opblock").filter(has=page.locator('[data-path="/v1/whoami"]'))
    whoami.locator(".opblock-summary-control").click()
    button(whoami, "Try it out").click()
    button(whoami, "Execute").click()
    answer = whoami.locator(".live-responses-table .response")
    expect(answer.locator(".response-col_status")).to_have_text("200")
    expect(answer).to_contain_text('"role": "admin"')
