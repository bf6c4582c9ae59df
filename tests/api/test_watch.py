"""The watch: every change once and in order, wherever and whenever it resumes."""

import json
import socket
from itertools import islice

from registry.fleet.retention import enforce_retention
from registry.web import streams
from testbed.processes import wait_until


def events_of(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def watch(client, count, headers=None, **params):
    with client.stream("GET", "/v1/watch", params=params, headers=headers) as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        return list(islice(events_of(response), count))


def brief(events):
    return [(event["type"], event["object"]["name"]) for event in events]


def revision(api):
    return api.http.get("/v1/clusters").json()["revision"]


def test_it_resumes_across_a_restart_and_on_another_replica(database_url, serve):
    first = serve(database_url=database_url)
    start = revision(first)
    names = [f"c{number:03}" for number in range(250)]
    first.http.post("/v1/clusters:import", json={"items": [{"name": name} for name in names]})
    seen = watch(first.http, 120, since=start)
    first.restart()
    seen += watch(first.http, 110, since=seen[-1]["revision"])
    second = serve(database_url=database_url)
    first.http.delete("/v1/clusters/c000")
    seen += watch(second.http, 21, {"Last-Event-ID": str(seen[-1]["revision"])}, since=start)
    assert brief(seen) == [*(("ADDED", name) for name in names), ("DELETED", "c000")]
    assert [event["revision"] for event in seen] == list(range(start + 1, start + 252))


def test_leaving_the_selector_or_the_callers_sets_is_a_deletion_live_and_replayed(api):
    api.add_set("hidden")
    team, start = api.user("viewer", clusterSets=["default"]), revision(api)
    params = {"since": start, "kind": "Cluster", "labelSelector": "env=prod"}
    with team.stream("GET", "/v1/watch", params=params) as response:
        api.declare("theirs", clusterSet="hidden", labels={"env": "prod"})
        api.declare("a", labels={"env": "dev"})
        api.add_set("another")
        for labels in ({"env": "prod"}, {"more": "1"}, {"env": "dev"}, {"env": "prod"}):
            api.patch("a", labels=labels)
        api.declare("a", clusterSet="hidden")
        live = list(islice(events_of(response), 5))
    assert [event["type"] for event in live] == ["ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED"]
    assert "hidden" not in json.dumps(live)
    api.restart()
    assert watch(team, 5, **params) == live


def test_a_compacted_or_unknown_revision_is_gone(api):
    start = revision(api)
    api.declare("old")
    api.clock.advance(3601)
    kept = revision(api)
    api.declare("new")
    api.on_loop(lambda: enforce_retention(api.core.fleet, log_seconds=3600, audit_seconds=3600))
    for since in (start, kept + 1000):
        response = api.http.get("/v1/watch", params={"since": since})
        assert (response.status_code, response.json()["code"]) == (410, "Expired")
    assert brief(watch(api.http, 1, since=kept)) == [("ADDED", "new")]
    assert [entry["name"] for entry in api.http.get("/v1/audit").json()["items"]] == ["new"]


def test_it_sends_keep_alives_and_ends_with_its_token(sqlite_api):
    issued = sqlite_api.http.post("/v1/tokens", json={"name": "t", "role": "viewer"}).json()
    with sqlite_api.client(issued["token"]).stream("GET", "/v1/watch") as response:
        lines = response.iter_lines()
        assert next(lines) == ": keep-alive"
        sqlite_api.http.delete(f"/v1/tokens/{issued['id']}")
        sqlite_api.declare("a")
        assert not any(line.startswith("data") for line in lines)


def test_a_reader_that_does_not_read_is_dropped(sqlite_api, monkeypatch):
    monkeypatch.setattr(streams, "SLOW_READER_SECONDS", 0.2)
    watchers = sqlite_api.registry.open_watches
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect(("127.0.0.1", sqlite_api.settings.port))
        reader.sendall(
            f"GET /v1/watch HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {sqlite_api.admin_token}\r\n\r\n".encode()
        )
        wait_until(watchers.total, "the watch to open")
        for number in range(12):
            sqlite_api.declare("a", claims={f"c{n}": f"{number % 10}" * 100_000 for n in range(10)})
        wait_until(lambda: not watchers, "the reader to be dropped")
