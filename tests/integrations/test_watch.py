"""The watch protocol, as informers use it."""

from registry.fleet.retention import enforce_retention
from testbed.http import checked
from tests.integrations.calls import PROFILES, brief, declare, events_until, get, version, watching


def since(api, start, http=None, **params):
    """Every event so far. A last cluster, which any selector here admits, marks the end."""
    declare(api.http, {"name": "end", "clusterSet": "eu", "labels": {"env": "prod"}})
    return events_until(http or api.http, PROFILES, "end", resourceVersion=start, **params)


def compact(api):
    api.clock.advance(2)
    api.on_loop(lambda: enforce_retention(api.core.fleet, log_seconds=1, audit_seconds=3600))
    api.on_loop(api.core.fleet.follower.catch_up)


def test_heartbeats_and_resource_churn_change_no_profile(api):
    member = api.join("a")
    before = get(api.http, PROFILES)
    for cpu in "123":
        api.pass_time(10, alive=[member])
        member.report(resources={"available": {"cpu": cpu}}, usage={"shop/web": {"cpu": cpu}})
    after = get(api.http, PROFILES)
    assert after["items"] == before["items"]
    assert int(after["metadata"]["resourceVersion"]) > int(before["metadata"]["resourceVersion"])
    member.report(claims={"colour": "blue"})
    [event] = since(api, before["metadata"]["resourceVersion"])
    assert (event["type"], event["object"]) == ("MODIFIED", get(api.http, PROFILES)["items"][0])


def test_a_profile_comes_with_approval_and_goes_with_revocation(api):
    start = version(api.http)
    api.join("a", autoApprove=False)
    for verb in ("approve", "revoke"):
        checked(api.http.post(f"/v1/clusters/a:{verb}"))
    api.http.delete("/v1/clusters/a")
    assert brief(since(api, start)) == [("ADDED", "a"), ("DELETED", "a")]


def test_entering_and_leaving_a_selector(api):
    api.declare("a")
    start = version(api.http)
    for labels in ({"env": "prod"}, {"tier": "gold"}, {"env": "dev"}, {"tier": None}):
        api.patch("a", labels=labels)
    events = since(api, start, labelSelector="env=prod")
    assert [event["type"] for event in events] == ["ADDED", "MODIFIED", "DELETED"]


def test_a_move_between_sets_is_two_events_and_a_limited_token_gets_only_its_own(api):
    declare(api.http, {"name": "a", "clusterSet": "eu"})
    start = version(api.http)
    api.declare("a", clusterSet="default", labels={"secret": "yes"})
    added, deleted = since(api, start)
    assert [(each["type"], each["object"]["metadata"]["namespace"]) for each in (added, deleted)] == [
        ("ADDED", "default"),
        ("DELETED", "eu"),
    ]
    assert since(api, added["object"]["metadata"]["resourceVersion"]) == [deleted]
    assert since(api, start, api.user("viewer", clusterSets=["eu"])) == [deleted]
    assert "secret" not in deleted["object"]["metadata"]["labels"]


def test_a_watch_with_no_version_starts_with_what_there_is_and_can_be_cut_there(api):
    declare(api.http, "a", "b", "c")
    api.patch("a", labels={"env": "prod"})
    for start in ("", "0"):
        events = since(api, start)
        assert brief(events) == [("ADDED", "b"), ("ADDED", "c"), ("ADDED", "a")]
    resumed = since(api, events[0]["object"]["metadata"]["resourceVersion"])
    assert {name for _, name in brief(resumed)} == {"a", "c"}


def test_a_streaming_list_sends_no_bookmark_to_a_client_that_allows_none(api):
    api.declare("a")
    with watching(api.http, PROFILES, sendInitialEvents="true", resourceVersionMatch="NotOlderThan") as events:
        api.declare("b")
        assert brief([next(events), next(events)]) == [("ADDED", "a"), ("ADDED", "b")]


def test_a_streaming_list_closes_with_its_bookmark_then_goes_on(api):
    streaming = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan", "allowWatchBookmarks": "true"}
    api.declare("a")
    for start, present in (("", "a"), (version(api.http), "ab")):
        with watching(api.http, PROFILES, resourceVersion=start, **streaming) as events:
            assert brief(next(events) for _ in present) == [("ADDED", name) for name in present]
            assert next(events) == {
                "type": "BOOKMARK",
                "object": {
                    "apiVersion": "multicluster.x-k8s.io/v1alpha1",
                    "kind": "ClusterProfile",
                    "metadata": {
                        "resourceVersion": version(api.http),
                        "annotations": {"k8s.io/initial-events-end": "true"},
                    },
                },
            }
            api.declare("b", labels={"from": start})
            assert next(events)["object"]["metadata"]["name"] == "b"


def test_a_timed_watch_ends_with_a_bookmark_that_outlives_compaction(api):
    member = api.join("a")
    start = version(api.http)
    member.report(resources={"available": {"cpu": "1"}})
    with watching(api.http, PROFILES, resourceVersion=start, timeoutSeconds=1, allowWatchBookmarks="true") as events:
        [bookmark] = events
    compact(api)
    refused = api.http.get(PROFILES, params={"watch": "true", "resourceVersion": start})
    assert (refused.status_code, refused.json()["reason"]) == (410, "Expired")
    assert since(api, bookmark["object"]["metadata"]["resourceVersion"]) == []
    assert api.http.get(PROFILES, params={"resourceVersion": start}).status_code == 200


def test_a_watch_that_falls_behind_the_log_ends_with_410(api):
    async def lose_the_log():
        api.core.fleet.feed.floor = api.core.fleet.revision + 1

    with watching(api.http, PROFILES) as events:
        api.on_loop(lose_the_log)
        api.declare("a")
        [error] = events
    assert (error["type"], error["object"]["kind"], error["object"]["code"]) == ("ERROR", "Status", 410)


def test_a_watch_resumes_from_the_stored_log_with_the_same_events(api):
    start = version(api.http)
    api.declare("a")
    api.patch("a", labels={"env": "prod"})
    api.http.delete("/v1/clusters/a")
    events = since(api, start)
    api.restart()
    assert len(events) == 3
    assert since(api, start) == events


def test_a_watch_ends_with_its_token(api):
    token = checked(api.http.post("/v1/tokens", json={"name": "brief", "role": "viewer"})).json()
    with watching(api.client(token["token"]), PROFILES) as events:
        api.http.delete(f"/v1/tokens/{token['id']}")
        api.declare("a")
        assert list(events) == []
