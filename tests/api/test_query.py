"""What the route adds to the engine's answers."""

from registry.placement import planner


def test_under_one_rule_a_search_that_gives_up_is_a_refusal_and_never_a_no(sqlite_api, monkeypatch):
    items = [
        {"name": f"c{n}", "labels": {"x": str(n % 9), "y": str(n % 7)}, "resources": {"available": {"cpu": n + 1}}}
        for n in range(60)
    ]
    sqlite_api.http.post("/v1/clusters:import", json={"items": items})
    rule = {"by": "x", "maxGroups": 3, "maxSkew": 1}
    query = {"spread": [rule], "maxClusters": 9, "replicas": 400, "requests": {"cpu": "1"}}
    assert sqlite_api.query(**query)["satisfied"]

    monkeypatch.setattr(planner, "WORK", 0)
    monkeypatch.setattr(planner, "WORK_EACH", 0)
    refused = sqlite_api.http.post("/v1/placements:query", json=query)
    assert (refused.status_code, refused.json()["code"]) == (422, "SearchLimitReached")
    several = sqlite_api.query(**query | {"spread": [rule, {"by": "y", "maxGroups": 5}]})
    assert (several["satisfied"], several["reason"]) == (False, "SearchLimitReached")
