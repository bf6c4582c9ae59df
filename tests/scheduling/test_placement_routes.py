import json

import pytest

from registry.scheduling import placements
from registry.schema import pages


def test_a_put_is_answered_with_its_status_and_outlasts_a_restart(stored_scene):
    scene = stored_scene
    scene.clusters("a", "b", cpu="4")
    spec = {"replicas": 4, "requests": {"cpu": 1}, "weights": [{"clusters": ["a", "b"], "weight": 1}], "prefer": []}
    response = scene.http.put(scene.path("web"), json=spec)
    placement = response.json()
    assert response.status_code == 200
    assert (placement["name"], placement["namespace"], placement["spec"]) == ("web", "shop", spec)
    assert scene.shares_in(placement["status"]["decisions"]) == {"a": 2, "b": 2}
    assert placement["status"]["revision"] == placement["revision"] - 1

    scene.api.restart()
    assert scene.get() == placement
    assert scene.room("a", cpu="1") == 2
    assert scene.http.put(scene.path("web"), json=spec).json() == placement
    scene.delete()
    assert scene.http.get(scene.path("web")).status_code == 404
    assert scene.http.delete(scene.path("web")).status_code == 404


def test_bad_specs_are_refused_by_field_and_store_nothing(scene):
    for spec, field in [
        ({"current": []}, "current"),
        ({"key": "k"}, "key"),
        ({"explain": True}, "explain"),
        ({"failover": {}}, "failover.afterSeconds"),
        ({"failover": {"afterSeconds": -1}}, "failover.afterSeconds"),
        ({"reserve": "no"}, "reserve"),
        ({"max_clusters": 1}, "max_clusters"),
        ({"minClusters": 3, "maxClusters": 2}, "minClusters"),
    ]:
        response = scene.http.put(scene.path("web"), json=spec)
        assert response.status_code == 422
        assert field in response.json()["detail"]
    assert scene.http.put(scene.path("Web"), json={}).status_code == 422
    assert scene.http.get("/v1/placements").json()["items"] == []


def test_no_match_is_an_explicit_empty_result(scene):
    status = scene.put(labelSelector="env=none", minClusters=0)
    assert (status["satisfied"], status["decisions"]) == (True, [])


def test_the_etag_follows_the_spec_and_not_the_decisions(scene):
    scene.clusters("a")
    path = scene.path("web")
    assert scene.http.put(path, json={}, headers={"If-Match": "*"}).status_code == 412
    tag = {"If-Match": scene.http.put(path, json={}).headers["ETag"]}
    scene.clusters("b")
    assert scene.shares().keys() == {"a", "b"}
    assert scene.http.put(path, json={"maxClusters": 1}, headers=tag).status_code == 200
    assert scene.http.put(path, json={}, headers=tag).status_code == 412
    assert scene.http.delete(path, headers=tag).status_code == 412


@pytest.mark.parametrize("page_bytes", [1, 10**6])
def test_lists_are_paged_within_and_across_namespaces(scene, monkeypatch, page_bytes):
    monkeypatch.setattr(pages, "MAX_PAGE_BYTES", page_bytes)
    keys = ["shop-2/x", "shop/a", "shop/b", "shop/c"]
    for key in reversed(keys):
        scene.http.put("/v1/namespaces/{}/placements/{}".format(*key.split("/")), json={})

    def listed(path, after=""):
        page = scene.http.get(path, params={"limit": 2, "continue": after}).json()
        assert len(page["items"]) <= min(page_bytes, 2)
        found = [f"{item['namespace']}/{item['name']}" for item in page["items"]]
        return found + (listed(path, page["continue"]) if page["continue"] else [])

    assert listed("/v1/placements") == keys
    assert listed("/v1/namespaces/shop/placements") == keys[1:]
    assert listed("/v1/namespaces/unused/placements") == []


def test_roles_and_namespaces_bound_access(scene):
    scene.put()
    viewer, stranger = scene.api.user("viewer"), scene.api.user("scheduler", namespaces=["other"])
    path = scene.path("web")
    assert viewer.get(path).status_code == 200
    for caller in (viewer, stranger):
        for refused in (caller.put(path, json={}), caller.delete(path), caller.post(path + ":rebalance")):
            assert refused.status_code == 403
    assert stranger.get(path).status_code == stranger.get("/v1/namespaces/shop/placements").status_code == 403
    assert stranger.get("/v1/placements").json()["items"] == []


