"""The plugin generator, called as Argo CD calls it. Whatever a 2xx omits, Argo CD deletes."""

from registry.fleet import follower
from registry.store.database import DatabaseUnavailable
from testbed.http import checked
from tests.integrations.calls import DECISIONS, PROFILES, declare, numbered, place


def ask(http, parameters, name="web"):
    body = {"applicationSetName": name, "input": {"parameters": parameters}, "fromALaterRelease": 1}
    return http.post("/api/v1/getparams.execute", json=body)


def results(http, parameters, name="web"):
    return checked(ask(http, parameters, name)).json()["output"]["parameters"]


def test_a_query_gives_names_labels_and_replicas(api):
    endpoint = {"server": "https://a.example.com"}
    declare(api.http, {"name": "a", "labels": {"env": "prod"}, "endpoint": endpoint, "claims": {"gpu": "yes"}}, "b")
    assert results(api.http, {"labelSelector": "env=prod", "replicas": 3}) == [
        {"name": "a", "clusterSet": "default", "labels": {"env": "prod"}, "replicas": 3, **endpoint}
    ]
    assert [(each["name"], each["replicas"]) for each in results(api.http, None)] == [("a", None), ("b", None)]
    assert results(api.http, {"include": ["claims"]})[0]["claims"]["gpu"] == "yes"
    assert results(api.user("viewer", clusterSets=["eu"]), {}) == []


def test_numbers_and_booleans_may_be_the_strings_that_a_template_makes(api):
    declare(api.http, {"name": "a", "labels": {"tier": "1"}}, {"name": "b", "labels": {"tier": "1"}}, "c")
    templated = {
        "labelSelector": {"matchLabels": {"tier": "1"}},
        "replicas": "4",
        "maxClusters": "2",
        "allowPartial": "false",
        "division": "Weighted",
        "weights": [{"clusters": ["a"], "weight": "3"}, {"clusters": ["b"], "weight": "1"}],
        "key": "7",
    }
    assert [(each["name"], each["replicas"]) for each in results(api.http, templated)] == [("a", 3), ("b", 1)]
    for wrong in ("three", "", "1.5", "-1", True):
        assert "input.parameters.replicas" in ask(api.http, {"replicas": wrong}).json()["message"]


def test_a_cluster_in_trouble_keeps_its_applications_but_one_that_an_admin_tainted_does_not(api):
    api.join("silent")
    api.declare("tainted", taints=[{"key": "maintenance", "effect": "NoSchedule"}])
    api.pass_time(100)
    assert api.cluster("silent")["health"] == "Unreachable"
    assert [each["name"] for each in results(api.http, {})] == ["silent"]


def test_each_application_set_keeps_its_own_choice(api):
    declare(api.http, *numbered(20))
    first, again = ([results(api.http, {"maxClusters": 1}, name)[0]["name"] for name in "abcdef"] for _ in range(2))
    assert first == again
    assert len(set(first)) > 1


def test_no_match_is_an_explicit_empty_result_and_an_unmet_query_is_an_error(api):
    api.declare("a", resources={"available": {"cpu": "1"}})
    assert ask(api.http, {"labelSelector": "env=none"}).json() == {"output": {"parameters": []}}
    for unmet in ({"minClusters": 2}, {"replicas": 5, "requests": {"cpu": "1"}, "allowPartial": True}):
        response = ask(api.http, unmet)
        assert response.status_code == 409
        assert "cannot be met" in response.json()["message"]


def test_a_standing_placement(api):
    declare(api.http, "a", "b")
    reference = {"placement": "web", "namespace": "shop"}
    assert ask(api.http, reference).status_code == 404
    place(api.http, replicas=4)
    assert [(each["name"], each["replicas"]) for each in results(api.http, reference)] == [("a", 2), ("b", 2)]
    assert ask(api.user("viewer", namespaces=["bank"]), reference).status_code == 403
    place(api.http, replicas=4, minClusters=3)
    assert ask(api.http, reference).status_code == 409


def test_a_token_that_misses_part_of_the_answer_gets_an_error(api):
    declare(api.http, "a", {"name": "vault", "clusterSet": "secret"})
    team, reference = api.user("viewer", clusterSets=["default"]), {"placement": "web", "namespace": "shop"}
    place(api.http, replicas=1, division="Weighted", weights=[{"clusters": ["a"], "weight": 1}])
    assert [each["name"] for each in results(team, reference)] == ["a"]
    place(api.http)
    for refused in (ask(team, reference), ask(team, {"clusterSets": ["default", "secret"]})):
        assert refused.status_code == 403
        assert "vault" not in refused.text


def test_errors_have_a_message_at_the_top(api):
    for response, status, words in [
        (ask(api.client("wrong"), {}), 403, "token"),
        (ask(api.http, {"labelSelektor": "a"}), 422, "input.parameters.labelSelektor: unknown field"),
        (ask(api.http, {"placement": "web"}), 422, "input.parameters.namespace"),
        (api.http.post("/api/v1/getparams.execute"), 422, "input"),
    ]:
        assert response.status_code == status
        assert words in response.json()["message"]


def test_a_lost_database_is_an_error_for_every_consumer_never_an_empty_list(api, monkeypatch):
    async def fail(*_, **__):
        raise DatabaseUnavailable("gone")

    api.declare("a")
    place(api.http)
    monkeypatch.setattr(api.core.fleet.database, "read", fail)
    monkeypatch.setattr(follower, "MAX_LAG_SECONDS", 0)
    responses = [
        ask(api.http, {}),
        ask(api.http, {"placement": "web", "namespace": "shop"}),
        api.http.post("/v1/placements:query", json={}),
        *map(api.http.get, (PROFILES, DECISIONS, "/v1/prometheus/targets", "/v1/placements", "/v1/watch")),
    ]
    assert [response.status_code for response in responses] == [503] * 8
    assert "database" in responses[0].json()["message"]
