"""Listing, editing and importing clusters, and their sets."""

import json

import pytest

from tests.cases import DIRECTORY, load_cases

FLEET = json.loads((DIRECTORY / "fleet-100.json").read_text())
YAML = {"Content-Type": "application/yaml"}


def listed(client, **params):
    return [each["name"] for each in client.get("/v1/clusters", params=params).json()["items"]]


def test_an_import_is_read_back_whole_after_a_restart(api):
    assert api.http.post("/v1/clusters:import", json=FLEET).json()["created"] == 100
    before = api.http.get("/v1/clusters").json()
    api.restart()
    assert api.http.get("/v1/clusters").json() == before
    for given, stored in zip(FLEET["items"], before["items"], strict=True):
        assert [stored[field] for field in ("labels", "claims", "resources")] == [
            given[field] for field in ("labels", "claims", "resources")
        ]
        assert (stored["id"], stored["source"], stored["health"]) == (given["name"], "Declared", "Unmonitored")
    again = api.http.post("/v1/clusters:import", json=FLEET).json()
    assert (again["unchanged"], again["revision"]) == (100, before["revision"])


def test_queries_over_http_filter_as_the_peer_did(sqlite_api):
    sqlite_api.http.post("/v1/clusters:import", json=FLEET)
    for case in load_cases("filters"):
        chosen = sorted(int(each["cluster"][-6:]) for each in sqlite_api.query(**case["query"])["decisions"])
        assert chosen == case["expected"], case["query"]


def test_an_import_replaces_given_fields_and_keeps_the_rest(api):
    api.declare("a", id="x", labels={"a": "1"}, claims={"c": "1"}, resources={"available": {"cpu": 2}})
    api.declare("a", labels={"b": "2"})
    cluster = api.cluster("a")
    assert (cluster["id"], cluster["labels"], cluster["claims"]) == ("x", {"b": "2"}, {"c": "1"})
    assert cluster["resources"]["available"] == {"cpu": "2"}


def test_an_import_with_one_bad_item_stores_nothing(api):
    api.join("agent")
    api.declare("old")
    before = api.http.get("/v1/clusters").json()
    for item, status, cause in [
        ({"name": "agent"}, 409, "has an agent"),
        ({"name": "b", "id": "old"}, 409, "items[1].id: old is taken by cluster old"),
        ({"name": "old", "id": "new"}, 409, "has id old"),
        ({"name": "b", "id": "a"}, 422, "2 clusters have the id a"),
        ({"name": "a"}, 422, "2 clusters have the name a"),
        ({"name": "b", "clusterSet": "typo"}, 422, "there is no cluster set typo"),
        ({"name": "B"}, 422, "items[1].name: 'B' is not a DNS label"),
        ({"name": "b", "resources": {"available": {"cpu": "1GB"}}}, 422, "items[1].resources.available.cpu"),
        ({"name": "b", "cluster_set": "default"}, 422, "items[1].cluster_set: unknown field"),
    ]:
        response = api.http.post("/v1/clusters:import", json={"items": [{"name": "a"}, item]})
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert api.http.get("/v1/clusters").json() == before


def test_paging_neither_repeats_nor_loses_what_stays(api):
    api.http.post("/v1/clusters:import", json=FLEET)
    seen, cursor = [], ""
    while cursor is not None:
        page = api.http.get("/v1/clusters", params={"limit": 30, "continue": cursor}).json()
        seen += [each["name"] for each in page["items"]]
        cursor = page["continue"]
        api.http.delete(f"/v1/clusters/{seen[-1]}")
        api.declare(f"a-{len(seen)}")
    assert seen == [each["name"] for each in FLEET["items"]]


def test_list_filters(sqlite_api):
    api = sqlite_api
    api.add_set("edge")
    api.declare("a", labels={"rank": "9"}, claims={"platform": "aws"})
    api.declare("b", labels={"rank": "10"}, clusterSet="edge")
    api.join("c")
    assert listed(api.http, labelSelector="rank>9") == listed(api.http, clusterSet="edge") == ["b"]
    assert listed(api.http, claimSelector="platform in (aws,gcp)") == ["a"]
    assert listed(api.http, labelSelector="!rank") == listed(api.http, health="Ready") == ["c"]


def test_patch_merges_labels_and_replaces_only_the_admins_taints(api):
    api.join("a", {"healthy": False}, labels={"keep": "1", "drop": "1"})
    first = api.patch("a", labels={"drop": None, "new": ""}, taints=[{"key": "t", "effect": "NoExecute"}])
    assert first["labels"] == {"keep": "1", "new": ""}
    assert [each["key"] for each in first["taints"]] == ["t", "cluster-registry/not-ready"]

    api.clock.advance(2)
    assert api.patch("a", taints=[{"key": "t", "effect": "NoExecute"}]) == first
    assert api.patch("a", taints=first["taints"]) == first
    assert [each["key"] for each in api.patch("a", taints=[])["taints"]] == ["cluster-registry/not-ready"]

    api.patch("a", endpoint={"server": "https://a.example", "certificateAuthorityData": "QQ=="})
    assert api.patch("a", endpoint={"server": "https://b.example"})["endpoint"] == {
        "server": "https://b.example",
        "certificateAuthorityData": "QQ==",
    }
    assert "endpoint" not in api.patch("a", endpoint=None)


