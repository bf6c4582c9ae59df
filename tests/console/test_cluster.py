"""A cluster's page, and what an admin does there."""

from playwright.sync_api import expect

from tests.console.browser import button, names, row, rows, state_in

REGION = "topology.kubernetes.io/region"
MARKUP = '<img src="/planted" onerror="alert(1)"><script>alert(2)</script>&amp;'


def taints_of(api, name):
    return [(each["key"], each.get("value"), each["effect"]) for each in api.cluster(name)["taints"]]


def test_it_says_who_set_each_label_and_what_changed(api, tab):
    api.declare("paris", labels={"env": "prod"})
    api.http.delete("/v1/clusters/paris")
    api.join("paris", state_in("eu"), labels={"env": "prod"})
    token = api.http.post("/v1/tokens", json={"name": "night shift", "role": "admin"}).json()["token"]
    api.patch("paris", labels={"tier": "silver"})
    api.client(token).patch("/v1/clusters/paris", json={"labels": {"tier": "gold"}})

    page = tab.sign_in("/clusters/paris")
    expect(row(page, "Labels", REGION).locator("td")).to_have_text(["eu", "Member"])
    expect(row(page, "Labels", "env").locator("td")).to_have_text(["prod", "Admin via a join token"])
    expect(row(page, "Labels", "tier").locator("td")).to_have_text(["gold", "Admin via night shift"])
    expect(rows(page, "Recent changes")).to_contain_text(["label tier=gold", "label tier=silver", "join"])
    expect(rows(page, "Recent changes")).to_have_count(3)
    expect(page.get_by_role("region", name="Identity")).to_contain_text(api.cluster("paris")["keyThumbprint"])

    api.patch("paris", labels={REGION: "moon"})
    expect(row(page, "Labels", REGION).locator("td")).to_have_text(["moon", "Admin via admin"])


def test_what_a_member_says_stays_text(api, tab):
    member = api.join("paris")
    page = tab.sign_in("/clusters/paris")
    member.report(
        claims={"note": MARKUP, "long": MARKUP * 100},
        healthy=False,
        healthMessage=MARKUP,
        kubernetesVersion="<img/src=x>",
        resources={"allocatable": {"constructor": 1}},
    )
    expect(row(page, "Claims", "note").locator("td")).to_have_text(MARKUP)
    row(page, "Claims", "long").locator("summary").click()
    expect(row(page, "Claims", "long").locator("pre")).to_have_text(MARKUP * 100)
    expect(page.get_by_role("region", name="Conditions")).to_contain_text(MARKUP)
    expect(page.get_by_role("region", name="Free capacity")).to_contain_text("constructor0 of 1")
    expect(page.locator("main img, main script")).to_have_count(0)

    page.get_by_role("main").get_by_role("link", name="Fleet").click()
    expect(row(page, "Clusters", "paris")).to_contain_text("<img/src=x>")
    expect(page.locator("main img")).to_have_count(0)


def test_approval_is_only_for_the_cluster_that_was_shown(api, tab):
    api.join("paris", autoApprove=False)
    page = tab.sign_in()
    dialog = page.get_by_role("dialog")
    button(page, "Review paris").click()
    expect(dialog).to_contain_text(api.cluster("paris")["keyThumbprint"])

    api.http.delete("/v1/clusters/paris")
    api.join("paris", autoApprove=False)
    button(dialog, "Approve").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has changed")
    assert api.cluster("paris")["membership"] == "Pending"

    button(dialog, "Cancel").click()
    button(page, "Review paris").click()
    button(dialog, "Approve").click()
    expect(row(page, "Clusters", "paris")).to_contain_text("Ready")

    page.get_by_role("link", name="paris").click()
    button(page, "Revoke").click()
    button(dialog, "Revoke").click()
    expect(page.locator(".page-heading")).to_contain_text("Revoked")
    assert api.cluster("paris")["membership"] == "Revoked"


