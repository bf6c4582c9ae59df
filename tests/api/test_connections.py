"""No client holds a connection or its memory by sending, or reading, slowly or without end."""

import socket
import time

import pytest
from uvicorn.config import HTTP_PROTOCOLS

from registry.server import http_protocol
from testbed.processes import wait_until
from tests.api.wire import connect, head, problem_in, rest_of


@pytest.fixture
def api(serve, monkeypatch):
    monkeypatch.setitem(HTTP_PROTOCOLS, "auto", http_protocol.LimitedHttpProtocol)
    return serve()


@pytest.fixture
def hurried(api, monkeypatch):
    return lambda: monkeypatch.setattr(http_protocol, "STALL_SECONDS", 0.2)


def exchange(api, request):
    with connect(api.settings.port, request) as connection:
        return rest_of(connection)


def test_a_request_that_stalls_is_ended(api, hurried):
    hurried()
    query = head("POST /v1/placements:query", api.admin_token, Content_Length=99)
    for request in (b"GET /hea", query, query + b"{", head("POST /v1/agent/join", Transfer_Encoding="chunked")):
        assert problem_in(exchange(api, request)) == (408, "RequestTimeout"), request
    assert exchange(api, b"") == exchange(api, b"\r\n") == b""
    refused = exchange(api, head("POST /v1/tokens", Content_Length=99))
    assert (refused.count(b"HTTP/1.1"), problem_in(refused)) == (1, (401, "Unauthenticated"))


def test_a_trickle_does_not_put_off_the_end(api, hurried):
    hurried()
    with connect(api.settings.port, b"GET /") as connection, pytest.raises(ConnectionError):
        for _ in range(3000):
            connection.sendall(b"a")
            time.sleep(0.01)


def test_a_slow_body_is_awaited_while_it_makes_progress(api, monkeypatch):
    monkeypatch.setattr(http_protocol, "STALL_SECONDS", 2)
    monkeypatch.setattr(http_protocol, "MIN_PROGRESS_BYTES", 1)
    body = b"{}".ljust(25)
    query = head("POST /v1/placements:query", api.admin_token, Content_Length=len(body), Connection="close")
    with connect(api.settings.port, query) as connection:
        for byte in body:
            time.sleep(0.1)
            connection.sendall(bytes([byte]))
        assert b"200 OK" in rest_of(connection)


def test_a_watch_that_follows_a_refused_body_is_not_taken_for_idle(api):
    open_connections = api._server.server_state.connections
    before = set(open_connections)
    with connect(api.settings.port, head("POST /v1/tokens", Content_Length=2)) as watch, watch.makefile("rb") as lines:
        assert b"401" in next(lines)
        [connection] = open_connections - before
        watch.sendall(b"{}" + head("GET /v1/watch", api.admin_token))
        assert any(b"200 OK" in line for line in lines)
        assert connection.timeout_keep_alive_task is None


def test_a_quiet_watch_and_an_idle_connection_are_not_stalls(api, hurried):
    hurried()
    with (
        connect(api.settings.port, head("GET /v1/watch", api.admin_token)) as watch,
        connect(api.settings.port, head("GET /healthz")) as idle,
    ):
        assert exchange(api, b"") == exchange(api, b"") == b""
        idle.sendall(head("GET /healthz", Connection="close"))
        assert rest_of(idle).count(b"200 OK") == 2
        api.declare("late")
        assert any(b'"late"' in line for line in watch.makefile("rb"))


def test_a_head_is_limited_and_what_is_not_http_is_a_problem(api):
    assert b"200 OK" in exchange(api, head("GET /healthz", Cookie="a" * 65_000, Connection="close"))
    assert problem_in(exchange(api, head("GET /healthz", Cookie="a" * 66_000))) == (431, "HeadTooLarge")
    assert problem_in(exchange(api, b"GET /" + b"a" * 66_000)) == (431, "HeadTooLarge")
    assert problem_in(exchange(api, b"hello\r\n\r\n")) == (400, "BadRequest")


def test_requests_may_be_pipelined_but_not_piled_up(api):
    last = head("GET /healthz", Connection="close")
    assert exchange(api, head("GET /healthz") * 50 + last).count(b"200 OK") == 51
    assert exchange(api, head("GET /healthz") * 500 + last).count(b"200 OK") <= http_protocol.MAX_PIPELINED


def test_a_reply_that_is_not_read_is_dropped(api, hurried):
    for name in "abcdefgh":
        api.declare(name, claims={f"c{number}": "x" * 100_000 for number in range(10)})
    open_connections = api._server.server_state.connections
    before = set(open_connections)
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect(("127.0.0.1", api.settings.port))
        [connection] = wait_until(lambda: open_connections - before, "the connection")
        hurried()
        reader.sendall(head("GET /v1/clusters", api.admin_token))
        wait_until(lambda: connection not in open_connections, "the reader to be dropped")
        assert reader.recv(15) == b"HTTP/1.1 200 OK"


def test_an_offer_to_upgrade_never_costs_a_request_its_body(api):
    # As Java's client and `curl --http2` make over plain HTTP. Read as empty, this would choose every cluster.
    offer, body = {"Connection": "Upgrade, close", "Upgrade": "h2c"}, b'{"labelSelector": "env=prod"}'
    put = head("PUT /v1/namespaces/shop/placements/web", api.admin_token, Content_Length=len(body), **offer)
    reply = exchange(api, put + body)
    assert api.http.get("/v1/placements").json()["items"] == []
    assert problem_in(reply) == (400, "BadRequest")
    assert b"200 OK" in exchange(api, head("GET /healthz", **offer))
