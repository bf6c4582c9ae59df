"""The database's clock jumps, and is put right."""

import socket
import ssl
import time
from contextlib import closing, suppress
from functools import partial

import pytest

from registry.fleet import clock as clock_module
from registry.fleet.clock import SETTLING_SECONDS, Clock
from registry.fleet.retention import enforce_retention
from registry.identity.keyring import DAY, HOUR, YEAR
from registry.server.tls import ServerCertificate
from registry.store.tables import REPLICAS
from tests.fixtures.registry import LEASE, ServedRegistry


class SkewedClock(Clock):
    """The real clock, over a database whose time is wrong by `skew`. `advance` lets time pass for both."""

    skew = passed = 0

    def monotonic(self):
        return time.monotonic() + self.passed

    def time(self):
        return time.time() + self.passed

    def advance(self, seconds):
        self.passed += seconds

    def align(self, database_time, asked, answered):
        super().align(database_time + self.passed + self.skew, asked + self.passed, answered + self.passed)


@pytest.fixture
def api(tmp_path, monkeypatch):
    clock = SkewedClock()
    monkeypatch.setattr(clock_module, "time", clock)
    with closing(ServedRegistry(tmp_path / "data", clock)) as api:
        yield api


def set_skew(api, seconds):
    api.clock.skew = seconds
    for _ in range(2):
        api.on_loop(api.core.heartbeats.flush)


def keep_house(api):
    api.on_loop(partial(enforce_retention, api.core.fleet, log_seconds=DAY, audit_seconds=YEAR))
    api.on_loop(api.core.keyring.maintain)
    api.on_loop(api.core.join_tokens.prune)


def listed(api, what):
    return api.http.get(f"/v1/{what}").json()["items"]


def shake_hands(api, certificate):
    """As a client whose clock is right. Raises if it refuses the certificate."""
    certificate.refresh(api.core.keyring, api.clock)
    trust = ssl.create_default_context(cadata="".join(api.core.trust.certificates))
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(False)
    with (
        trust.wrap_socket(ends[0], server_hostname="localhost", do_handshake_on_connect=False) as client,
        certificate.context.wrap_socket(ends[1], server_side=True, do_handshake_on_connect=False) as server,
    ):
        for side in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        assert client.getpeercert()


@pytest.mark.parametrize("skew", [400 * DAY, -400 * DAY])
def test_a_jump_deletes_nothing_and_tls_goes_on(api, skew):
    api.join_token()
    certificate = ServerCertificate(api.settings.model_copy(update={"plain_http": False}))
    shake_hands(api, certificate)
    keys, tokens = ([each["id"] for each in listed(api, what)] for what in ("keys", "join-tokens"))
    issued_at, entries = api.core.trust.bundle().verify(api.core.trust.pin)[0].issued_at, len(listed(api, "audit"))

    set_skew(api, skew)
    assert abs(api.clock.now() - time.time() - skew) < 60
    api.add_set("made-meanwhile")
    keep_house(api)
    shake_hands(api, certificate)
    assert 0 <= api.core.trust.bundle().verify(api.core.trust.pin)[0].issued_at - issued_at < 60
    assert api.core.fleet.feed.floor == 0

    set_skew(api, 0)
    api.clock.advance(SETTLING_SECONDS)
    keep_house(api)
    shake_hands(api, certificate)
    assert len(listed(api, "audit")) == entries + 1
    assert [[each["id"] for each in listed(api, what)] for what in ("keys", "join-tokens")] == [keys, tokens]

    api.clock.advance(2 * DAY)
    written = api.core.fleet.revision
    keep_house(api)
    api.on_loop(api.core.fleet.follower.catch_up)
    assert api.core.fleet.feed.floor == written


def test_a_restart_into_a_jump_deletes_nothing_until_it_has_lasted(api):
    entries = listed(api, "audit")
    api.restart(down_for=400 * DAY)
    keep_house(api)
    assert listed(api, "audit") == entries
    api.clock.advance(SETTLING_SECONDS)
    keep_house(api)
    keep_house(api)
    assert [entry["action"] for entry in listed(api, "audit")] == ["rotate"]


def test_keys_made_while_the_clock_was_ahead_get_the_right_dates(api):
    set_skew(api, 400 * DAY)
    api.http.post("/v1/keys:rotate", json={"purpose": "ca", "immediately": True}).raise_for_status()
    successor = api.http.post("/v1/keys:rotate", json={"purpose": "signing"}).json()["id"]
    set_skew(api, 0)
    api.clock.advance(SETTLING_SECONDS)
    keep_house(api)
    shake_hands(api, ServerCertificate(api.settings.model_copy(update={"plain_http": False})))
    api.clock.advance(HOUR)
    assert api.core.keyring.active("signing").id == successor


def test_a_clock_that_is_reset_to_1970_for_hours_does_not_make_the_keys_expire(api):
    keys = listed(api, "keys")
    set_skew(api, DAY - time.time())
    api.clock.advance(2 * SETTLING_SECONDS)
    keep_house(api)
    set_skew(api, 0)
    shake_hands(api, ServerCertificate(api.settings.model_copy(update={"plain_http": False})))
    assert listed(api, "keys") == keys


def test_members_heard_while_the_clock_was_ahead_are_judged_on_time(api):
    set_skew(api, 400 * DAY)
    dead, returning = api.join("dead"), api.join("returning")
    access_token = api.core.agent_tokens.issue_access(dead.key.thumbprint(), 1, "run")
    api.pass_time(LEASE + 8, alive=[dead])
    assert [api.cluster(name)["health"] for name in ("dead", "returning")] == ["Ready", "Unreachable"]

    set_skew(api, 0)
    api.pass_time(8)
    assert api.cluster("dead")["health"] == "Ready"
    assert api.client(access_token).post("/v1/agent/heartbeat").status_code == 401
    returning.open()
    api.pass_time(LEASE, alive=[returning])
    assert [api.cluster(name)["health"] for name in ("dead", "returning")] == ["Unreachable", "Ready"]


def test_a_leader_that_died_before_the_clock_was_set_back_is_replaced_at_once(sqlite_api):
    api, now = sqlite_api, sqlite_api.clock.now()
    row = {"id": "killed", "started_at": now - DAY, "flushed_at": now + 40}
    api.on_loop(lambda: api.core.fleet.database.write(lambda connection: connection.execute(REPLICAS.insert(), row)))
    for _ in range(12):
        api.pass_time(4)
        assert api.core.leadership.leading