def test_clusters_of_other_sets_are_never_used_or_shown(scene):
    scene.api.add_set("secret")
    scene.clusters("a")
    scene.clusters("vault", clusterSet="secret")
    team = scene.api.user("scheduler", clusterSets=["default"])
    since = team.put(scene.path("theirs"), json={"clusterSets": ["default", "secret"]}).json()["revision"]
    scene.put("elsewhere", clusterSets=["secret"])
    scene.put("wide", excludeClusters=["vault-3"], minClusters=2)
    scene.put("narrow", clusterSets=["default"])
    scene.clusters("vault-2", clusterSet="secret")
    assert scene.shares("theirs").keys() == {"a"}
    assert scene.status("theirs")["rejected"] == {}

    listed = team.get("/v1/placements")
    assert [item["name"] for item in listed.json()["items"]] == ["narrow", "theirs", "wide"]
    assert "vault" not in listed.text
    wide = scene.path("wide")
    changes = team.put(wide, json={}), team.delete(wide), team.post(wide + ":rebalance")
    for refused in (team.get(scene.path("elsewhere")), *changes):
        assert refused.status_code == 403
        assert "vault" not in refused.text
    preview = team.get("/v1/clusters/a/drain-preview")
    assert (len(preview.json()["evictions"]), preview.json()["unlisted"]) == (2, 1)
    assert "vault" not in preview.text
    assert team.get("/v1/clusters/vault/drain-preview").status_code == 404
    assert events(team, since, 2) == [("ADDED", "wide", ["a"]), ("ADDED", "narrow", ["a"])]

    scene.clusters("a", clusterSet="secret")
    assert scene.shares("theirs") == {}


def test_a_team_reads_its_part_of_an_admins_placement_and_is_told_when_there_is_more(scene):
    scene.api.add_set("secret")
    scene.clusters("a", labels={"env": "prod"})
    scene.clusters("vault", clusterSet="secret")
    team = scene.api.user("viewer", clusterSets=["default"], namespaces=["shop"])

    def seen():
        scene.settle()
        response = team.get(scene.path("web"))
        status = response.json()["status"]
        assert not any(word in response.text for word in ("vault", "secret", "LabelMismatch"))
        return list(scene.shares_in(status["decisions"])), status["conditions"][-1]["reason"]

    scene.put(labelSelector="env=prod", clusterSets=["default", "secret"])
    assert seen() == (["a"], "AllDecisionsShown")
    assert not scene.put(labelSelector="env=prod", minClusters=2)["satisfied"]
    assert seen() == (["a"], "AllDecisionsShown")
    scene.api.patch("vault", labels={"env": "prod"})
    assert seen() == (["a"], "DecisionsLeftOut")


def test_an_admins_edit_leaves_a_placement_with_its_team_unless_it_names_other_sets(scene):
    for name in ("edge", "secret"):
        scene.api.add_set(name)
        scene.clusters(f"{name}-1", clusterSet=name)
    scene.clusters("a")
    team, path = scene.api.user("scheduler", clusterSets=["default", "edge"]), scene.path("web")
    team.put(path, json={"clusterSets": ["default"]})
    scene.put(clusterSets=["edge"])
    scene.put(replicas=6)
    assert scene.shares().keys() == {"a", "edge-1"}
    assert team.get(path).json() == scene.get()
    assert team.put(path, json={}).status_code == 200
    scene.put(clusterSets=["default", "secret"])
    assert scene.shares().keys() == {"a", "secret-1"}
    assert team.put(path, json={}).status_code == 403


def test_a_full_namespace_refuses_only_new_placements(scene, monkeypatch):
    assert placements.MAX_PER_NAMESPACE > 10_000
    monkeypatch.setattr(placements, "MAX_PER_NAMESPACE", 2)
    scene.put("one")
    scene.put("two")
    refused = scene.http.put(scene.path("three"), json={})
    assert (refused.status_code, refused.json()["code"]) == (409, "TooManyPlacements")
    assert scene.http.put("/v1/namespaces/bank/placements/three", json={}).status_code == 200
    scene.put("two", replicas=1)
    scene.delete("one")
    scene.put("three")


def test_each_change_is_on_the_watch_and_in_the_audit_trail(stored_scene):
    scene = stored_scene
    scene.clusters("a")
    since = scene.put(replicas=2)["revision"]
    scene.clusters("b")
    scene.drain("a")
    scene.settle()
    scene.delete()
    assert events(scene.http, since, 3) == [
        ("ADDED", "web", ["a"]),
        ("MODIFIED", "web", ["b"]),
        ("DELETED", "web", ["b"]),
    ]
    trail = scene.http.get("/v1/audit", params={"kind": "Placement"}).json()["items"]
    assert [(entry["action"], entry["detail"]) for entry in reversed(trail)] == [
        ("create", "a=2"),
        ("reschedule", "a-, b=2"),
        ("delete", ""),
    ]


def events(client, since, count):
    seen = []
    with client.stream("GET", "/v1/watch", params={"since": since, "kind": "Placement", "namespace": "shop"}) as stream:
        for line in stream.iter_lines():
            if line.startswith("data:"):
                event = json.loads(line[5:])
                clusters = [decision["cluster"] for decision in event["object"]["status"]["decisions"]]
                seen.append((event["type"], event["object"]["name"], clusters))
                if len(seen) == count:
                    break
    return seen
