"""Works over the API, with members that report status as the test says."""

from concurrent.futures import ThreadPoolExecutor

from registry.fleet.retention import enforce_retention
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import Worker, WorksApi, condition, finding, first, holds, outcome
from tests.delivery.manifests import config_map, deployment, replace


def fleet(api, *names):
    return WorksApi(api.http), *(Worker(api.join(name)) for name in names)


def test_a_work_reaches_its_clusters_and_sums_their_status(api):
    works_api, a, b, other = fleet(api, "a", "b", "other")
    api.patch("b", labels={"country": "fr"})
    works_api.divide(a=3, b=1)
    overrides = [{"labelSelector": "country=fr", "target": {"kind": "ConfigMap"}, "patch": replace("/data/l", "fr")}]
    manifests = [deployment("web"), config_map("web", l="en")]
    work = works_api.put(*manifests, overrides=overrides)
    assert work["spec"] == {"placement": "web", "manifests": manifests, "overrides": overrides}
    assert not holds(work["status"], "Applied")
    assert [condition(each, "Applied")["status"] for each in work["status"]["clusters"]] == ["Unknown", "Unknown"]
    given = [[each["manifest"] for each in worker.order()["objects"]] for worker in (a, b)]
    assert [(web["spec"]["replicas"], settings["data"]["l"]) for web, settings in given] == [(3, "en"), (1, "fr")]
    assert other.poll()["items"] == []

    named = {"kind": "Deployment", "name": "web"} | dict.fromkeys(("applied", "available", "degraded"), finding(True))
    a.answer(readyReplicas=3, objects=[named])
    b.answer(available=False)
    api.restart()
    status = works_api.status()
    assert holds(status, "Applied") and not holds(status, "Available")
    assert (status["summary"]["readyReplicas"], status["summary"]["replicas"]) == (3, 4)
    identifier = status["clusters"][0]["manifestConditions"][0]["identifier"]
    assert identifier.items() >= {"ordinal": 0, "kind": "Deployment", "name": "web"}.items()

    assert works_api.put(*manifests, overrides=overrides)["generation"] == work["generation"]
    assert not holds(works_api.put(deployment("web", "nginx:2"))["status"], "Applied")


def test_a_deletion_is_an_assignment_that_is_kept_until_it_is_confirmed(api):
    works_api, a = fleet(api, "a")
    works_api.place()
    works_api.put(config_map("one"))
    a.answer()
    works_api.delete()
    assert works_api.get()["deletedAt"]
    api.restart()
    works_api.put(config_map("two"))
    assert a.order()["action"] == "Remove"
    a.answer(applied=False)
    assert a.order()["action"] == "Remove" and works_api.status()["clusters"][0]["removing"]
    a.answer()
    assert first(a.await_order(lambda order: order["action"] == "Apply"))["metadata"]["name"] == "two"

    works_api.delete()
    works_api.delete(orphan=True)
    assert a.order()["action"] == "Orphan"
    a.answer()
    tables = api.registry.work_indexes
    assert not any(map(len, (tables.works, tables.contents, tables.assignments, tables.progress, tables.removals)))


def test_a_long_poll_ends_only_for_its_own_cluster_on_any_replica(database_url, serve):
    api, replica = serve(database_url=database_url), serve(database_url=database_url)
    works_api, a, b = fleet(api, "a", "b")
    works_api.place(clusters=["a"])
    for worker in (a, b):
        worker.http.base_url = replica.url
    checked(replica.http.get("/v1/works", params={"minRevision": api.core.fleet.revision}))
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(worker.poll, cursor=worker.poll()["cursor"], waitSeconds=50) for worker in (a, b)]
        works_api.put(config_map("one"))
        taken = polls[0].result(20)
        assert [order["name"] for order in taken["items"]] == ["web"] and not taken["fromStart"]
        assert a.poll(cursor=taken["cursor"])["items"] == []
        assert not polls[1].done()
        replica.stop()
        assert polls[1].exception(20)


def test_a_label_change_brings_its_override(sqlite_api):
    works_api, a = fleet(sqlite_api, "a")
    works_api.place()
    overrides = [{"labelSelector": {"matchLabels": {"country": "fr"}}, "patch": replace("/data/l", "fr")}]
    works_api.put(config_map("one", l="en"), overrides=overrides)
    assert first(a.order())["data"] == {"l": "en"}
    sqlite_api.patch("a", labels={"country": "fr"})
    a.await_order(lambda order: first(order)["data"] == {"l": "fr"})


def test_losing_the_placement_or_the_membership_removes_nothing(sqlite_api):
    works_api, a, b = fleet(sqlite_api, "a", "b")
    assert condition(works_api.put(config_map("one"))["status"], "Applied")["reason"] == "PlacementNotFound"
    works_api.place()
    versions = [worker.await_order()["version"] for worker in (a, b)]
    works_api.place(labelSelector="matches=nothing")
    works_api.until_reason("Placed", "PlacementUnsatisfied")
    checked(works_api.http.delete(f"{works_api.root}/placements/web"))
    works_api.until_reason("Placed", "PlacementNotFound")
    assert [worker.order()["version"] for worker in (a, b)] == versions
    assert first(works_api.put(config_map("two")) and a.order())["metadata"]["name"] == "two"

    checked(a.http.post("/v1/agent/leave"))
    checked(works_api.http.post("/v1/clusters/b:revoke"))
    wait_until(lambda: not len(sqlite_api.registry.work_indexes.assignments), "the assignments to go")
    assert b.http.get("/v1/agent/works").status_code == 403
    assert Worker(sqlite_api.join("a")).poll()["items"] == []


