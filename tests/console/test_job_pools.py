from playwright.sync_api import expect

from tests.console.browser import button, row, tile
from tests.console.test_keyboard import press
from tests.delivery.job_pools.harness import PoolScenario, jobs


def test_a_pool_shows_its_progress_in_all_and_by_cluster(api, tab):
    scenario = PoolScenario(api)
    paris = scenario.join("paris", cpu=4)
    scenario.place()
    scenario.put(4)
    paris.start()
    page = tab.sign_in("/job-pools")
    cells = row(page, "Job pools", "lab/sweep").locator("td")
    expect(cells).to_have_text(["Running", "0 of 4 ended", "4", "0", "batch"])

    failure = {"index": 1, "attempt": 1, "reason": "BackoffLimitExceeded", "message": "<b>exit 3</b>"}
    failure |= {"exitCode": 137, "exitReason": "OOMKilled", "terminationMessage": "<i>frame 1</i>"}
    paris.sync(succeeded=jobs(0), failed=jobs(1), unfinished=jobs(2, 3), failure=failure)
    expect(cells).to_have_text(["Some failed", "2 of 4 ended", "2", "1", "batch"])

    page.get_by_role("link", name="lab/sweep").click()
    expect(row(page, "Jobs by cluster", "paris").locator("td.numeric")).to_have_text(["0", "2", "1", "1"])
    expect(row(page, "Jobs by cluster", "paris")).to_contain_text("Last failure: job #1, <b>exit 3</b>")
    expect(row(page, "Jobs by cluster", "paris")).to_contain_text("Exit code 137 (OOMKilled) <i>frame 1</i>")

    paris.sync(succeeded=jobs(2, 3))
    expect(tile(page, "Succeeded")).to_have_text("3")
    expect(page.locator(".page-heading")).to_contain_text("Failed")
    expect(page.get_by_role("region", name="Pool")).to_contain_text("Jobs that failed#1")
    expect(button(page, "Cancel pool")).to_have_count(0)


def test_a_pool_that_is_stuck_says_so_and_can_be_paused_resumed_and_cancelled(api, tab):
    scenario = PoolScenario(api)
    paris = scenario.join("paris", cpu=4)
    scenario.put(10)
    page = tab.sign_in("/job-pools")
    expect(row(page, "Job pools", "lab/sweep")).to_contain_text("Placement missing")
    press(page.get_by_role("link", name="lab/sweep"))
    expect(page.get_by_role("alert")).to_contain_text("there is no placement batch")

    scenario.place()
    paris.start()
    badge = page.locator(".page-heading .badge")
    for verb, phase in (("Pause", "Paused"), ("Resume", "Running")):
        press(button(page, verb))
        expect(badge).to_have_text(phase)
        assert scenario.status()["phase"] == phase

    api.pass_time(45)
    expect(row(page, "Jobs by cluster", "paris")).to_contain_text("The cluster is unreachable.")
    press(button(page, "Cancel pool"))
    expect(page.get_by_role("dialog")).to_contain_text("4 started jobs would be deleted, and 6 others would never run")
    expect(row(page, "Jobs that would be deleted", "paris")).to_contain_text("4")
    assert scenario.status()["phase"] == "Running"
    press(button(page, "Delete its jobs"))
    expect(badge).to_have_text("Cancelling")


def test_the_list_shows_a_pool_whose_jobs_are_on_an_unreachable_cluster(api, tab):
    scenario = PoolScenario(api)
    paris, rome = scenario.join("paris", cpu=2), scenario.join("rome", cpu=2)
    scenario.place()
    scenario.put(4)
    paris.start()
    in_rome = rome.start()
    page = tab.sign_in("/job-pools")
    cells = row(page, "Job pools", "lab/sweep").locator("td")
    expect(cells.first).to_have_text("Running")

    api.pass_time(45, alive=[rome.member])
    rome.sync(succeeded=in_rome)
    expect(cells).to_have_text(["Stale", "2 of 4 ended", "2", "0", "batch"])
    page.get_by_role("link", name="lab/sweep").click()
    expect(page.get_by_role("alert")).to_contain_text("1 cluster with its jobs cannot be reached")


def test_revoking_or_removing_a_cluster_shows_the_jobs_that_it_would_cost(api, tab):
    scenario = PoolScenario(api)
    paris, _ = scenario.join("paris", cpu=3), scenario.join("rome", cpu=1)
    scenario.place()
    page = tab.sign_in("/clusters/paris")
    dialog = page.get_by_role("dialog")
    button(page, "Remove").click()
    expect(dialog.get_by_role("status")).to_have_text("1 placement would change and be met.")

    scenario.put(10)
    paris.start()
    button(dialog, "Remove").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing was done")
    expect(dialog.get_by_role("status")).to_contain_text("3 started jobs would be given up.")
    button(dialog, "Cancel").click()

    button(page, "Revoke").click()
    expect(row(page, "Pools that would lose jobs", "lab/sweep").locator("td")).to_have_text(["Fail", "3"])
    button(dialog, "Revoke").click()
    expect(dialog).to_have_count(0)
    assert scenario.status()["failed"] == 3


def test_saving_a_placement_names_the_pools_whose_jobs_it_may_stop(api, tab):
    scenario = PoolScenario(api)
    paris = scenario.join("paris", cpu=4)
    scenario.place(priority=-10, preemptible=True)
    scenario.put(4)
    paris.start()
    page = tab.sign_in("/playground?replicas=2&cpu=1")
    press(button(page, "Save as placement"))
    page.keyboard.type("web\n")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_contain_text("it stops jobs of these preemptible pools: lab/sweep")

    dialog.get_by_text("Failover and priority").click()
    dialog.get_by_label("Priority", exact=True).fill("-10")
    button(dialog, "Preview").click()
    expect(button(dialog, "Create")).to_be_visible()
    expect(dialog).not_to_contain_text("lab/sweep")
