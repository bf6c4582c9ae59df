from playwright.sync_api import expect

from registry.schema.documents import load_yaml
from testbed.http import checked
from tests.console.browser import button, names, row, state_in, token_of
from tests.console.test_keyboard import press
from tests.delivery.harness import WorksApi, WorkScenario

PLACEMENT = "/v1/namespaces/shop/placements/web"


def fill(page, values):
    for label, value in values.items():
        page.get_by_label(label, exact=True).fill(value)


def test_it_shows_the_division_and_why_each_other_cluster_lost(api, tab):
    for name, cpu in {"paris": 30, "rome": 10, "full": 0, "tainted": 60, "dev": 90}.items():
        state = state_in("south" if name in ("rome", "dev") else "north", cpu)
        state["labels"]["env"] = "dev" if name == "dev" else "prod"
        api.declare(name, **state)
    api.patch("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    page = tab.sign_in("/playground", token_of(api.user("viewer")))
    fill(page, {"Replicas": "20", "CPU each": "1", "Label selector": "env=prod"})
    button(page, "Place").click()

    expect(row(page, "Division", "paris").locator("td")).to_have_text(["north", "15", "75%"])
    expect(row(page, "Division", "rome").locator("td")).to_have_text(["south", "5", "25%"])
    expect(button(page, "Save as placement")).to_have_count(0)
    answer = api.query(replicas=20, requests={"cpu": "1"}, labelSelector="env=prod", explain=True)
    losers = {each["cluster"]: each["message"] for each in answer["explanation"] if not each["selected"]}
    assert list(losers) == ["dev", "full", "tainted"]
    for name, message in losers.items():
        expect(row(page, "Division", name)).to_contain_text(message)
    page.get_by_label("Cluster or region contains").fill("south")
    expect(names(page, "Division")).to_have_text(["rome", "dev"])
    page.get_by_label("Result").select_option("Label mismatch (1)")
    expect(names(page, "Division")).to_have_text(["dev"])

    page.get_by_label("Tolerated taint keys").fill("gpu, other")
    expect(page.get_by_text("before your edits")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_text("before your edits")).to_have_count(0)
    page.reload()
    expect(row(page, "Division", "tainted").locator("td")).to_have_text(["north", "12", "60%"])
    api.http.delete("/v1/clusters/tainted")
    expect(names(page, "Division")).to_have_text(["paris", "rome", "dev", "full"])


def test_it_explains_an_unmet_query_and_a_wrong_one_where_it_can_be_seen(api, tab):
    api.declare("paris", **state_in("eu"))
    page = tab.sign_in("/playground?minGroups=2&more={}")
    expect(page.get_by_role("alert")).to_contain_text("Not satisfied (spread unsatisfiable)")
    mistakes = {
        "{": "not JSON",
        "[]": "must be a JSON object",
        '{"replica": 1}': "unknown field",
        '{"spread": []}': "spread is given twice",
        '{"requests": {"cpu": "lots"}}': "lots",
    }
    for number, (more, message) in enumerate(mistakes.items()):
        page.set_viewport_size({"width": 375 if number % 2 else 1366, "height": 657})
        page.get_by_label("More rules").fill(more)
        button(page, "Place").click()
        expect(page.get_by_role("alert")).to_contain_text(message)
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_every_rule_has_a_field_and_the_yaml_syncs_to_the_same_spec(api, tab):
    page = tab.sign_in("/playground")
    for group in ("Nodes and room", "Preferences", "Other placements"):
        page.get_by_text(group, exact=True).click()
    expression = "cluster.name != \"a: #b\" &&\n'é\u2028' != ''"
    typed = {
        "Replicas": "8", "CPU each": "1", "Other requests": "nvidia.com/gpu=1", "CEL expression": expression,
        "Node selector": "fast=yes, rack=010", "Node affinity": "pool in (a, b), !spot, cores>4",
        "Tolerated node taint keys": "dedicated", "Within the ResourceQuotas of namespace": "shop",
        "Overhead on each cluster": "cpu=2", "Min replicas on a cluster": "2",
        "Prefer a high claim": "cost", "Weight of the claim": "-20", "Prefer a high score": "shop/carbon",
        "Only where these are": "shop/db", "Or anywhere with their value of label": "zone",
        "Never where these are": "shop/batch",
    }  # fmt: skip
    fill(page, typed)
    page.keyboard.press("Enter")
    button(page, "Save as YAML").click()
    page.get_by_text("Failover and priority").click()
    page.get_by_label("A higher priority").check()
    fill(page, {"Move unschedulable replicas after (s)": "60", "Priority": "5", "Name": "web"})
    button(page, "Show YAML").click()
    with page.expect_download() as download:
        button(page, "Download").click()

    document = load_yaml(download.value.path().read_bytes())
    checked(api.http.post("/v1/documents:sync", json={"documents": [document], "source": "test"}))
    terms = [
        {"key": "pool", "operator": "In", "values": ["a", "b"]},
        {"key": "spot", "operator": "DoesNotExist"},
        {"key": "cores", "operator": "Gt", "values": ["4"]},
    ]
    assert api.http.get(PLACEMENT).json()["spec"] == {
        "replicas": 8,
        "requests": {"cpu": "1", "nvidia.com/gpu": "1"},
        "expression": expression,
        "nodeSelector": {"fast": "yes", "rack": "010"},
        "nodeAffinity": {"nodeSelectorTerms": [{"matchExpressions": terms}]},
        "nodeTolerations": [{"key": "dedicated", "operator": "Exists"}],
        "namespace": "shop",
        "overhead": {"cpu": "2"},
        "minReplicasPerCluster": 2,
        "prefer": [{"weight": -20, "claim": "cost"}, {"weight": 50, "score": "shop/carbon"}],
        "affinity": [{"placement": "shop/db", "by": "zone"}],
        "antiAffinity": [{"placement": "shop/batch"}],
        "failover": {"unschedulableSeconds": 60},
        "priority": 5,
        "preemptible": True,
    }


def test_saving_replaces_only_the_placement_and_the_work_that_were_shown(api, tab):
    scenario = WorkScenario(api, "ab")
    api.patch("a", labels={"env": "prod"})
    page = tab.sign_in("/playground?labels=env%3Dprod&namespace=shop")
    press(button(page, "Save as placement"))
    page.keyboard.type("web\n")
    expect(button(page, "Create")).to_be_visible()

    WorksApi(api.http).place(clusters=["a", "b"])
    scenario.release(1)
    scenario.answer("ab")
    press(button(page, "Create"))
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Nothing was saved")
    expect(dialog.locator("ins")).to_have_text(["+ env=prod", "+ shop"])
    expect(row(page, "Works that would leave a cluster", "shop/web")).to_contain_text("bDeleted")
    refused = api.http.put(PLACEMENT, json={}, params={"createOnly": True})
    assert (refused.status_code, refused.json()["code"]) == (409, "AlreadyExists")
    assert api.http.get(PLACEMENT).json()["spec"] == {"clusters": ["a", "b"]}

    press(button(page, "Replace"))
    expect(page.get_by_role("heading", name="shop/web")).to_be_focused()
    expect(names(page, "Division")).to_have_text(["a"])
