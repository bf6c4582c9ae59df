from playwright.sync_api import expect

from tests.console.browser import row, tile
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
    expect(cells).to_have_text(["Running", "2 of 4 ended", "2", "1", "batch"])

    page.get_by_role("link", name="lab/sweep").click()
    expect(row(page, "Jobs by cluster", "paris").locator("td.numeric")).to_have_text(["0", "2", "1", "1"])
    expect(row(page, "Jobs by cluster", "paris")).to_contain_text("Last failure: job 1, <b>exit 3</b>")
    expect(row(page, "Jobs by cluster", "paris")).to_contain_text("Exit code 137 (OOMKilled) <i>frame 1</i>")

    paris.sync(succeeded=jobs(2, 3))
    expect(tile(page, "Succeeded")).to_have_text("3")
    expect(page.locator(".page-heading")).to_contain_text("Failed")
