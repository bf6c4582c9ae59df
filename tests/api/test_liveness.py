"""Liveness goes by the registry's clock, and only by time during which it was listening."""

from tests.fixtures.member import SimulatedMember
from tests.fixtures.registry import LEASE


def health(api, *names):
    return [api.cluster(name)["health"] for name in names]


def taints(api, name):
    return [taint["key"] for taint in api.cluster(name)["taints"]]


def conditions(api, name):
    return [condition["type"] for condition in api.cluster(name)["conditions"]]


def test_silence_shows_at_the_deadline_in_list_get_and_placement_alike(api):
    silent, alive = api.join("silent"), api.join("alive")
    api.pass_time(LEASE, alive=[alive])
    assert health(api, "silent") == ["Ready"]

    api.pass_time(1, alive=[alive])
    assert health(api, "silent", "alive") == ["Unreachable", "Ready"]
    assert taints(api, "silent") == ["cluster-registry/unreachable"]
    assert [each["name"] for each in api.http.get("/v1/clusters?health=Unreachable").json()["items"]] == ["silent"]
    answer = api.query()
    assert (answer["decisions"], answer["rejected"]) == ([{"cluster": "alive"}], {"UntoleratedTaint": 1})

    api.pass_time(1, alive=[silent])
    assert (health(api, "silent"), taints(api, "silent")) == (["Ready"], [])


def test_heartbeats_move_last_seen_and_nothing_else(api):
    member = api.join("a")
    before = api.http.get("/v1/clusters/a")
    revision = api.query()["revision"]
    api.pass_time(LEASE, alive=[member])
    after = api.http.get("/v1/clusters/a")
    assert after.json()["lastSeen"] > before.json()["lastSeen"]
    assert api.http.get("/v1/clusters").json()["items"] == [after.json()]
    assert (api.query()["revision"], after.headers["ETag"]) == (revision, before.headers["ETag"])


def test_an_outage_counts_against_no_one_and_the_dead_are_still_found(api):
    alive, _ = api.join("alive"), api.join("dead")
    api.pass_time(8, alive=[alive])
    last_seen = api.cluster("alive")["lastSeen"]
    api.restart(down_for=10 * LEASE)
    assert api.cluster("alive")["lastSeen"] == last_seen

    api.pass_time(LEASE - 1)
    assert health(api, "alive", "dead") == ["Ready", "Ready"]
    api.pass_time(2, alive=[alive])
    assert health(api, "alive", "dead") == ["Ready", "Unreachable"]


def test_a_stalled_process_blames_no_one(sqlite_api):
    sqlite_api.join("a")
    sqlite_api.clock.advance(3 * LEASE)
    sqlite_api.pass_time(4)
    assert health(sqlite_api, "a") == ["Ready"]


def test_a_member_heard_only_by_another_replica_stays_ready(database_url, serve):
    first, second = serve(database_url=database_url), serve(database_url=database_url)
    member = second.join("a")
    first.pass_time(3 * LEASE, alive=[member], replicas=[second])
    assert health(first, "a") == ["Ready"]
    assert first.cluster("a")["lastSeen"] == second.cluster("a")["lastSeen"]
    assert [first.core.leadership.leading, second.core.leadership.leading].count(True) == 1


def test_a_member_is_not_ready_until_it_has_reported(sqlite_api):
    member = SimulatedMember(sqlite_api, "a")
    member.try_join(sqlite_api.join_token(autoApprove=True))
    assert (health(sqlite_api, "a"), sqlite_api.query()["decisions"]) == (["NotReady"], [])
    member.open().report()
    assert health(sqlite_api, "a") == ["Ready"]


def test_a_flapping_member_changes_health_once(sqlite_api):
    api, member = sqlite_api, sqlite_api.join("a")
    seen = []
    for turn in range(12):
        member.report(healthy=turn % 2 == 1)
        api.pass_time(4, alive=[member])
        seen += health(api, "a")
    assert set(seen) == {"NotReady"}
    assert taints(api, "a") == ["cluster-registry/not-ready"]
    api.pass_time(LEASE / 2, alive=[member])
    assert health(api, "a") == ["Ready"]


def test_clock_skew_is_a_warning_and_not_ill_health(sqlite_api):
    member = sqlite_api.join("a")
    for skew in (3600, -3600):
        member.report(clockSkewSeconds=skew)
        assert (health(sqlite_api, "a"), conditions(sqlite_api, "a")) == (["Ready"], ["ClockSkew"])
    member.report(clockSkewSeconds=0)
    assert conditions(sqlite_api, "a") == []


def test_two_live_copies_raise_a_conflict_and_do_not_take_turns(api):
    original = api.join("a", {"claims": {"copy": "original"}})
    clone = SimulatedMember(api, "a", key=original.key).open()
    clone.report(claims={"copy": "clone"})

    api.pass_time(1.25 * LEASE, alive=[original, clone])
    assert (conditions(api, "a"), taints(api, "a")) == (["IdentityConflict"], ["cluster-registry/identity-conflict"])
    assert [each.heartbeat()["standing"] for each in (original, clone)] == ["Superseded", "Current"]
    assert original.post("report", original.report_request()).json()["code"] == "EpochSuperseded"
    assert api.cluster("a")["claims"] == {"copy": "clone"}
    assert clone.http.post("/v1/agent/leave").json()["code"] == "IdentityConflict"

    api.pass_time(LEASE + 4, alive=[original])
    assert (original.heartbeat()["standing"], health(api, "a")) == ("Vacant", ["Ready"])
    original.open().report()
    api.pass_time(LEASE + 4, alive=[original])
    assert (conditions(api, "a"), api.cluster("a")["claims"]) == ([], {"copy": "original"})


def test_a_rolling_update_raises_no_alarm(sqlite_api):
    old = sqlite_api.join("a")
    new = SimulatedMember(sqlite_api, "a", key=old.key).open()
    sqlite_api.pass_time(LEASE / 2, alive=[old, new])
    revision = sqlite_api.cluster("a")["revision"]
    sqlite_api.pass_time(2 * LEASE, alive=[new])
    assert (conditions(sqlite_api, "a"), sqlite_api.cluster("a")["revision"]) == ([], revision)


def test_most_of_a_fleet_going_quiet_is_known_before_any_is_marked(sqlite_api):
    members = [sqlite_api.join(f"m{number}") for number in range(5)]
    sqlite_api.pass_time(LEASE * 0.75, alive=members[:3])
    assert not sqlite_api.core.liveness.outage_detector().any_shared()
    sqlite_api.pass_time(LEASE * 0.75, alive=members[:2])
    assert sqlite_api.core.liveness.outage_detector().any_shared()
    assert health(sqlite_api, "m2") == ["Ready"]


def test_members_that_are_lost_one_by_one_are_no_shared_silence(sqlite_api):
    members = [sqlite_api.join(name) for name in "abc"]
    for alive in (members[1:], members[2:]):
        sqlite_api.pass_time(2 * LEASE, alive=alive)
    assert health(sqlite_api, "a", "b") == ["Unreachable", "Unreachable"]
    assert not sqlite_api.core.liveness.outage_detector().any_shared()
