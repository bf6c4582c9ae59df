"""The admin's day with no mouse."""

from playwright.sync_api import expect

from tests.console.browser import button, names, row

MOST_PRESSES = 40


def press(target, key="Enter"):
    """Reach it by Tab alone. The focus must show when it gets there."""
    expect(target).to_be_visible()
    element = target.element_handle()
    for _ in range(MOST_PRESSES):
        if element.evaluate("element => element === document.activeElement"):
            expect(target).to_have_css("outline-style", "solid")
            return target.page.keyboard.press(key)
        target.page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {target}")


def test_sign_in_approve_search_edit_and_place(api, tab):
    api.join("paris", autoApprove=False)
    api.declare("rome")
    page, keys = tab.page, tab.page.keyboard
    page.goto(api.url)
    expect(page.get_by_label("Token")).to_be_focused()
    keys.insert_text(api.admin_token)
    keys.press("Enter")

    press(button(page, "Review paris"))
    press(button(page, "Approve"))
    expect(page.get_by_role("status").filter(has_text="Approved paris")).to_have_count(1)
    expect(row(page, "Clusters", "paris")).to_contain_text("Ready")
    expect(page.get_by_role("heading", name="Fleet")).to_be_focused()

    press(page.get_by_label("Name contains"), "p")
    expect(names(page, "Clusters")).to_have_text(["paris"])
    press(page.get_by_role("link", name="paris"))
    expect(page.get_by_role("heading", name="paris")).to_be_focused()

    press(button(page, "Edit taints"))
    expect(page.get_by_label("Key of taint 1")).to_be_focused()
    keys.press("Escape")
    expect(button(page, "Edit taints")).to_be_focused()

    press(button(page, "Edit labels"))
    expect(page.get_by_label("Key of label 1")).to_be_focused()
    keys.type("env")
    keys.press("Tab")
    keys.type("prod\n")
    expect(names(page, "Labels")).to_have_text(["env"])

    press(page.get_by_role("link", name="Playground"))
    expect(page.get_by_role("link", name="Playground")).to_have_attribute("aria-current", "page")
    press(page.get_by_label("Label selector"), "e")
    keys.type("nv=prod\n")
    expect(names(page, "Division")).to_have_text(["paris", "rome"])
    expect(row(page, "Division", "paris")).to_contain_text("Chosen")
    expect(row(page, "Division", "rome")).to_contain_text("Label mismatch")


def test_every_control_and_table_has_a_name_for_a_screen_reader(api, tab):
    api.join("paris", {"claims": {"a": "b"}}, autoApprove=False)
    page = tab.sign_in()
    accessibility = page.context.new_cdp_session(page)
    named_roles = {"button", "link", "textbox", "spinbutton", "combobox", "table", "navigation", "columnheader"}
    for path, table in (("/", "Clusters"), ("/clusters/paris", "Claims"), ("/playground?cpu=1", "Division")):
        page.goto(f"{api.url}/#{path}")
        expect(names(page, table).first).to_be_visible()
        nodes = accessibility.send("Accessibility.getFullAXTree")["nodes"]
        controls = [node for node in nodes if node.get("role", {}).get("value") in named_roles]
        assert len(controls) > 10
        assert [node["role"]["value"] for node in controls if not node["name"]["value"]] == [], path
