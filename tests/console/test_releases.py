"""Steering a work's rollout from its page, by keyboard."""

from playwright.sync_api import expect

from tests.console.browser import button, names, row, token_of
from tests.console.test_keyboard import press
from tests.delivery.harness import WorkScenario
from tests.delivery.manifests import config_map
from tests.delivery.test_stages import CANARY, PROD, SECRET, Release

CRASH = "pod web-1: CrashLoopBackOff"


def test_a_release_is_promoted_paused_compared_and_rolled_back(api, tab):
    release = Release(api, "ppc")

    def apply(version):
        secret = SECRET | {"stringData": {"password": f"hunter{version}"}}
        work = release.works_api.put(config_map("web", v=str(version)), secret, rollout={"stages": [CANARY, PROD]})
        release.settle()
        release.answer("c")
        return work["generation"]

    apply(2)
    page = tab.sign_in("/works/shop/web")
    badge, dialog = page.locator(".page-heading .badge"), page.get_by_role("dialog")
    expect(page.locator(".stages > li")).to_contain_text(["canaryComplete1 of 1", "prodAwaiting approval0 of 2"])
    press(button(page, "Promote"))
    expect(dialog.locator("section").filter(has_text="ConfigMap web")).to_contain_text('data.v- "1"+ "2"')

    third = apply(3)
    press(button(dialog, "Promote"))
    expect(dialog.get_by_role("alert")).to_contain_text(f"is at generation {third}")
    assert release.versions() == "113"
    page.keyboard.press("Escape")

    expect(names(page, "Generations")).to_have_count(3)
    press(button(page, "Pause"))
    expect(badge).to_have_text("Paused")
    press(button(page, "Resume"))
    press(button(dialog, "Resume"))
    expect(badge).to_have_text("Awaiting approval")
    button(page, "Promote").click()
    press(button(dialog, "Promote"))
    expect(dialog).to_have_count(0)
    assert release.versions() == "333"

    release.answer("b", available=False, degraded=CRASH)
    expect(badge).to_have_text("Halted")
    expect(page.get_by_role("alert").first).to_contain_text("b (prod) is degraded")
    expect(page.get_by_role("alert").first).to_contain_text(CRASH)
    expect(names(page, "Status by cluster")).to_have_text(["b", "a", "c"])

    press(button(page, "Compare"))
    expect(dialog).to_contain_text("stringData.passwordChanged. A Secret's value is not shown.")
    dialog.get_by_label("From").select_option(str(release.first))
    expect(dialog).to_contain_text("Secret keyAdded")
    assert "hunter" not in page.content()
    page.keyboard.press("Escape")

    press(button(page, f"Roll back to {release.first}"))
    expect(dialog.locator("section").first).to_contain_text("Secret keyRemoved")
    press(button(dialog, "Roll back"))
    expect(page.get_by_text(f"Rolled back from generation {third}")).to_be_visible()
    assert release.works_api.get()["spec"]["manifests"] == [config_map("web", v="1")]


def test_only_the_removals_that_were_shown_are_confirmed_and_only_by_those_who_may(api, tab):
    scenario = WorkScenario(api)
    scenario.works_api.place(clusters=list("abc"))
    scenario.works_api.put(config_map("web", v="1"), protect=True)
    scenario.answer("abc")
    scenario.works_api.place(clusters=list("ab"))
    page = tab.sign_in("/works/shop/web", token_of(api.user("scheduler")))
    expect(page.locator(".page-heading .badge")).to_have_text("Awaiting confirmation")
    expect(page.locator(".page-heading").get_by_role("button")).to_have_count(0)

    button(page, "Sign out").click()
    tab.sign_in("/works/shop/web")
    press(button(page, "Confirm removals"))
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("1 cluster would delete its objects")
    scenario.works_api.place(clusters=["a"])
    scenario.settle()
    press(button(dialog, "Confirm removals"))
    expect(dialog).to_contain_text("2 clusters would delete its objects")
    assert scenario.versions() == "111"
    press(button(dialog, "Confirm removals"))
    expect(row(page, "Status by cluster", "c")).to_contain_text("Removing")
    assert scenario.versions() == "1xx"


def test_a_work_on_many_clusters_is_read_a_page_at_a_time(api, tab):
    scenario = WorkScenario(api, "z")
    edges = [f"edge-{number:02}" for number in range(25)]
    api.http.post("/v1/clusters:import", json={"items": [{"name": name} for name in edges]})
    scenario.works_api.place()
    scenario.release(1)
    scenario.answer("z", degraded=CRASH)
    page = tab.sign_in("/works/shop/web")
    expect(names(page, "Status by cluster")).to_have_text(["z", *edges[:9]])
    press(button(page, "Next"))
    expect(names(page, "Status by cluster")).to_have_text(edges[9:19])
    page.get_by_label("Name contains").fill("E-2")
    expect(names(page, "Status by cluster")).to_have_text(edges[20:])
    expect(page.get_by_role("alert").first).to_contain_text(CRASH)