def test_a_refused_edit_of_labels_keeps_what_was_typed(api, tab):
    api.join("paris", state_in("eu"), labels={"env": "prod", "old": "yes"})
    page = tab.sign_in("/clusters/paris")
    button(page, "Edit labels").click()
    button(page, "Remove label 2").click()
    button(page, "Add label").click()
    for key, value, message in (("", "x", "needs a key"), ("env", "x", "given twice"), ("tier", "not valid", "tier")):
        page.get_by_label("Key of label 2").fill(key)
        page.get_by_label("Value of label 2").fill(value)
        button(page, "Save").click()
        expect(page.get_by_role("alert")).to_contain_text(message)

    page.get_by_label("Value of label 2").fill(" gold ")
    button(page, "Save").click()
    expect(names(page, "Labels")).to_have_text(["env", "tier", REGION])
    assert api.cluster("paris")["labels"] == {"env": "prod", "tier": "gold", REGION: "eu"}
    assert api.cluster("paris")["reportedLabels"] == {REGION: "eu"}


def test_an_edit_of_taints_does_not_overwrite_another_admins(api, tab):
    api.join("paris", {"healthy": False})
    old, theirs = {"key": "old", "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoSchedule"}
    api.patch("paris", taints=[old])
    page = tab.sign_in("/clusters/paris")
    expect(row(page, "Taints", "cluster-registry/not-ready:NoSchedule")).to_contain_text("Registry")
    button(page, "Edit taints").click()
    page.get_by_label("Key of taint 1").fill("mine")
    page.get_by_label("Value of taint 1").fill("yes")
    page.get_by_label("Effect of taint 1").select_option("NoExecute")

    api.patch("paris", taints=[old, theirs])
    before = taints_of(api, "paris")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Their change is kept: theirs:NoSchedule")
    assert taints_of(api, "paris") == before

    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert set(taints_of(api, "paris")) == {
        ("cluster-registry/not-ready", None, "NoSchedule"),
        ("mine", "yes", "NoExecute"),
        ("theirs", None, "NoSchedule"),
    }


def test_when_two_admins_change_one_label_both_values_are_shown_and_one_is_chosen(api, tab):
    api.declare("paris", labels={"env": "dev", "old": "1", "tier": "tin"})
    page = tab.sign_in("/clusters/paris")
    button(page, "Edit labels").click()
    page.get_by_label("Value of label 1").fill("mine")
    page.get_by_label("Value of label 3").fill("gold")
    button(page, "Remove label 2").click()
    theirs = api.patch("paris", labels={"env": "theirs", "old": "2", "tier": None})["labels"]

    button(page, "Save").click()
    expect(page.get_by_role("dialog").locator("label.check")).to_have_text(
        [
            "Theirs: env=theirs",
            "Yours: env=mine",
            "Theirs: old=2",
            "Yours: old removed",
            "Theirs: tier removed",
            "Yours: tier=gold",
        ]
    )
    button(page, "Save").click()
    expect(page.get_by_label("Theirs: env=theirs")).to_be_focused()
    assert api.cluster("paris")["labels"] == theirs

    for chosen in ("Theirs: env=theirs", "Yours: old removed", "Yours: tier=gold"):
        page.get_by_label(chosen).check()
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert api.cluster("paris")["labels"] == {"env": "theirs", "tier": "gold"}


def test_a_slow_save_looks_busy_and_cannot_be_cancelled(api, tab):
    api.declare("paris")
    page, held = tab.sign_in("/clusters/paris"), []
    page.route(
        "**/v1/clusters/paris",
        lambda route: held.append(route) if route.request.method == "PATCH" else route.continue_(),
    )
    button(page, "Edit taints").click()
    page.get_by_label("Key of taint 1").fill("slow")
    with page.expect_request(lambda request: request.method == "PATCH" and "dryRun" not in request.url):
        page.keyboard.press("Enter")

    expect(button(page, "Cancel")).to_be_disabled()
    button(page, "Cancel").click(force=True)
    for key in ("Escape", "Escape", "Enter"):
        page.keyboard.press(key)
    expect(button(page, "Working…")).to_be_visible()
    [route] = held
    route.continue_()
    expect(names(page, "Taints")).to_have_text(["slow:NoSchedule"])
    expect(page.get_by_role("dialog")).to_have_count(0)
