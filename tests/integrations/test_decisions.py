"""PlacementDecisions: slices, and what a reader sees between two of them."""

import json

from hypothesis import given
from hypothesis import strategies as st

from registry.schema.multicluster import DECISION_KEY_LABEL, bridging_slices
from testbed.processes import wait_until
from tests.integrations.calls import (
    DECISIONS,
    ROOT,
    brief,
    chosen,
    chosen_after_each,
    declare,
    events_until,
    get,
    names,
    numbered,
    place,
    version,
)


def since(api, start, http=None):
    place(api.http, "end", clusters=[], clusterSets=["default"], minClusters=0)
    return events_until(http or api.http, DECISIONS, "end-0", resourceVersion=start)


def test_a_decision_comes_in_slices_of_100_that_point_at_profiles(api):
    declare(api.http, *numbered(200), {"name": "z", "clusterSet": "eu"})
    place(api.http, replicas=402)
    listing = get(api.http, DECISIONS, labelSelector="multicluster.x-k8s.io/decision-key=web")
    slices = listing["items"]
    assert names(listing) == ["web-0", "web-1", "web-2"]
    assert chosen(slices) == [*numbered(200), "z"]
    assert [each["metadata"]["labels"]["multicluster.x-k8s.io/decision-index"] for each in slices] == ["0", "1", "2"]
    assert slices[2]["decisions"] == [{"clusterProfileRef": {"name": "z", "namespace": "eu"}}]
    assert json.loads(slices[2]["metadata"]["annotations"]["cluster-registry/replicas"]) == {"z": 2}
    assert get(api.http, f"{ROOT}/namespaces/shop/placementdecisions/web-2") == slices[2]
    assert get(api.http, DECISIONS, fieldSelector="metadata.namespace=shop,metadata.name=web-1")["items"] == [slices[1]]
    assert api.http.get(f"{ROOT}/namespaces/shop/placementdecisions/web-3").status_code == 404


def test_a_reference_follows_a_cluster_into_another_set(api):
    declare(api.http, "a")
    place(api.http)
    declare(api.http, {"name": "a", "clusterSet": "eu"})
    moved = [{"clusterProfileRef": {"name": "a", "namespace": "eu"}}]
    wait_until(lambda: get(api.http, DECISIONS)["items"][0]["decisions"] == moved, "the reference to move", 10)


def test_choosing_nothing_is_a_decision(api):
    place(api.http, minClusters=0)
    [empty] = get(api.http, DECISIONS)["items"]
    assert empty["decisions"] == []


def test_a_change_that_moves_nothing_is_no_event(api):
    declare(api.http, "a")
    place(api.http)
    before = get(api.http, DECISIONS)
    place(api.http, labelSelector="!gone")
    assert not place(api.http, minClusters=2)["status"]["satisfied"]
    assert get(api.http, DECISIONS)["items"] == before["items"]
    assert since(api, before["metadata"]["resourceVersion"]) == []


def test_no_cluster_that_stays_vanishes_and_a_cut_anywhere_loses_no_event(api):
    fleet = numbered(320)
    declare(api.http, *fleet)
    place(api.http, clusters=fleet[30:260])
    before = get(api.http, DECISIONS)
    place(api.http, clusters=fleet)
    place(api.http, clusters=fleet[50:240])
    final = get(api.http, DECISIONS)["items"]
    events = since(api, before["metadata"]["resourceVersion"])
    views = list(chosen_after_each(before["items"], events))
    assert all(view >= set(fleet[50:240]) for view in views)
    assert views[-1] == set(fleet[50:240])
    assert brief(events[-2:]) == [("DELETED", "web-2"), ("DELETED", "web-3")]
    assert [event["object"] for event in events[-4:-2]] == final
    for cut, event in enumerate(events, 1):
        assert since(api, event["object"]["metadata"]["resourceVersion"]) == events[cut:]


_slices = st.dictionaries(st.sampled_from(["w-0", "w-1", "w-2", "w.moving-0"]), st.sets(st.sampled_from("abcdef")))


@given(_slices, _slices)
def test_bridging_holds_from_any_state_that_a_crash_could_leave(old, new):
    before, after = (
        [
            {
                "metadata": {"name": name, "namespace": "shop", "labels": {DECISION_KEY_LABEL: "w"}},
                "decisions": [{"clusterProfileRef": {"name": cluster}} for cluster in clusters],
            }
            for name, clusters in side.items()
        ]
        for side in (old, new)
    )
    writes = [{"type": "MODIFIED", "object": each} for each in (*bridging_slices(before, after), *after)]
    assert all(view >= set(chosen(before)) & set(chosen(after)) for view in chosen_after_each(before, writes))


def test_pages_never_mix_two_versions_of_one_decision(api):
    declare(api.http, *numbered(201))
    place(api.http, "api", maxClusters=1), place(api.http), place(api.http, "web-0", maxClusters=1)
    pages = [get(api.http, DECISIONS, limit=1)]
    while token := pages[-1]["metadata"].get("continue"):
        pages.append(get(api.http, DECISIONS, **{"limit": 1, "continue": token}))
    assert [names(page) for page in pages] == [["api-0"], ["web-0"], ["web-1"], ["web-2"], ["web-0-0"]]
    place(api.http, excludeClusters=["c000"])
    assert api.http.get(DECISIONS, params={"continue": pages[1]["metadata"]["continue"]}).status_code == 410
    assert api.http.get(DECISIONS, params={"continue": pages[0]["metadata"]["continue"]}).status_code == 200


def test_a_token_sees_every_choice_in_its_sets_and_no_move_elsewhere_takes_one_away(api):
    declare(api.http, "a", {"name": "vault", "clusterSet": "secret"})
    user = api.user("viewer", clusterSets=["default"], namespaces=["shop"])
    place(api.http, clusters=["a"]), place(api.http, "other", clusterSets=["secret"]), place(api.http, namespace="bank")
    assert names(get(user, DECISIONS)) == ["web-0"]
    assert user.get(f"{ROOT}/namespaces/shop/placementdecisions/other-0").status_code == 404
    assert user.get(f"{ROOT}/namespaces/bank/placementdecisions").status_code == 403
    assert [user.get(f"/api/v1/namespaces/{name}").status_code for name in ("shop", "bank")] == [200, 404]

    start = version(user, DECISIONS)
    place(api.http, replicas=2)
    part = get(user, f"{ROOT}/namespaces/shop/placementdecisions/web-0")
    assert chosen([part]) == ["a"]
    assert part["metadata"]["annotations"] == {
        "cluster-registry/partial": "true",
        "cluster-registry/replicas": '{"a":1}',
    }
    assert get(user, DECISIONS)["items"] == [part]
    place(api.http, clusterSets=["secret"])
    events = since(api, start, user)
    assert brief(events) == [("MODIFIED", "web-0"), ("DELETED", "web-0")]
    assert events[0]["object"] == part
    assert "vault" not in str(events)
