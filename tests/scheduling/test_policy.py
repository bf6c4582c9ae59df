"""Scores, affinity and expressions, through the API and as the fleet changes."""

from registry.scheduling import expressions
from registry.scheduling import scores as scores_module
from testbed.http import checked

SCORE = "/v1/namespaces/shop/scores/carbon"
QUERY = "/v1/placements:query"
WITH_DB = [{"placement": "shop/db", "by": "region"}]


def names(decisions):
    return {decision["cluster"] for decision in decisions}


def test_a_score_ranks_until_it_expires_and_moves_nothing(stored_scene, monkeypatch):
    scene, api = stored_scene, stored_scene.api
    scene.clusters("a", labels={"tier": "gold"})
    scene.clusters("b")
    prefer = [{"weight": -9, "score": "shop/carbon"}, {"weight": 1, "labelSelector": "tier=gold"}]
    stored = checked(api.http.put(SCORE, json={"values": {"a": 402, "b": 31.5}, "ttlSeconds": 60}))
    assert names(scene.put(prefer=prefer, maxClusters=1)["decisions"]) == {"b"}
    api.clock.advance(59)
    assert names(api.query(prefer=prefer, maxClusters=1)["decisions"]) == {"b"}
    api.clock.advance(1)
    answer = api.query(prefer=prefer, maxClusters=1)
    assert (names(answer["decisions"]), "has expired" in answer["warnings"][0]) == ({"a"}, True)
    assert api.http.get("/v1/scores").json()["items"] == [stored.json() | {"expired": True}]
    assert (set(scene.shares()), names(scene.rebalance()["after"])) == ({"b"}, {"a"})

    for body in (
        "{}",
        '{"values": {"a": "1"}}',
        '{"values": {"a": true}}',
        '{"values": {"a": 1e19}}',
        "values: {a: .nan}",
    ):
        assert api.http.put(SCORE, content=body, headers={"Content-Type": "application/yaml"}).status_code == 422
    monkeypatch.setattr(scores_module, "MAX_SCORES_PER_NAMESPACE", 1)
    assert api.http.put(SCORE + "2", json={"values": {}}).json()["code"] == "TooManyScores"
    stale = {"If-Match": stored.headers["ETag"]}
    assert [api.http.put(SCORE, json={"values": {}}, headers=stale).status_code for _ in "12"] == [200, 412]
    assert [api.http.delete(SCORE).status_code for _ in "12"] == [204, 404]


def test_a_limited_token_learns_nothing_through_scores_or_affinity(scene):
    api = scene.api
    api.add_set("hidden")
    scene.clusters("east", labels={"region": "east"})
    scene.clusters("west", labels={"region": "west"})
    scene.clusters("theirs", labels={"region": "east"}, clusterSet="hidden")
    scene.put("db", clusters=["theirs", "west"])
    scene.put("secret", clusterSets=["hidden"])
    checked(api.http.put("/v1/namespaces/bank/placements/db", json={}))
    checked(api.http.put("/v1/namespaces/bank/scores/db", json={"values": {"east": 1}}))
    team = api.user("scheduler", namespaces=["shop"], clusterSets=["default"])

    for key in ("bank/db", "bank/absent"):
        for rules in ({"antiAffinity": [{"placement": key}]}, {"prefer": [{"weight": 1, "score": key}]}):
            refused = team.post(QUERY, json=rules), team.put(scene.path("web"), json=rules)
            assert [each.status_code for each in refused] == [403, 403]
    assert names(api.query(affinity=WITH_DB)["decisions"]) == {"east", "west", "theirs"}
    assert names(team.post(QUERY, json={"affinity": WITH_DB}).json()["decisions"]) == {"west"}
    assert names(team.put(scene.path("web"), json={"affinity": WITH_DB}).json()["status"]["decisions"]) == {"west"}
    hidden, absent = (team.post(QUERY, json={"affinity": [{"placement": f"shop/{n}"}]}) for n in ("secret", "absent"))
    assert hidden.text.replace("secret", "absent") == absent.text

    values = {"values": {"east": 1, "theirs": 2, "absent": 3}}
    assert team.put(SCORE, json=values).json()["values"] == api.http.get(SCORE).json()["values"] == {"east": 1}
    checked(api.http.put(SCORE, json=values))
    assert [each["values"] for each in team.get("/v1/scores").json()["items"]] == [{"east": 1}]
    refused = team.put(SCORE, json=values), team.delete(SCORE), team.get("/v1/namespaces/bank/scores/db")
    assert [each.status_code for each in refused] == [403, 403, 403]


