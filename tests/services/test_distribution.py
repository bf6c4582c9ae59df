"""What members are sent, and when a source's exports or endpoints are taken away."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.services.agent_api import distribution
from testbed.http import checked
from testbed.processes import wait_until
from tests.services.publishing import Publisher, back_up, keep_up, restore, service, services, slice_of

LEASE = 16
"""Short, since time passes 4 seconds at a step."""


@pytest.fixture
def api(database_url, serve):
    return serve(database_url=database_url, lease_seconds=LEASE)


@pytest.fixture
def sqlite_api(serve):
    return serve(lease_seconds=LEASE)


def wait_for_polls(api, count=1):
    wait_until(lambda: api.registry.service_distribution._polls.total() == count, "the polls to be waiting")


def pass_time(api, seconds, alive):
    for _ in range(seconds // 4):
        api.pass_time(4, [each.member for each in alive])
        keep_up(api)


def expired(api):
    return {each["cluster"] for each in service(api)["exports"] if each["expired"]}


def test_one_endpoints_change_is_one_slice_and_wakes_a_poll_on_another_replica(api, serve, database_url):
    replica = serve(database_url=database_url, lease_seconds=LEASE)
    a, b = Publisher(api, "a"), Publisher(api, "b")
    a.publish({"shop/cart": a.export_of()}, {f"shop/cart/s{n}": slice_of(f"10.0.0.{n}") for n in range(1, 6)})
    since = b.imports()["revision"]
    b.http.base_url = replica.url
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(b.changes, since, wait=25)
        wait_for_polls(replica)
        api.declare("unrelated")
        a.publish(slices={"shop/cart/s3": slice_of({"address": "10.0.0.3", "ready": False})})
        changes = poll.result()
    assert (changes["services"], list(changes["slices"])) == ({}, ["shop/cart/a/s3"])
    assert changes["slices"]["shop/cart/a/s3"]["endpoints"][0]["ready"] is False
    assert b.changes(changes["revision"])["slices"] == a.changes(since)["slices"] == {}


def test_a_removal_from_before_a_restart_is_still_delivered(api):
    a, b = Publisher(api, "a"), Publisher(api, "b")
    a.export("shop/cart", "10.0.0.1")
    since = b.imports()["revision"]
    a.publish({"shop/cart": None})
    api.restart()
    changes = b.changes(since)
    assert (changes["services"], changes["slices"]) == ({"shop/cart": None}, {"shop/cart/a/one": None})


def test_listings_and_changes_come_in_bounded_pages_that_lose_nothing(sqlite_api, monkeypatch):
    monkeypatch.setattr(distribution, "_PAGE_WEIGHT", 40)
    a, b = Publisher(sqlite_api, "a"), Publisher(sqlite_api, "b")
    since, expected = b.imports()["revision"], []
    for name in ("a", "a-b", "a-c", "ab", "b", "c", "d"):
        a.export(f"shop/{name}", "10.0.0.1")
        expected += [f"shop/{name}", f"shop/{name}/a/one"]
    pages = [b.imports()]
    while pages[-1]["continue"]:
        pages.append(b.imports(**{"continue": pages[-1]["continue"]}))
    deltas = [b.changes(since)]
    while deltas[-1]["revision"] < sqlite_api.core.fleet.revision:
        deltas.append(b.changes(deltas[-1]["revision"]))
    for replies in (pages, deltas):
        assert len(replies) > 2
        assert sorted(key for each in replies for key in (*each["services"], *each["slices"])) == sorted(expected)


def test_a_revision_that_the_log_does_not_hold_is_gone_and_not_an_empty_answer(sqlite_api):
    b = Publisher(sqlite_api, "b")
    head = b.imports()["revision"]
    assert b.poll(head + 1000).status_code == 410
    sqlite_api.core.fleet.feed.floor = head
    assert (b.poll(head - 1).status_code, b.poll(head).status_code) == (410, 200)


def test_polls_are_limited_and_one_that_outlives_its_member_gets_nothing(sqlite_api, monkeypatch):
    monkeypatch.setattr(distribution, "MAX_POLLS_PER_MEMBER", 1)
    a, b = Publisher(sqlite_api, "a"), Publisher(sqlite_api, "b")
    since = b.imports()["revision"]
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(b.poll, since, wait=25)
        wait_for_polls(sqlite_api)
        assert b.poll(since).status_code == 429
        checked(sqlite_api.http.post("/v1/clusters/b:revoke"))
        a.export("shop/secret", "10.0.0.1")
        assert poll.result().status_code == 503
    assert b.poll(since).json()["code"] == "Revoked"


def test_exports_go_when_their_cluster_leaves_is_revoked_or_is_removed(api):
    stays, leaves, revoked, removed = members = [Publisher(api, name) for name in "abcd"]
    for each in members:
        each.export("shop/cart", "10.0.0.1")
    revoked.publish({f"shop/own-{n}": revoked.export_of() for n in range(70)})
    checked(leaves.http.post("/v1/agent/leave"))
    checked(api.http.post(f"/v1/clusters/{revoked.member.name}:revoke"))
    checked(api.http.delete(f"/v1/clusters/{removed.member.name}"))
    wait_until(lambda: len(services(api.http)) == len(service(api)["exports"]) == 1, "the exports to go")
    assert stays.imports()["slices"] == {}
    keep_up(api)
    assert Publisher(api, "b").inventory() == {"sequence": 0, "digests": {}}


def test_a_lost_source_expires_after_two_leases_and_returns_without_publishing(api):
    lost, alive = Publisher(api, "a"), Publisher(api, "b")
    for each in (lost, alive):
        each.export("shop/cart", "10.0.0.1")
    pass_time(api, 2 * LEASE, [alive])
    assert (api.cluster("a")["health"], expired(api)) == ("Unreachable", set())
    pass_time(api, 4, [alive])
    assert expired(api) == {"a"}
    api.restart()
    pass_time(api, 4, [alive])
    assert expired(api) == {"a"}
    pass_time(api, 4, [alive, lost])
    assert (expired(api), list(alive.imports()["slices"])) == (set(), ["shop/cart/a/one"])


def test_nothing_expires_while_most_of_the_set_is_silent_or_just_after(sqlite_api):
    sqlite_api.add_set("other")
    others = [Publisher(sqlite_api, name, clusterSet="other") for name in "xyz"]
    a, b, c = members = [Publisher(sqlite_api, name) for name in "abc"]
    for each in members:
        each.export("shop/cart", "10.0.0.1")
    pass_time(sqlite_api, 3 * LEASE, [a, *others])
    assert (sqlite_api.cluster(c.member.name)["health"], expired(sqlite_api)) == ("Unreachable", set())
    pass_time(sqlite_api, LEASE // 2, [a, b])
    assert expired(sqlite_api) == set()
    pass_time(sqlite_api, LEASE, [a, b])
    assert expired(sqlite_api) == {"c"}


def test_members_that_are_lost_one_after_another_each_expire(sqlite_api):
    a, b, _ = members = [Publisher(sqlite_api, name) for name in "abc"]
    for each in members:
        each.export("shop/cart", "10.0.0.1")
    pass_time(sqlite_api, 2 * LEASE + 4, [a, b])
    assert expired(sqlite_api) == {"c"}
    pass_time(sqlite_api, 2 * LEASE + 4, [a])
    assert expired(sqlite_api) == {"b", "c"}


def test_members_are_told_of_a_restore_for_a_lease_and_not_of_a_restart(sqlite_api, tmp_path):
    api, a = sqlite_api, Publisher(sqlite_api, "a")
    api.restart()
    assert not a.imports()["recovering"]
    back_up(api, tmp_path / "backup")
    api.stop()
    restore(api, tmp_path / "backup")
    api.clock.advance(10 * LEASE)
    api.start()
    a.restart()
    assert a.imports()["recovering"]
    pass_time(api, LEASE, [a])
    assert not a.imports()["recovering"]


def test_the_registrys_own_outage_expires_nothing(sqlite_api):
    Publisher(sqlite_api, "a").export("shop/cart", "10.0.0.1")
    sqlite_api.restart(down_for=10 * LEASE)
    pass_time(sqlite_api, LEASE, [])
    assert expired(sqlite_api) == set()


@pytest.mark.parametrize(("publishes", "outcome"), [(True, set()), (False, {"a"})])
def test_an_agent_restarted_without_the_feature_loses_its_endpoints(sqlite_api, publishes, outcome):
    a = Publisher(sqlite_api, "a")
    a.export("shop/cart", "10.0.0.1")
    a.restart()
    if publishes:
        a.publish()
    pass_time(sqlite_api, 2 * LEASE + 4, [a])
    assert expired(sqlite_api) == outcome
