from playwright.sync_api import expect

from tests.console.browser import button, names, row, state_in


def test_it_shows_the_division_and_why_each_other_cluster_lost(api, tab):
    for name, cpu in {"paris": 30, "rome": 10, "full": 0, "tainted": 60, "dev": 90}.items():
        api.declare(name, **state_in("eu", cpu) | {"labels": {"env": "dev" if name == "dev" else "prod"}})
    api.patch("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    page = tab.sign_in("/playground")
    for label, value in {"Replicas": "20", "CPU each": "1", "Label selector": "env=prod"}.items():
        page.get_by_label(label).fill(value)
    button(page, "Place").click()

    expect(row(page, "Chosen clusters", "paris").locator("td")).to_have_text(["15", "75%"])
    expect(row(page, "Chosen clusters", "rome").locator("td")).to_have_text(["5", "25%"])
    answer = api.query(replicas=20, requests={"cpu": "1"}, labelSelector="env=prod", explain=True)
    losers = {each["cluster"]: each["message"] for each in answer["explanation"] if not each["selected"]}
    assert list(losers) == ["dev", "full", "tainted"]
    for name, message in losers.items():
        expect(row(page, "Clusters not chosen", name)).to_contain_text(message)
    page.get_by_label("Reason").select_option("Label mismatch (1)")
    expect(names(page, "Clusters not chosen")).to_have_text(["dev"])

    page.get_by_label("Tolerated taint keys").fill("gpu, other")
    page.keyboard.press("Enter")
    page.reload()
    expect(row(page, "Chosen clusters", "tainted").locator("td")).to_have_text(["12", "60%"])
    api.http.delete("/v1/clusters/tainted")
    expect(names(page, "Chosen clusters")).to_have_text(["paris", "rome"])


def test_it_explains_an_unmet_query_and_a_wrong_one(api, tab):
    api.declare("paris", **state_in("eu"))
    page = tab.sign_in("/playground?minGroups=2")
    expect(page.get_by_role("alert")).to_contain_text("Not satisfied (spread unsatisfiable)")
    for more, message in (("{", "not JSON"), ("[]", "must be a JSON object"), ('{"replica": 1}', "unknown field")):
        page.get_by_label("More rules").fill(more)
        button(page, "Place").click()
        expect(page.get_by_role("alert")).to_contain_text(message)

    page.get_by_label("More rules").fill('{"spread": []}')
    button(page, "Place").click()
    expect(names(page, "Chosen clusters")).to_have_text(["paris"])
