"""No caller takes more than its share of the writer, the log or memory. The limits are made small; nothing is timed."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from uvicorn.config import HTTP_PROTOCOLS

from registry.delivery.rendering import Source
from registry.fleet import feed, follower, rate_limits, write_queue
from registry.fleet.rate_limits import TokenBuckets
from registry.fleet.write_queue import Flow, WriteQueue
from registry.server import connections, http_protocol
from registry.store import log
from registry.web import guard, pagination, requests
from testbed.http import checked
from testbed.processes import wait_until
from tests.api.wire import connect, head, rest_of

PLACEMENTS = "/v1/namespaces/shop/placements"
WORKS = "/v1/namespaces/shop/works"


@pytest.fixture
def limited(serve, monkeypatch):
    monkeypatch.setitem(HTTP_PROTOCOLS, "auto", http_protocol.LimitedHttpProtocol)
    return serve()


def issue(api, role):
    return checked(api.http.post("/v1/tokens", json={"name": role, "role": role})).json()


def claims(size, letter="x"):
    return {f"c{number}": letter * 100_000 for number in range(size // 100_000)}


@contextmanager
def writer_held(api):
    """Writes queue up meanwhile."""
    follower, held, release = api.core.fleet.follower, threading.Event(), threading.Event()
    fetch = follower.fetch

    def slow_fetch(connection, *, lock=False):
        if lock:
            held.set()
            release.wait(60)
        return fetch(connection, lock=lock)

    follower.fetch = slow_fetch
    try:
        yield lambda count: wait_until(lambda: len(api.core.fleet.writer._waiting) >= count, f"{count} writes")
    finally:
        release.set()


def unread(api, stack, request):
    reader = stack.enter_context(socket.socket())
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.settimeout(60)
    reader.connect(("127.0.0.1", api.settings.port))
    reader.sendall(request)
    return reader


def test_flows_take_turns_and_an_urgent_one_goes_first_but_cannot_starve_the_rest():
    queue, order = WriteQueue(), []
    costs = {"slow": 1, "quick": write_queue.TURN_SECONDS * 0.6, "urgent": 1}
    for name, count in (("slow", 3), ("quick", 3), ("urgent", 2)):
        for _ in range(count):
            queue.add(flow := Flow(name, urgent=name == "urgent"), flow)
    while queue:
        order.append((flow := queue.pop()).name)
        queue.count(flow, costs[flow.name])
    assert order == ["urgent", "slow", "quick", "quick", "urgent", "slow", "quick", "slow"]


def test_a_flow_that_writes_slowly_and_one_at_a_time_lets_later_arrivals_go_first():
    queue, slow, quick = WriteQueue(), Flow("slow"), Flow("quick")
    queue.add(slow, "first")
    queue.pop()
    queue.count(slow, 1)
    queue.add(slow, "second")
    queue.add(quick, "other")
    queue.begin_group()
    assert (queue.next_is_slow, queue.pop(), queue.next_is_slow, queue.pop()) == (False, "other", True, "second")


def test_a_write_waits_for_one_turn_of_a_flood(sqlite_api, monkeypatch):
    monkeypatch.setattr(write_queue, "TURN_SECONDS", 0)
    noisy, quiet = sqlite_api.user("scheduler"), sqlite_api.user("scheduler")
    with ThreadPoolExecutor(11) as threads, writer_held(sqlite_api) as until_waiting:
        flood = [threads.submit(noisy.put, f"{PLACEMENTS}/p{number}", json={}) for number in range(10)]
        until_waiting(10)
        other = threads.submit(quiet.put, f"{PLACEMENTS}/other", json={})
        until_waiting(11)
    revision = checked(other.result()).json()["revision"]
    assert sum(checked(each.result()).json()["revision"] < revision for each in flood) == 1


@pytest.mark.parametrize("caller", ["token", "member"])
def test_a_revocation_overtakes_the_waiting_writes_of_its_credential_and_stops_them(sqlite_api, caller):
    api, token, member = sqlite_api, issue(sqlite_api, "scheduler"), sqlite_api.join("a")
    team = api.client(token["token"])
    write, revoke = {
        "token": (lambda: team.put(f"{PLACEMENTS}/p", json={}), lambda: api.http.delete(f"/v1/tokens/{token['id']}")),
        "member": (lambda: member.http.post("/v1/agent/leave"), lambda: api.http.post("/v1/clusters/a:revoke")),
    }[caller]
    with ThreadPoolExecutor(6) as threads, writer_held(api) as until_waiting:
        flood = [threads.submit(write) for _ in range(5)]
        until_waiting(5)
        revoked = threads.submit(revoke)
        until_waiting(6)
    checked(revoked.result())
    assert {each.result().status_code for each in flood} == {401 if caller == "token" else 403}
    assert (api.http.get(PLACEMENTS).json()["items"], api.cluster("a")["name"]) == ([], "a")


def test_a_caller_past_its_part_of_the_log_or_audit_trail_is_refused_and_no_one_else(sqlite_api):
    api, budgets = sqlite_api, sqlite_api.registry.request_budgets
    budgets.agent_log, budgets.team_log = TokenBuckets(1, burst=50_000), TokenBuckets(1, burst=50_000)
    noisy, quiet, team = api.join("noisy"), api.join("quiet"), api.user("admin", clusterSets=["default"])
    noisy.report(claims=claims(100_000))
    with pytest.raises(Exception, match="added too much to the change log"):
        noisy.report(claims={})
    assert noisy.heartbeat()["standing"] == "Current"
    quiet.report(claims={"a": "b"})

    patches = [team.patch("/v1/clusters/noisy", json={"labels": {"n": value}}).status_code for value in "12"]
    assert patches == [200, 429]
    assert [api.patch("noisy", labels={"n": value})["labels"]["n"] for value in "34"] == ["3", "4"]
    checked(team.post("/v1/clusters/noisy:revoke"))

    budgets.audit, team = TokenBuckets(0.001, burst=50), api.user("scheduler")
    checked(team.put(f"{PLACEMENTS}/first", json={}))
    assert "added too much to the audit trail" in team.put(f"{PLACEMENTS}/second", json={}).json()["detail"]


def test_the_log_is_kept_within_its_size_and_read_in_batches_of_bounded_size(database_url, serve, monkeypatch):
    monkeypatch.setattr(feed, "_RECENT_BYTES", 500_000)
    monkeypatch.setattr(log, "_COMPACTION_STEP_BYTES", 1)
    api = serve(database_url=database_url, log_retention_mib=2)
    fleet, start = api.core.fleet, api.core.fleet.revision

    def write(letters):
        for letter in letters:
            api.declare("a", claims=claims(100_000, letter))

    write("abcdef")
    batches, since = [], start
    while since < fleet.revision:
        changes, since = api.on_loop(lambda since=since: fleet.feed.read(since, ["Cluster"]))
        batches.append([change.new.claims["c0"][0] for change in changes])
    assert batches == [[letter] for letter in "abcdef"]

    def log_bytes():
        return api.on_loop(lambda: fleet.database.read(lambda connection: log.bytes_after(connection, 0)))

    write("ghijklmnop")
    wait_until(lambda: log_bytes() <= 2 << 20, "the log to shrink")
    assert log_bytes() > 1_500_000
    assert api.http.get("/v1/watch", params={"since": start}).status_code == 410


def test_a_replica_that_lacks_too_many_bytes_loads_the_objects_instead(sqlite_api, monkeypatch):
    fleet = sqlite_api.core.fleet
    behind = follower.LogFollower(fleet._view, fleet.feed, fleet.database)
    behind._mark = fleet.follower._mark
    checked(sqlite_api.http.post("/v1/clusters:import", json={"items": [{"name": f"c{n}"} for n in range(20)]}))
    assert len(sqlite_api.on_loop(lambda: fleet.database.read(behind.fetch)).changes) == 20
    monkeypatch.setattr(follower, "_MAX_REPLAY_BYTES", 1000)
    assert len(sqlite_api.on_loop(lambda: fleet.database.read(behind.fetch)).snapshot["Cluster"]) == 20


@pytest.mark.parametrize("path", ["/v1/clusters", "/v1/watch?since={since}"])
def test_unread_replies_hold_up_their_own_caller_alone_and_arrive_whole_in_the_end(limited, path):
    api, since = limited, limited.core.fleet.revision
    for name in "abcdefgh":
        api.declare(name, claims=claims(1_000_000))
    budget, token = api.registry.request_budgets.replies, issue(api, "viewer")
    budget.per_caller, most, add = 1, [0], budget.add
    budget.add = lambda actor, size: (add(actor, size), most.append(budget.held_by(f"token:viewer:{token['id']}")))
    with ExitStack() as stack:
        request = head(f"GET {path.format(since=since)}", token["token"])
        readers = [unread(api, stack, request) for _ in range(4)]
        wait_until(lambda: max(most), "a reply to be held")
        assert len(api.user("viewer").get("/v1/clusters").json()["items"]) == 8
        checked(api.client(token["token"]).get("/v1/whoami"))

        def read_to_the_last_cluster(reader):
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            letters = 0
            while letters < 8_000_000:
                more = reader.recv(1 << 20)
                assert more
                letters += more.count(b"x")

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(read_to_the_last_cluster, readers))
    assert max(most) < 9_000_000
    wait_until(lambda: budget.total == 0, "all to be given back")


def test_a_large_reply_to_a_write_is_dropped_once_far_too_much_is_unread(limited):
    limited.declare("a", claims=claims(100_000))
    budget = limited.registry.request_budgets.replies
    budget.add("others", budget.in_all)
    checked(limited.http.patch("/v1/clusters/a", json={"labels": {"n": "1"}}))
    budget.add("others", budget.in_all)
    assert limited.http.patch("/v1/clusters/a", json={"labels": {"n": "2"}}).json()["code"] == "ReplyDropped"
    assert limited.core.cluster_index.clusters["a"].labels == {"n": "2"}


def test_a_scrape_that_finds_no_room_for_its_reply_is_answered_later(sqlite_api, monkeypatch):
    budget, answers = sqlite_api.registry.request_budgets.replies, iter([False])
    monkeypatch.setattr(guard, "LARGE_REPLY_BYTES", 100)
    # Only the guard gives `times`, when it has the reply.
    budget.has_room = lambda actor, times=None: next(answers, True) if times else True
    assert "cluster_registry_revision" in checked(sqlite_api.http.get("/metrics", timeout=20)).text
    assert list(answers) == []


@pytest.mark.parametrize(("method", "verb"), [("PUT", ""), ("POST", ":preview")])
def test_works_that_are_slow_to_check_take_one_thread_of_the_pool(sqlite_api, monkeypatch, method, verb):
    api, noisy, release, checking, check = sqlite_api, sqlite_api.user("scheduler"), threading.Event(), [], Source.check

    def slow_check(source):
        if source.name == "slow":
            checking.append(source)
            release.wait(60)
        check(source)

    monkeypatch.setattr(Source, "check", slow_check)
    checked(noisy.put(f"{PLACEMENTS}/all", json={}))
    spec = {"placement": "all", "manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}}]}
    with ThreadPoolExecutor(3) as threads, ExitStack() as stack:
        stack.callback(release.set)
        flood = [threads.submit(noisy.request, method, f"{WORKS}/slow{verb}", json=spec) for _ in range(3)]
        wait_until(lambda: checking and sum(api.registry.request_budgets._open.values()) == 3, "all to arrive")
        checked(api.http.put(f"{WORKS}/other", json=spec))
        assert len(checking) == 1
    assert [each.result().status_code for each in flood] == [200] * 3


def test_a_body_counts_until_it_is_answered_and_open_requests_are_limited(sqlite_api, monkeypatch):
    api, budget = sqlite_api, sqlite_api.registry.request_budgets.bodies
    budget.per_caller, body, team = 15_000, b"{}".ljust(10_000), api.user("scheduler")
    monkeypatch.setattr(rate_limits, "MAX_OPEN_REQUESTS", 4)
    with ThreadPoolExecutor(4) as threads, writer_held(api) as until_waiting:
        puts = [threads.submit(team.put, f"{PLACEMENTS}/p{number}", content=body) for number in range(4)]
        until_waiting(2)
        wait_until(lambda: sum(api.core.fair_queue._waiting.values()) == 2, "two bodies to wait")
        assert budget.total == 20_000
        assert "already being served" in team.get(PLACEMENTS).json()["detail"]
        checked(api.http.post("/v1/placements:query", content=body))
    assert [each.result().status_code for each in puts] == [200] * 4
    assert budget.total == 0


def test_an_address_is_limited_only_in_connections_that_have_not_authenticated(limited, monkeypatch):
    monkeypatch.setattr(connections, "MAX_ANONYMOUS_PER_ADDRESS", 2)
    monkeypatch.setattr(http_protocol, "MAX_KEPT_PER_CALLER", 3)
    token = issue(limited, "viewer")["token"]
    with ExitStack() as stack:

        def ask(connection=None, path="/v1/whoami", token=token):
            connection = connection or stack.enter_context(connect(limited.settings.port))
            connection.sendall(head(f"GET {path}", token))
            return connection, connection.recv(10_000)

        def three_strangers():
            return [ask(path="/healthz", token=None)[0] for _ in range(3)]

        assert all(b"200 OK" in ask(each, "/healthz", None)[1] for each in three_strangers())

        http_protocol._connections_of(limited._server.config)._is_proxy = lambda address: False
        known = [ask()[0] for _ in range(3)]
        assert b"connection: close" in ask()[1]
        oldest, *newer = three_strangers()
        assert rest_of(oldest) == b""
        assert all(b"200 OK" in ask(each, "/healthz", None)[1] for each in known + newer)


def test_a_page_that_takes_too_long_is_cut_short_and_the_next_goes_on(sqlite_api, monkeypatch):
    monkeypatch.setattr(pagination, "_PAGE_SECONDS", -1)
    for name in "ab":
        sqlite_api.declare(name)
    first = sqlite_api.http.get("/v1/rooms").json()
    second = sqlite_api.http.get("/v1/rooms", params={"continue": first["continue"]}).json()
    assert [[item["name"] for item in page["items"]] for page in (first, second)] == [["a"], ["b"]]
    assert second["continue"] is None


def test_a_body_of_too_many_values_is_refused_before_they_are_built(sqlite_api, monkeypatch):
    monkeypatch.setattr(requests, "MAX_JSON_VALUES", 20_000)
    monkeypatch.setattr(requests, "MAX_YAML_NODES", 20_000)
    for content_type in ("application/json", "application/yaml"):
        for count, status in ((19_990, 200), (20_000, 422)):
            body = b'{"clusters":[%b"a"]}' % (b'"a",' * count)
            reply = sqlite_api.http.post("/v1/placements:query", content=body, headers={"Content-Type": content_type})
            assert (reply.status_code, "more than 20000" in reply.text) == (status, status == 422)


@pytest.mark.parametrize("size", [10, 300_000])
def test_replies_to_pipelined_requests_arrive_whole_and_in_order(limited, size):
    limited.declare("a", claims=claims(size))
    asked = [head("GET /v1/clusters/a", limited.admin_token), head("GET /v1/clusters/b", limited.admin_token)] * 20
    with connect(limited.settings.port, b"".join(asked) + head("GET /healthz", Connection="close")) as connection:
        replies = rest_of(connection).split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"404"] * 20 + [b"200"]
    assert {reply.partition(b"\r\n\r\n")[2] for reply in replies[:-1:2]} == {limited.http.get("/v1/clusters/a").content}
