"""Pools as a resource: what is stored, who may do what, and what is refused."""

import json

from tests.delivery.job_pools.harness import POOL, jobs, pool_spec, template


def test_a_pool_reads_back_as_put_and_its_etag_outlasts_progress(sqlite_scenario):
    scenario, http = sqlite_scenario, sqlite_scenario.api.http
    a = scenario.join("a")
    scenario.place()
    put = http.put(POOL, json=pool_spec(6, retries=2))
    scenario.uid, etag = put.json()["uid"], put.headers["ETag"]
    a.start()
    got = http.get(POOL)
    assert (got.json()["spec"], got.headers["ETag"]) == (pool_spec(6, retries=2), etag)
    assert http.put(POOL, json=pool_spec(6, retries=2)).json() == got.json()

    assert http.put(POOL, json=pool_spec(8), headers={"If-Match": etag}).json()["uid"] == scenario.uid
    assert http.delete(POOL, headers={"If-Match": etag}).status_code == 412
    assert http.put(POOL, json=pool_spec(3)).json()["code"] == "CountTooLow"
    assert http.put(POOL, json=pool_spec(8, template=template())).json()["code"] == "TemplateFixed"
    assert http.put(POOL, json=pool_spec(8, cuont=1)).status_code == 422
    assert http.put(f"{POOL}-0", json=pool_spec(0)).json()["status"]["phase"] == "Succeeded"

    http.put("/v1/namespaces/zoo/job-pools/feed", json=pool_spec(1))
    first = http.get("/v1/job-pools", params={"limit": 2, "brief": True}).json()
    rest = http.get("/v1/job-pools", params={"continue": first["continue"]}).json()
    assert [pool["name"] for pool in first["items"] + rest["items"]] == ["sweep", "sweep-0", "feed"]
    assert len(http.get("/v1/namespaces/zoo/job-pools").json()["items"]) == 1


def test_a_team_stays_in_its_namespace_and_its_cluster_sets(sqlite_scenario):
    scenario, api = sqlite_scenario, sqlite_scenario.api
    api.add_set("edge")
    inside, outside = scenario.join("inside", clusterSet="edge"), scenario.join("outside")
    team = api.user("scheduler", namespaces=["lab", "kube-system"], clusterSets=["edge"])
    scenario.place()
    elsewhere = template() | {"metadata": {"namespace": "payroll"}}
    assert team.put(POOL, json=pool_spec(1, template=elsewhere)).json()["code"] == "NeedsAdmin"
    assert team.put("/v1/namespaces/kube-system/job-pools/x", json=pool_spec(1)).json()["code"] == "NeedsAdmin"
    assert team.put("/v1/namespaces/payroll/job-pools/x", json=pool_spec(1)).status_code == 403

    scenario.put(9, client=team)
    assert scenario.put(10)["rights"] == "Team"
    assert (inside.offered(), inside.sync().privileged, outside.offered()) == (jobs(0, 1, 2, 3), False, jobs())

    api.http.put(f"{POOL}-admin", json=pool_spec(1, template=elsewhere))
    assert [pool["name"] for pool in team.get("/v1/job-pools").json()["items"]] == ["sweep"]
    assert api.user("scheduler", namespaces=["lab"]).post(f"{POOL}-admin:cancel").json()["code"] == "NeedsAdmin"
    assert api.user("viewer").post(f"{POOL}:pause").status_code == 403
    assert api.user("viewer", namespaces=["payroll"]).get("/v1/job-pools").json()["items"] == []


def test_the_template_is_sealed_and_kept_out_of_watch_events_and_the_audit_trail(sqlite_scenario, tmp_path):
    scenario, http = sqlite_scenario, sqlite_scenario.api.http
    a = scenario.join("a")
    scenario.place()
    since = scenario.api.core.fleet.revision
    secret = template() | {"metadata": {"annotations": {"password": "correct-horse"}}}
    scenario.put(1, template=secret)
    assert (a.sync().template, a.sync(hasTemplate=True).template) == (secret, None)
    a.sync(succeeded=a.start())

    with http.stream("GET", "/v1/watch", params={"since": since, "kind": "JobPool"}) as stream:
        for line in stream.iter_lines():
            assert "correct-horse" not in line
            if line.startswith("data:") and json.loads(line[5:])["object"]["status"]["phase"] == "Succeeded":
                break
    audit = http.get("/v1/audit", params={"kind": "JobPool"})
    assert ([entry["action"] for entry in audit.json()["items"]], "correct-horse" in audit.text) == (["create"], False)
    stored = b"".join(file.read_bytes() for file in (tmp_path / "data").iterdir() if file.is_file())
    assert b"sweep" in stored
    assert b"correct-horse" not in stored


def test_reads_count_the_silent_clusters_that_have_its_jobs(sqlite_scenario):
    scenario, api = sqlite_scenario, sqlite_scenario.api
    busy, done = scenario.join("busy", cpu=1), scenario.join("done", cpu=1)
    scenario.place()
    scenario.put(2)
    busy.start()
    done.sync(succeeded=done.start())

    def silent():
        listed = api.http.get("/v1/job-pools", params={"brief": True}).json()["items"]
        return [status["unreachableClusters"] for status in (listed[0]["status"], scenario.status())]

    assert silent() == [0, 0]
    api.pass_time(45)
    assert silent() == [1, 1]
    api.pass_time(1, alive=[busy.member])
    assert silent() == [0, 0]
