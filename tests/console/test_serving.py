"""What the server hands to a browser, and what the browser then refuses to do."""

import re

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


def test_the_api_reference_needs_no_internet_and_its_examples_work(api, tab):
    page = tab.page
    page.goto(f"{api.url}/docs")
    button(page, "Authorize").click()
    page.locator(".modal-ux input").fill(api.admin_token)
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux .btn-done").click()

    def execute(path, media_type=None):
        block = page.locator(".opblock").filter(has=page.locator(f'[data-path="{path}"]'))
        block.locator(".opblock-summary-control").click()
        button(block, "Try it out").click()
        if media_type:
            block.get_by_label("Request content type").select_option(media_type)
            expect(block.locator("textarea")).to_have_value(re.compile("^labelSelector: env=prod"))
        button(block, "Execute").click()
        answer = block.locator(".live-responses-table .response")
        expect(answer.locator(".response-col_status")).to_have_text("200")
        return answer

    api.http.post("/v1/clusters:import", json={"items": [{"name": f"c{number:02}"} for number in range(20)]})
    expect(execute("/v1/placements:query", "application/yaml")).to_contain_text('"LabelMismatch": 20')
    expect(execute("/v1/clusters")).to_contain_text('"continue": "c09"')
    expect(execute("/v1/watch")).to_contain_text("keep-alive")