def test_a_member_is_believed_only_about_its_own_current_assignments(sqlite_api):
    works_api, a, b = fleet(sqlite_api, "a", "b")
    works_api.divide(a=2)
    stale = works_api.put(deployment("web")) and a.order()
    order = works_api.put(deployment("web", "nginx:2")) and a.order()
    findings = dict.fromkeys(("applied", "available", "degraded"), finding(True))
    for worker, answer in ((b, outcome(order)), (a, outcome(stale)), (a, outcome(order, objects=[findings] * 2))):
        assert worker.send(answer).json() == {"accepted": 0}
    long_message = outcome(order) | {"applied": finding(True) | {"message": "x" * 513}}
    long_value = outcome(order, objects=[findings | {"feedback": [{"name": "n", "value": "x" * 1025}]}])
    assert [a.send(each).status_code for each in (long_message, long_value)] == [422, 422]
    assert not holds(works_api.status(), "Applied")
    a.answer(readyReplicas=1000)
    assert works_api.status()["summary"]["readyReplicas"] == 2
    pending = sqlite_api.join("pending", autoApprove=False)
    assert pending.http.get("/v1/agent/works").status_code == 403


def test_manifests_are_stored_once_and_a_status_writes_one_record(sqlite_api):
    api = sqlite_api
    works_api, a = fleet(api, "a")
    checked(api.http.post("/v1/clusters:import", json={"items": [{"name": f"c-{n}"} for n in range(999)]}))
    works_api.place()
    works_api.put(config_map("one", text="x" * 10_000))
    tables = api.registry.work_indexes
    wait_until(lambda: tables.works["shop/web"].summary.updated == 1000, "every order")
    works_api.put(config_map("one", text="y" * 10_000))
    wait_until(lambda: tables.works["shop/web"].summary.updated == 1000, "every new order")
    assert len(works_api.status()["clusters"]) == 1000
    assert len(tables.contents) == 2, "one for each generation"
    assert max(len(each.encode()) for each in tables.assignments.values()) < 300
    before = api.core.fleet.revision
    a.answer()
    wait_until(lambda: tables.works["shop/web"].summary.applied == 1, "the summary")
    assert api.core.fleet.revision == before + 2
    page = checked(
        works_api.http.get(f"{works_api.root}/works/web/clusters", params={"limit": 2, "continue": "a"})
    ).json()
    assert [each["cluster"] for each in page["items"]] == ["c-0", "c-1"] and page["continue"] == "c-1"
    assert condition(page["items"][0], "Applied")["reason"] == "NoAgent"
    works_api.delete()
    wait_until(lambda: len(tables.assignments) == 1, "the clusters with no agent to be forgotten")
    assert a.order()["action"] == "Remove"


def test_lists_page_and_writes_honour_if_match(api):
    shop, bank = WorksApi(api.http), WorksApi(api.http, "bank")
    for works_api, name in ((shop, "b"), (shop, "a"), (bank, "z")):
        works_api.put(config_map(name), name=name)
    page = checked(api.http.get("/v1/works", params={"limit": 2})).json()
    rest = checked(api.http.get("/v1/works", params={"continue": page["continue"]})).json()
    assert [each["name"] for each in page["items"] + rest["items"]] == ["z", "a", "b"]
    assert [each["name"] for each in api.http.get(f"{shop.root}/works").json()["items"]] == ["a", "b"]
    assert [each["name"] for each in api.user("viewer", namespaces=["bank"]).get("/v1/works").json()["items"]] == ["z"]

    tag = {"If-Match": api.http.get(f"{shop.root}/works/a").headers["ETag"]}
    shop.place()
    shop.until_reason("Placed", "PlacementUnsatisfied", "a")
    assert shop.try_put(config_map("new"), name="a", headers=tag).status_code == 200
    assert shop.try_put(config_map("newer"), name="a", headers=tag).status_code == 412
    assert api.http.delete(f"{shop.root}/works/a", headers=tag).status_code == 412


def test_overrides_that_clash_on_one_cluster_are_that_clusters_problem(sqlite_api):
    works_api, a, b = fleet(sqlite_api, "a", "b")
    works_api.place()
    overrides = [{"clusters": ["b"], "patch": [{"op": "remove", "path": "/data"}]}, {"patch": replace("/data/k", "2")}]
    body = works_api.put(config_map("one", k="1"), overrides=overrides)["spec"]
    assert first(a.order())["data"] == {"k": "2"}
    assert b.order()["problem"] == "overrides[1].patch[0]: replace of /data/k does not fit ConfigMap 'one'"
    preview = checked(works_api.http.post(f"{works_api.root}/works/web:preview", json=body)).json()["items"]
    assert [(each["clusters"], each["problem"]) for each in preview] == [(["a"], None), (["b"], b.order()["problem"])]


def test_a_cursor_from_another_history_starts_afresh(sqlite_api, monkeypatch):
    monkeypatch.setattr("registry.delivery.agent_api._REPLICA_LAG_SECONDS", 0)
    works_api, a = fleet(sqlite_api, "a")
    works_api.place()
    works_api.put(config_map("one"))
    orders = a.poll(cursor="999999999.999999999")
    assert orders["fromStart"] and len(orders["items"]) == 1


def test_a_cursor_from_before_what_the_log_still_holds_starts_afresh(sqlite_api):
    works_api, a = fleet(sqlite_api, "a")
    works_api.place()
    works_api.put(config_map("one"))
    cursor, stored = a.poll()["cursor"], sqlite_api.core.fleet
    works_api.place("other")
    sqlite_api.pass_time(4)
    sqlite_api.on_loop(lambda: enforce_retention(stored, log_seconds=1, audit_seconds=1))
    orders = wait_until(lambda: (orders := a.poll(cursor=cursor))["fromStart"] and orders, "the log to be compacted")
    assert len(orders["items"]) == 1 and not a.poll(cursor=orders["cursor"])["fromStart"]
