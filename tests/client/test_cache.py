import pytest

from registry.client import Cache, Client, RegistryError, calls
from registry.schema.clusters import ClusterImport, ClusterPatch

WAIT_SECONDS = 30


def declare(client, *items):
    return client.import_clusters(ClusterImport.model_validate({"items": items}))


def listing(revision, **revisions):
    return {"items": [{"name": name, "revision": own} for name, own in revisions.items()], "revision": revision}


def event(change, name, revision):
    return {"type": change, "kind": "ClusterSet", "revision": revision, "object": {"name": name, "revision": revision}}


def recorder(seen):
    return lambda changes: seen.extend((change.type, change.object.name) for change in changes)


def test_it_follows_its_selector_across_a_restart(server, admin):
    declare(admin, {"name": "cached-1", "labels": {"test": "cached"}}, {"name": "cached-2"})
    seen = []
    with Cache(admin, calls.clusters(label_selector="test=cached"), on_changes=recorder(seen)) as cache:
        first = cache.snapshot()
        admin.patch_cluster("cached-2", ClusterPatch(labels={"test": "cached"}))
        cache.wait_until(lambda now: "cached-2" in now.items, WAIT_SECONDS)

        server.stop()
        try:
            assert list(cache.wait_until(lambda now: now.stale, WAIT_SECONDS).items) == ["cached-1", "cached-2"]
        finally:
            server.start()
        admin.patch_cluster("cached-1", ClusterPatch(labels={"test": None}))
        assert not cache.wait_until(lambda now: "cached-1" not in now.items, WAIT_SECONDS).stale

    assert seen == [("ADDED", "cached-1"), ("ADDED", "cached-2"), ("DELETED", "cached-1")]
    assert list(first.items) == ["cached-1"]
    assert cache.snapshot().stale


def test_it_resumes_after_a_stall_and_lists_again_after_a_410(scripted):
    scripted.reply(200, listing(5, gone=1, changed=2, same=3))
    scripted.stream(event("ADDED", "early", 6), stall=True)
    scripted.problem(410, "Expired")
    scripted.reply(502, "Bad gateway")
    seen = []
    with (
        Client(scripted.url, stall_seconds=1) as client,
        Cache(client, calls.cluster_sets(), on_changes=recorder(seen)) as cache,
    ):
        failing = cache.wait_until(lambda now: now.stale and now.error.status == 502, WAIT_SECONDS)
        assert list(failing.items) == ["gone", "changed", "same", "early"]
        seen.clear()
        scripted.reply(200, listing(20, changed=12, same=3, early=6, late=14))
        scripted.stream(stall=True)
        assert cache.wait_until(lambda now: not now.stale, WAIT_SECONDS).revision == 20

    assert seen == [("DELETED", "gone"), ("ADDED", "late"), ("MODIFIED", "changed")]
    watches = [f"/v1/watch?since={since}&kind=ClusterSet" for since in (5, 6, 20)]
    assert scripted.requests == ["/v1/clustersets", *watches[:2], "/v1/clustersets", "/v1/clustersets", watches[2]]


def test_it_resumes_after_a_connection_is_cut_in_the_middle_of_an_event(scripted):
    scripted.reply(200, listing(5))
    scripted.cut(event("ADDED", "torn", 6))
    scripted.stream(event("ADDED", "whole", 6), stall=True)
    with Client(scripted.url) as client, Cache(client, calls.cluster_sets()) as cache:
        assert list(cache.wait_until(lambda now: now.revision == 6, WAIT_SECONDS).items) == ["whole"]


def test_events_older_than_a_later_page_do_not_turn_it_back(scripted):
    scripted.reply(200, listing(5, a=1) | {"continue": "a"})
    scripted.reply(200, listing(7, b=7))
    scripted.stream(event("DELETED", "b", 6), event("ADDED", "b", 7), event("ADDED", "c", 8), stall=True)
    seen = []
    with Client(scripted.url) as client, Cache(client, calls.cluster_sets(), on_changes=recorder(seen)) as cache:
        cache.wait_until(lambda now: now.revision == 8, WAIT_SECONDS)

    assert seen == [("ADDED", "a"), ("ADDED", "b"), ("ADDED", "c")]
    assert scripted.requests[1:] == ["/v1/clustersets?minRevision=5&continue=a", "/v1/watch?since=5&kind=ClusterSet"]


def test_a_cache_that_never_listed_does_not_look_empty(scripted):
    scripted.problem(503, "Unavailable")
    with Client(scripted.url) as client:
        cache = Cache(client, calls.cluster_sets())
        with pytest.raises(RegistryError, match="Unavailable"), cache:
            pass
        with pytest.raises(RuntimeError, match="not been started"):
            cache.snapshot()


@pytest.mark.parametrize("error", [ZeroDivisionError(), RegistryError(503, "Unavailable", "the callback's own call")])
def test_a_failing_callback_is_not_lost(scripted, error):
    def fail(_):
        raise error

    scripted.reply(200, listing(5))
    scripted.stream(event("ADDED", "a", 6), stall=True)
    with (
        Client(scripted.url) as client,
        pytest.raises(type(error)),
        Cache(client, calls.cluster_sets(), on_changes=fail) as cache,
    ):
        cache.wait_until(lambda _: False, 5)
    assert cache.snapshot().error is error
