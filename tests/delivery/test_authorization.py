"""What a team may deliver, and who sees a Secret."""

import base64
import json

import pytest

from testbed.http import checked
from tests.delivery.harness import Worker, WorksApi, condition, first
from tests.delivery.job_pools.harness import pool_spec
from tests.delivery.manifests import config_map, named, replace, secret

ROLE = named("rbac.authorization.k8s.io/v1", "ClusterRole", "reader")


def team_of(api, role="scheduler", **limits):
    return WorksApi(api.user(role, **{"namespaces": ["shop"]} | limits))


@pytest.mark.parametrize("role", ["scheduler", "admin"])
def test_a_team_stays_in_its_namespace(sqlite_api, role):
    team = team_of(sqlite_api, role)
    moving = [{"labelSelector": "no=cluster", "patch": [{"op": "add", "path": "/metadata/namespace", "value": "bank"}]}]
    for refused in (
        team.try_put(ROLE),
        team.try_put(named("v1", "Namespace", "shop")),
        team.try_put(config_map("one", "bank")),
        team.try_put(config_map("one"), overrides=moving),
        WorksApi(sqlite_api.user("scheduler"), "kube-system").try_put(config_map("one")),
        WorksApi(sqlite_api.user("scheduler"), "cluster-registry").try_put(config_map("one")),
    ):
        assert (refused.status_code, refused.json()["code"]) == (403, "NeedsAdmin")
    assert team.try_put(config_map("one"), overrides=[{"patch": replace("/kind", "Secret")}]).status_code == 422
    assert WorksApi(team.http, "bank").try_put(config_map("one")).status_code == 403
    assert team.put(config_map("one"), config_map("two", "shop"))["rights"] == "Team"


def test_overrides_that_leave_the_namespace_only_together_deliver_nothing(sqlite_api):
    team, a = team_of(sqlite_api), Worker(sqlite_api.join("a"))
    team.place()
    steps = [
        {"op": "add", "path": "/data/to", "value": "bank"},
        {"op": "copy", "from": "/data/to", "path": "/metadata/namespace"},
    ]
    team.put(config_map("one"), overrides=[{"patch": [step]} for step in steps])
    assert "needs an admin" in a.order()["problem"] and "objects" not in a.order()


def test_permissions_never_pass_from_an_admin_to_a_team(sqlite_api):
    admin, team, a = WorksApi(sqlite_api.http), team_of(sqlite_api), Worker(sqlite_api.join("a"))
    admin.place()
    team.put(config_map("one"))
    assert admin.put(config_map("one", mended="yes"))["rights"] == "Team" and not a.order()["privileged"]
    assert admin.put(ROLE)["rights"] == "Admin" and a.order()["privileged"]
    assert team.try_put(config_map("one")).json()["code"] == "NeedsAdmin"
    assert team.http.delete(f"{team.root}/works/web").json()["code"] == "NeedsAdmin"

    admin.delete()
    assert team.http.delete(f"{team.root}/works/web?orphan=true").json()["code"] == "NeedsAdmin"
    team.put(config_map("mine"))
    team.delete(orphan=True)
    team.put(config_map("mine"))
    assert (a.order()["action"], a.order()["privileged"]) == ("Remove", True)
    a.answer()
    assert not a.await_order(lambda order: order["action"] == "Apply")["privileged"]


def test_a_work_goes_only_to_the_sets_that_its_writer_reaches(sqlite_api):
    api = sqlite_api
    api.add_set("edge")
    a, b = Worker(api.join("a")), Worker(api.join("b", clusterSet="edge"))
    admin, team = WorksApi(api.http), team_of(api, clusterSets=["edge"])
    admin.place()
    assert condition(team.put(config_map("one"))["status"], "Placed")["reason"] == "OutOfReach"
    assert a.order() is None and b.order()
    preview = team.http.post(f"{team.root}/works/web:preview", json=team.get()["spec"])
    assert [each["clusters"] for each in checked(preview).json()["items"]] == [["b"]]
    checked(WorksApi(api.user("scheduler")).try_put(config_map("all"), name="wide"))
    assert team.http.get(f"{team.root}/works/wide").status_code == 404
    assert team.try_put(config_map("one"), name="wide").status_code == 403