def test_if_match_survives_reports_but_not_edits(api):
    member = api.join("a")
    tag = {"If-Match": api.http.get("/v1/clusters/a").headers["ETag"]}
    member.report(claims={"x": "1"})
    assert api.http.patch("/v1/clusters/a", json={"labels": {"n": "1"}}, headers=tag).status_code == 200
    assert api.http.patch("/v1/clusters/a", json={"labels": {"n": "2"}}, headers=tag).status_code == 412
    assert api.http.delete("/v1/clusters/a", headers=tag).status_code == 412
    assert api.cluster("a")["labels"] == {"n": "1"}


def test_cluster_sets(api):
    assert api.http.put("/v1/clustersets/edge", content="description: shops", headers=YAML).status_code == 200
    api.declare("a", clusterSet="edge")
    assert [each["name"] for each in api.http.get("/v1/clustersets").json()["items"]] == ["default", "edge"]
    assert [api.http.delete(f"/v1/clustersets/{name}").status_code for name in ("default", "edge")] == [409, 409]
    api.join_token(clusterSet="edge")
    api.http.delete("/v1/clusters/a")
    assert api.http.delete("/v1/clustersets/edge").status_code == 204
    assert api.http.get("/v1/clustersets/edge").status_code == 404
    assert api.http.get("/v1/join-tokens").json()["items"] == []


def test_a_read_waits_for_min_revision_on_another_replica(database_url, serve):
    first, second = serve(database_url=database_url), serve(database_url=database_url)
    for name in "abc":
        revision = first.http.post("/v1/clusters:import", json={"items": [{"name": name}]}).headers["X-Revision"]
        assert second.http.get(f"/v1/clusters/{name}?minRevision={revision}").status_code == 200


LAUGHS = "a: &a [x,x,x,x,x,x,x,x,x]\n" + "".join(
    f"{name}: &{name} [{','.join([f'*{below}'] * 9)}]\n" for below, name in zip("abcdefgh", "bcdefghi", strict=True)
)
BAD_BODIES = [
    (b'{"labels": ', {}, 422, "not valid JSON"),
    (b"[]", {}, 422, "must be an object"),
    (b'{"name": "b"}', {}, 422, "name: unknown field"),
    (b'{"labels": {"a b": "c"}}', {}, 422, "'a b' is not a valid key"),
    (b'{"labels": {"cluster-registry/x": "c"}}', {}, 422, "is reserved"),
    (b'{"annotations": {"a": "\\ud800"}}', {}, 422, "not valid JSON"),
    (b'{"taints": [{"key": "a", "effect": "Never"}]}', {}, 422, "taints[0].effect"),
    (json.dumps({"labels": {f"k{n}": "" for n in range(129)}}).encode(), {}, 422, "at most 128"),
    (b'{"a":' * 100 + b"1" + b"}" * 100, {}, 422, "nested more than"),
    (b" " * (2**20 + 1), {}, 413, "larger than"),
    (b"labels: {version: 1.30}", YAML, 422, "labels.version: must be a string"),
    (b"labels: {country: no}", YAML, 422, "put it in quotes"),
    (b"labels: {a: b}\nlabels: {c: d}", YAML, 422, "'labels' is given twice"),
    (b"labels: {a: b}\n---\nlabels: {c: d}", YAML, 422, "found 2"),
    (b"[" * 100 + b"]" * 100, YAML, 422, "nested more than"),
    (b"- " * 100_000, YAML, 422, "nested more than"),
    (b"a: &a [*a]", YAML, 422, "refers to itself"),
    (b"a: !!python/name:os.system", YAML, 422, "not valid YAML"),
    (LAUGHS.encode(), YAML, 422, "aliases expand"),
]


def test_bad_input_is_refused_with_its_cause_and_changes_nothing(sqlite_api):
    sqlite_api.declare("a")
    before = sqlite_api.cluster("a")
    for body, headers, status, cause in BAD_BODIES:
        response = sqlite_api.http.patch("/v1/clusters/a", content=body, headers=headers)
        assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json")
        assert cause in response.json()["detail"]
    for query, cause in [
        ("labelselector=a", "labelselector: unknown query parameter"),
        ("labelSelector=a&labelSelector=b", "labelSelector: given twice"),
        ("labelSelector=a+in+b", "labelSelector: expected '('"),
        ("limit=0", "limit: "),
        ("health=Fine", "health: "),
        ("minRevision=-1", "minRevision: "),
    ]:
        response = sqlite_api.http.get(f"/v1/clusters?{query}")
        assert (response.status_code, response.json()["detail"][: len(cause)]) == (422, cause)
    assert sqlite_api.cluster("a") == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_save_it(sqlite_api, encoding):
    text = "---\r\n# ours\r\nitems:\r\n- name: a\r\n  labels: {since: 2026-01-01}\r\n  claims: {at: 12:30}\r\n---\r\n"
    assert sqlite_api.http.post("/v1/clusters:import", content=text.encode(encoding), headers=YAML).status_code == 200
    cluster = sqlite_api.cluster("a")
    assert (cluster["labels"], cluster["claims"]) == ({"since": "2026-01-01"}, {"at": "12:30"})
