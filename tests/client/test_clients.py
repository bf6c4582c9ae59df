import asyncio
import subprocess
import sys

import pytest

from registry.client import AsyncClient, Client, RegistryError, RegistryUnreachable, calls
from registry.schema.clusters import ClusterImport, ClusterPatch, DeclaredCluster
from registry.schema.placement import PlacementQuery
from testbed.ports import free_port
from testbed.processes import checkout_env


def declare(client, *names, **fields):
    return client.import_clusters(ClusterImport(items=[DeclaredCluster(name=name, **fields) for name in names]))


def test_a_list_holds_every_page(admin):
    names = [f"paged-{number:03}" for number in range(501)]
    declare(admin, *names, labels={"test": "paged"})

    assert [cluster.name for cluster in admin.list_clusters(label_selector="test=paged").items] == names
    pages = admin.pages(calls.list_clusters(label_selector="test=paged").where(limit=200))
    assert [len(page.items) for page in pages] == [200, 200, 101]


def test_a_patch_sends_only_what_was_set_and_honours_the_etag(admin):
    declare(admin, "patched", labels={"a": "1", "b": "2"}, annotations={"note": "kept"})
    etag = admin.exchange(calls.get_cluster("patched")).etag

    written = admin.exchange(calls.patch_cluster("patched", ClusterPatch(labels={"a": None}), if_match=etag))
    with pytest.raises(RegistryError) as refused:
        admin.patch_cluster("patched", ClusterPatch(labels={"b": "3"}), if_match=etag)

    assert (refused.value.status, refused.value.transient) == (412, False)
    cluster = admin.get_cluster("patched", min_revision=written.revision)
    assert (cluster.labels, cluster.annotations) == ({"b": "2"}, {"note": "kept"})
    assert cluster.revision == written.revision


@pytest.mark.parametrize("suffix", ["?x=1", "#x", "/", "/../escaped", "%2F", " "])
def test_a_name_cannot_reach_another_cluster_or_route(admin, suffix):
    declare(admin, "escaped")
    with pytest.raises(RegistryError) as refused:
        admin.delete_cluster("escaped" + suffix)
    assert refused.value.status in (404, 422)
    assert admin.get_cluster("escaped").name == "escaped"


def test_a_watch_gives_the_changes_after_a_revision(admin):
    since = declare(admin, "watched", labels={"test": "watched"}).revision
    admin.patch_cluster("watched", ClusterPatch(labels={"step": "1"}))
    with admin.watch(since, kind="Cluster", label_selector="test=watched") as events:
        admin.delete_cluster("watched")
        assert [next(events).type for _ in range(2)] == ["MODIFIED", "DELETED"]


def test_a_watch_can_be_given_a_time_to_end(admin):
    since = declare(admin, "timed").revision
    admin.patch_cluster("timed", ClusterPatch(labels={"test": "timed"}))
    with admin.watch(since, label_selector="test=timed", timeout_seconds=1) as events:
        assert [event.type for event in events] == ["ADDED"]


def test_the_async_client_has_the_same_operations(server):
    async def scenario():
        async with AsyncClient(server.url, lambda: server.admin_token) as client:
            since = (await declare(client, "async-1", "async-2", labels={"test": "async"})).revision
            listing = calls.list_clusters(label_selector="test=async").where(limit=1)
            assert [cluster.name async for cluster in client.iterate(listing)] == ["async-1", "async-2"]
            answer = await client.query_placement(PlacementQuery(label_selector="test=async", replicas=4))
            assert [decision.replicas for decision in answer.decisions] == [2, 2]
            async with client.watch(since, label_selector="test=async") as events:
                await client.delete_cluster("async-1")
                assert (await anext(events)).object["name"] == "async-1"
            with pytest.raises(RegistryError, match="async-1"):
                await client.get_cluster("async-1")

    asyncio.run(scenario())


def test_a_closed_port_is_unreachable():
    with Client(f"http://127.0.0.1:{free_port()}") as client, pytest.raises(RegistryUnreachable) as failure:
        client.whoami()
    assert failure.value.transient


def test_a_proxy_error_page_keeps_its_status_and_retry_after(scripted):
    scripted.reply(503, "<h1>No\nupstream</h1>", Retry_After="7")
    with Client(scripted.url) as client, pytest.raises(RegistryError, match="No upstream") as failure:
        client.whoami()
    assert (failure.value.status, failure.value.code, failure.value.retry_after) == (503, "UnexpectedReply", 7)


def test_a_sign_in_page_is_neither_an_empty_list_nor_an_empty_watch(scripted):
    with Client(scripted.url) as client:
        scripted.reply(200, "<html>Sign in</html>")
        with pytest.raises(RegistryError, match="UnexpectedReply"):
            client.list_clusters()
        scripted.reply(200, "<html>Sign in</html>")
        with pytest.raises(RegistryError, match="UnexpectedReply"), client.watch(1):
            pass


def test_a_stalled_watch_times_out(scripted):
    scripted.stream(stall=True)
    with (
        Client(scripted.url, stall_seconds=0.1) as client,
        client.watch(1) as events,
        pytest.raises(RegistryUnreachable),
    ):
        next(events)


def test_a_malformed_token_stays_out_of_the_error(scripted):
    with Client(scripted.url, "secret\nmore") as client, pytest.raises(RegistryError) as failure:
        client.whoami()
    assert "secret" not in repr(failure.value)
    assert scripted.requests == []


def test_importing_the_package_loads_none_of_it():
    program = "import sys, registry.client; print([name for name in sys.modules if name.startswith('registry.')])"
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=checkout_env()).strip() == b"['registry.client']"
    )