def test_secrets_reach_only_writers_and_the_chosen_cluster(sqlite_api, tmp_path, capfd):
    api, encoded = sqlite_api, base64.b64encode(b"hunter2").decode()
    team, a = team_of(api), Worker(api.join("a"))
    since = team.place()["revision"]
    login = secret("login", password="hunter2") | {"data": {"again": encoded}}
    login["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    overrides = [
        {"target": {"name": "login"}, "patch": replace("/stringData", {"password": "hunter2-fr"})},
        {"target": {"kind": "ConfigMap"}, "patch": replace("/data/l", "fr")},
    ]
    work = team.put(login, config_map("open", l="en"), overrides=overrides)
    assert work["spec"]["manifests"][0] == login
    assert first(a.order())["stringData"] == {"password": "hunter2-fr"}

    viewer = api.user("viewer")
    seen = WorksApi(viewer).get()["spec"]
    assert seen["manifests"][0]["stringData"] == {"password": "<redacted>"}
    assert (seen["manifests"][1], seen["overrides"][1]) == (work["spec"]["manifests"][1], overrides[1])
    with api.http.stream("GET", "/v1/watch", params={"since": since, "kind": "Work"}) as stream:
        event = next(line for line in stream.iter_lines() if line.startswith("data:"))
    added = json.loads(event.removeprefix("data:"))["object"]
    assert added["spec"] == seen and condition(added["status"], "Applied")["status"] == "False"
    misfit = team.try_put(login, overrides=[{"patch": replace("/stringData/missing/deeper", "x")}])
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").iterdir() if path.is_file())
    audit = api.http.get("/v1/audit", params={"kind": "Work"}).text
    assert "shop/web" in audit and b"shop/web" in stored and misfit.status_code == 422
    texts = viewer.get("/v1/works").text, event, audit, misfit.text, stored.decode("latin-1"), *capfd.readouterr()
    assert not [text for text in texts if "hunter2" in text or encoded in text]

    for spec in (seen, work["spec"] | {"overrides": seen["overrides"]}):
        assert team.http.put(f"{team.root}/works/web", json=spec).json()["code"] == "Redacted"
    assert team.get()["spec"] == work["spec"]


def test_a_team_does_not_see_the_secrets_of_an_admins_work(sqlite_api):
    WorksApi(sqlite_api.http).put(secret("login", password="hunter2"))
    assert team_of(sqlite_api).get()["spec"]["manifests"][0]["stringData"] == {"password": "<redacted>"}


@pytest.mark.parametrize("kind", ["works", "job-pools"])
def test_a_team_cannot_redirect_what_is_an_admins(sqlite_api, kind):
    admin, team = WorksApi(sqlite_api.http), team_of(sqlite_api)
    body = {"manifests": [secret("login", password="hunter2")]} if kind == "works" else pool_spec(1)
    body["placement"] = "web"
    placement, admins = f"{team.root}/placements/web", f"{admin.root}/{kind}/admins"
    checked(admin.http.put(admins, json=body))
    assert team.http.put(placement, json={"clusters": ["theirs"]}).json()["code"] == "NeedsAdmin"
    admin.place(clusters=["ours"])
    for refused in team.http.put(placement, json={"clusters": ["theirs"]}), team.http.delete(placement):
        assert (refused.status_code, refused.json()["code"]) == (403, "NeedsAdmin")
    assert team.place(clusters=["ours"])["spec"] == {"clusters": ["ours"]}
    team.place("another")

    checked(team.http.put(f"{team.root}/{kind}/teams", json=body))
    checked(admin.http.delete(admins))
    team.place(clusters=["theirs"])