def test_affinity_is_kept_as_the_other_is_created_moves_and_is_deleted(scene):
    for region in ("east", "west"):
        scene.clusters(f"{region}-1", f"{region}-2", labels={"region": region})
    status = scene.put(affinity=WITH_DB)
    assert (status["satisfied"], "shop/db does not exist" in status["warnings"][0]) == (False, True)
    assert len(scene.put("backup", antiAffinity=[{"placement": "shop/web"}])["decisions"]) == 4

    def where():
        return set(scene.shares()), set(scene.shares("backup"))

    scene.put("db", labelSelector="region=east", fallbacks=["region=west"], clusters=["east-1", "west-1"])
    assert where() == ({"east-1", "east-2"}, {"west-1", "west-2"})
    assert "warnings" not in scene.status()

    preview = checked(scene.http.post("/v1/placements:simulate", json={"lose": "region=east"})).json()
    assert {each["name"]: each["satisfied"] for each in preview["placements"]} == {
        "db": True,
        "web": True,
        "backup": False,
    }
    scene.drain("east-1")
    assert where() == ({"west-1", "west-2"}, {"east-2"})
    scene.api.patch("west-1", labels={"region": "east"})
    assert where() == ({"west-1", "east-2"}, {"west-2"})
    scene.delete("db")
    assert (where()[0], scene.problems()) == ({"west-1", "east-2"}, {"DecisionsKept": "NoEligibleClusters"})
    scene.delete("web")
    assert set(scene.shares("backup")) == {"east-2", "west-1", "west-2"}


def test_an_older_follower_is_decided_after_what_it_follows_and_so_moves_once(scene):
    scene.clusters("a", "b")
    scene.put(affinity=[{"placement": "shop/db"}])
    [first] = names(scene.put("db", maxClusters=1)["decisions"])
    assert set(scene.shares()) == {first}
    before = scene.api.core.fleet.revision
    scene.drain(first)
    assert set(scene.shares()) == {"a", "b"} - {first}
    assert scene.api.core.fleet.revision == before + 3  # The drain, and one write for each placement.


def test_a_cycle_or_a_long_chain_is_refused(scene):
    def follow(name, other):
        return scene.http.put(scene.path(name), json={"antiAffinity": [{"placement": f"shop/{other}"}]})

    assert follow("p0", "p0").json()["code"] == "AffinityCycle"
    for number in range(15):
        checked(follow(f"p{number}", f"p{number + 1}"))
    assert follow("p15", "p0").json()["code"] == follow("p3", "p2").json()["code"] == "AffinityCycle"
    assert "chain of more than 16" in follow("p15", "p16").text
    assert "chain of more than 16" in follow("before", "p0").text
    assert scene.http.get(scene.path("p15")).status_code == 404


def test_a_standing_placement_follows_its_expression(scene, monkeypatch):
    monkeypatch.setattr(expressions, "_CLUSTERS_PER_TURN", 1)
    monkeypatch.setattr(expressions, "MAX_EXPRESSIONS_PER_NAMESPACE", 1)
    cheap = "double(cluster.claims.cost) < 0.5"
    scene.clusters("a", claims={"cost": "0.1"})
    scene.put(expression=cheap)
    scene.clusters("b", "c", "d", claims={"cost": "0.2"})
    scene.clusters("a", claims={"cost": "0.9"})
    assert set(scene.shares()) == {"b", "c", "d"}
    for refused in (
        scene.http.put(scene.path("web"), json={"expression": "1 +"}),
        scene.http.post(QUERY, json={"expression": "1 +"}),
    ):
        assert (refused.status_code, "line 1, column 4" in refused.text) == (422, True)
    assert scene.http.post(QUERY, content=rb'{"expression": "\ud800"}').status_code in (400, 422)
    assert scene.get()["spec"] == {"expression": cheap}
    assert scene.http.put(scene.path("other"), json={"expression": "true"}).json()["code"] == "TooManyExpressions"
    scene.put(expression="true")
    scene.put("other", expression="true")
