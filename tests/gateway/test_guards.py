"""What neither a caller, a member nor the registry can make the other two do.

Agents dial one replica and callers use the other, so every request also crosses a link between processes.
"""

import asyncio
import gzip
import itertools
import socket
import ssl
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from claims_agent.gateway.api_server import ApiServerProxy
from claims_agent.kube.api import KubeApi
from registry.cli import member_reads
from registry.client import Client, RegistryError
from registry.client.tunnel import multiplexer
from registry.gateway import proxy, tunnels
from registry.gateway.records import TUNNEL, USAGE
from registry.identity.callers import User
from registry.schema.gateway import TUNNEL_PATH, UPGRADE
from registry.schema.limits import KIB, MIB
from registry.server.settings import Settings
from registry.web import proxying
from testbed.processes import wait_until
from tests.agent.servers import Server, kubeconfig
from tests.fixtures.registry import ManualClock
from tests.gateway.harness import Tunnel, UpgradingRegistry

OK = [(b":status", b"200"), (b"content-type", b"application/json")]
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    directory, clock = tmp_path_factory.mktemp("data"), ManualClock()
    both = [UpgradingRegistry(directory, clock) for _ in range(2)]
    yield both
    for each in both:
        each.close()


@pytest.fixture
def api(replicas):
    return replicas[0]


@pytest.fixture
def join(replicas, monkeypatch):
    """`join(handler)` gives a new member whose tunnel is at the other replica."""
    monkeypatch.setattr(proxying, "RECHECK_SECONDS", 0.05)
    with ExitStack() as stack:

        def join(handler, **token):
            member = replicas[0].join(f"member-{next(NUMBERS)}", {"gateway": True}, **token)
            member.url, member.tunnel = f"/v1/clusters/{member.name}/proxy", Tunnel(replicas[1], member, handler)
            stack.callback(member.tunnel.close)
            return member

        yield join


def answering(head=OK, body=b"{}"):
    async def answer(stream):
        await stream.write_head(head)
        await stream.write(body)
        await stream.write_end()

    return answer


async def watching(stream):
    await stream.write_head(OK)
    await stream.write(b"first\n")
    await asyncio.Future()


@pytest.fixture
def api_server(tmp_path):
    """The agent's real handler, in front of a server that notes each request. After a 101 it echoes."""
    seen = []

    def answer(request):
        seen.append(request)
        if "/echo" in request.path:
            request.wfile.write(
                b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\nhi"
            )
            while data := request.rfile.read1():
                request.wfile.write(data)
        else:
            request.reply({}, 401 if request.path.endswith("/expired") else 200)

    with Server(answer) as server:
        kube = KubeApi.connect(kubeconfig(tmp_path, f"{server.url}/prefix", {"token": "the-agents-own"}))
        yield SimpleNamespace(seen=seen, serve=ApiServerProxy(kube.transport).serve)


def test_the_api_server_learns_of_the_caller_only_what_its_token_says(api, join, api_server):
    heads = []

    async def serve(stream):
        heads.append(stream.head)
        await api_server.serve(stream)

    member = join(serve)
    request = {"name": "zoë", "role": "scheduler", "namespaces": ["shop", "batch"]}
    token = api.http.post("/v1/tokens", json=request).json()["token"]
    forged = {
        "Impersonate-User": "system:admin",
        "Impersonate-Group": "system:masters",
        "Impersonate-Extra-Scopes": "all",
        "X-Remote-User": "root",
        "Cookie": f"session={token}",
        "Gateway-User": "root",
        "Gateway-Cluster": "another",
        "Sec-WebSocket-Protocol": f"base64url.bearer.authorization.k8s.io.{token}, v5.channel.k8s.io",
    }
    reply = api.client(token).get(f"{member.url}/api/v1/pods/a%2Fb?labelSelector=a%3Db", headers=forged)

    assert (reply.status_code, "--as is ignored" in reply.headers["Warning"]) == (200, True)
    [seen] = api_server.seen
    assert seen.path == "/prefix/api/v1/pods/a%2Fb?labelSelector=a%3Db"
    usual = ("host", "accept", "accept-encoding", "user-agent")
    assert [
        (name, value.encode("latin-1").decode()) for name, value in seen.headers.items() if name.lower() not in usual
    ] == [
        ("authorization", "Bearer the-agents-own"),
        ("impersonate-user", "cluster-registry:zoë"),
        ("impersonate-group", "cluster-registry:role:scheduler"),
        ("impersonate-group", "cluster-registry:namespace:batch"),
        ("impersonate-group", "cluster-registry:namespace:shop"),
        ("sec-websocket-protocol", "v5.channel.k8s.io"),
    ]
    assert token not in repr(heads)
    assert api.http.get(f"{member.url}/expired").status_code == 503
    assert api.http.get(f"{member.url}/api/%2e%2e/%2e%2e/other").status_code == 400
    assert proxy.kubernetes_name(User("ci", "oidc:ci", "viewer")) == "oidc:ci"


def test_the_agent_does_not_rely_on_the_registrys_checks(replicas, join, api_server):
    member, holder = join(api_server.serve), replicas[1]

    def status_for(**changes):
        fields = {":method": "GET", ":path": "/api", "gateway-user": "a", "gateway-role": "viewer"} | changes

        async def send():
            head = [(name.encode(), value.encode()) for name, value in fields.items()]
            stream = await holder.registry.tunnels.open(member.name, head, end=True)
            status = dict(await stream.read_head())[b":status"]
            stream.close()
            return int(status)

        return holder.on_loop(send)

    for path in ("http://127.0.0.1:1/", "//127.0.0.1:1/", "@127.0.0.1:1/", "/../other", "/a HTTP/1.1\r\nx: y", ""):
        assert status_for(**{":path": path}) == 400, path
    assert status_for(**{":method": "CONNECT"}) == status_for(**{":method": "HEAD", ":path": ""}) == 400
    for header, value in [
        ("gateway-user", ""),
        ("gateway-user", "admin "),
        ("gateway-user", "a\r\nImpersonate-Group: system:masters"),
        ("gateway-role", "system:masters"),
        ("gateway-namespaces", "shop,system:masters"),
    ]:
        assert status_for(**{header: value}) == 403, value
    assert api_server.seen == []

    smuggled = {"impersonate-group": "system:masters", "authorization": "Bearer x", "host": "127.0.0.1:1"}
    assert status_for(**{"gateway-user": "system:admin", ":authority": "127.0.0.1:1", **smuggled}) == 200
    headers = api_server.seen[0].headers
    assert [headers.get_all(name) for name in ("impersonate-user", "impersonate-group", "authorization")] == [
        ["cluster-registry:system:admin"],
        ["cluster-registry:role:viewer"],
        ["Bearer the-agents-own"],
    ]


def test_an_upgraded_connection_carries_any_bytes_both_ways_until_its_token_is_deleted(api, join, api_server):
    member = join(api_server.serve)
    issued = api.http.post("/v1/tokens", json={"name": "t", "role": "viewer"}).json()
    upgrade = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}
    with api.client(issued["token"]).stream(
        "POST", f"{member.url}/echo?command=sh&command=secret", headers=upgrade
    ) as reply:
        assert (reply.status_code, reply.headers["Upgrade"]) == (101, "SPDY/3.1")
        connection, sent, received = reply.extensions["network_stream"], bytes(range(256)) * 4 * KIB, b""
        threading.Thread(target=connection.write, args=(sent,)).start()
        while len(received) < len(sent) + 2:
            received += connection.read(MIB, 60)
        assert received == b"hi" + sent

        api.http.delete(f"/v1/tokens/{issued['id']}")
        assert connection.read(1, 60) == b""
    wait_until(lambda: not member.tunnel.multiplexer.streams, "the agent to close its end")
    [entry] = api.http.get("/v1/audit", params={"kind": "Gateway", "name": member.name}).json()["items"]
    assert (entry["actor"], entry["action"], entry["detail"]) == (f"token:t:{issued['id']}", "connect", "/echo sh")


def test_a_members_reply_is_no_page_sets_no_cookie_and_leads_nowhere(api, join):
    heads = []

    async def answer(stream):
        await answering(heads.pop(), b"<script>alert(1)</script>")(stream)

    member = join(answer)

    def reply_to(status, *headers):
        heads.append([(b":status", status), *headers])
        return api.http.get(f"{member.url}/x")

    harmful = [(name, b"x") for name in (b"set-cookie", b"location", b"refresh", b"link", b"www-authenticate")]
    harmful += [(b"access-control-allow-origin", b"*"), (b"x-accel-redirect", b"/"), (b"etag", b"a\r\nset-cookie: b")]
    for content_type in (b"text/html", b"image/svg+xml", b"text/javascript", b"text/plain; a=b, text/html"):
        reply = reply_to(b"200", (b"content-type", b"text/plain"), (b"content-type", content_type), *harmful)
        assert (reply.status_code, reply.headers.get_list("Content-Type")) == (200, ["application/octet-stream"])
        assert not any(name.decode() in reply.headers for name, _ in harmful)
        assert reply.headers["Content-Security-Policy"].startswith("sandbox;")
        assert (reply.headers["X-Content-Type-Options"], reply.headers["Content-Disposition"]) == (
            "nosniff",
            "attachment",
        )
    for status in (b"301", b"302", b"307", b"999", b"abc"):
        reply = reply_to(status, (b"location", b"/console"))
        assert (reply.status_code, reply.json()["kind"], "Location" in reply.headers) == (502, "Status", False)
    assert reply_to(b"200", (UPGRADE, b"accepted")).json()["reason"] == "ReplyRefused"
    assert (reply_to(b"304").content, reply_to(b"418").status_code) == (b"", 418)


def test_a_slow_reader_holds_back_its_own_stream_and_nothing_else(api, join):
    written = []

    async def flood(stream):
        if b"/flood" not in dict(stream.head)[b":path"]:
            return await answering()(stream)
        await stream.write_head(OK)
        for _ in range(1024):
            await stream.write(bytes(64 * KIB))
            written.append(64 * KIB)
        return await stream.write_end()

    member = join(flood)
    with api.http.stream("GET", f"{member.url}/flood") as slow:

        def has_stalled():
            before = sum(written)
            for _ in range(5):
                assert api.http.get(f"{member.url}/other").json() == {}
                assert member.heartbeat()["standing"] == "Current"
            return before == sum(written) > 0

        wait_until(has_stalled, "the member to be held back")
        assert sum(written) < 16 * MIB  # Mostly in the kernel's buffers.
        assert sum(map(len, slow.iter_raw())) == 64 * MIB


@pytest.mark.parametrize("change", ["revoke", "remove", "move", "restart"])
def test_streams_are_cut_when_the_cluster_is_no_longer_the_callers_to_reach(api, join, change):
    member = join(watching)
    api.add_set("elsewhere")
    team = api.user("viewer", clusterSets=["default"])
    with team.stream("GET", f"{member.url}/watch") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        {
            "revoke": lambda: api.http.post(f"/v1/clusters/{member.name}:revoke"),
            "remove": lambda: api.http.delete(f"/v1/clusters/{member.name}"),
            "move": lambda: api.patch(member.name, clusterSet="elsewhere"),
            "restart": member.open,
        }[change]()
        with pytest.raises(httpx.RemoteProtocolError):  # Not a clean end, which a list's reader would take for all.
            next(lines)
    assert member.tunnel.ended.wait(60)
    if change != "restart":
        assert team.get(f"{member.url}/api").status_code == (403 if change == "revoke" else 404)
    api.on_loop(api.registry.tunnels.prune)
    assert (member.name in api.core.fleet.table(USAGE)) == (change != "remove")


def test_each_use_is_audited_and_a_repeated_read_of_nothing_sensitive_once_an_hour(api, join):
    member, pod = join(answering()), "/api/v1/namespaces/shop/pods/a"

    def entries():
        items = api.http.get("/v1/audit", params={"kind": "Gateway", "name": member.name}).json()["items"]
        return [f"{each['action']} {each['detail']}" for each in reversed(items)]

    def added_by(method, path, **options):
        before = len(entries())
        for _ in range(2):
            assert api.http.request(method, member.url + path, **options).status_code == 200
        return entries()[before:]

    assert added_by("GET", f"{pod}?secret=1") == [f"get {pod}"]
    assert added_by("GET", pod) == []
    api.clock.advance(proxy.REPEAT_SECONDS)
    assert added_by("GET", pod) == [f"get {pod}"]
    for path in ("/api/v1/namespaces/shop/secrets/a", "/api/v1/secrets", f"{pod}/log", f"{pod}/proxy/shut-down"):
        assert added_by("GET", path) == [f"get {path}"] * 2
    assert added_by("GET", "/api/v1/%73ecrets") == ["get /api/v1/secrets"] * 2
    for headers in ({}, {"Connection": "Upgrade", "Upgrade": "websocket"}):
        assert added_by("DELETE", pod, headers=headers) == [f"delete {pod}"] * 2
    assert added_by("GET", "/" + "x" * 5000) == ["get /" + "x" * 511]


def test_a_gateway_token_passes_only_its_own_clusters_gateway_and_ends_with_its_parent(api, join):
    ours, other = join(watching), join(answering())
    parent = api.http.post("/v1/tokens", json={"name": "parent", "role": "admin"}).json()
    [issued] = api.client(parent["token"]).post("/v1/gateway-tokens", json={"clusters": [ours.name]}).json()["items"]
    client = api.client(issued["token"])
    for path in (f"{other.url}/api", f"/v1/clusters/{ours.name}", "/v1/whoami", "/apis", "/metrics", TUNNEL_PATH):
        assert client.get(path).status_code == 403, path
    with client.stream("GET", f"{ours.url}/watch") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        api.http.delete(f"/v1/tokens/{parent['id']}")
        with pytest.raises(httpx.RemoteProtocolError):
            next(lines)
    assert client.get(f"{ours.url}/api").status_code == 401


def test_a_member_whose_reply_has_no_end_fails_alone_when_many_are_asked(api, join, monkeypatch):
    async def endless(stream):
        await stream.write_head(OK)
        while True:
            await stream.write(bytes(64 * KIB))

    def compressed(body):
        return answering([*OK, (b"content-encoding", b"gzip")], gzip.compress(body))

    monkeypatch.setattr(member_reads, "_MAX_REPLY_BYTES", MIB)
    honest = compressed(b'{"resources": [{"name": "pods"}], "items": [{}]}')
    members = [join(handler) for handler in (endless, compressed(bytes(2 * MIB)), honest)]
    with Client(api.url, api.admin_token) as client:
        clusters = [client.get_cluster(member.name) for member in members]
        answers = member_reads.ask_all(
            client.to_async(), clusters, member_reads.Query("pods", None, {}, False, None), 60
        )
    too_large = ("the reply has more than 1,048,576 bytes", 0)
    assert [(each.failure, len(each.rows)) for each in answers] == [too_large, too_large, (None, 1)]


def test_a_member_that_floods_its_tunnel_and_reads_nothing_is_cut_off():
    flooder = multiplexer.Multiplexer(1, answering())
    flooder.h2.receive_data(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    for _ in range(1000):
        flooder.h2.ping(bytes(8))
    pings, reads = flooder.h2.data_to_send(), itertools.count()

    class Flooding:
        async def read(self):
            assert next(reads) < 100
            return pings

        async def write(self, _):
            await asyncio.Future()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(multiplexer, "_MAX_UNSENT_BYTES", 64 * KIB)
        asyncio.run(multiplexer.Multiplexer(1).run(Flooding()))
    assert next(reads) > 3  # It ended for what had piled up, and not at once for a fault in the frames.


def test_one_caller_cannot_take_all_of_a_clusters_streams(api, join, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_STREAMS_PER_CLUSTER", 4)
    member, other = join(watching), api.user("viewer")
    with ExitStack() as stack:
        statuses = [
            stack.enter_context(caller.stream("GET", f"{member.url}/watch")).status_code
            for caller in (api.http, api.http, api.http, other)
        ]
        assert statuses == [200, 200, 429, 200]
        wait_until(lambda: "cluster_registry_gateway_requests 3.0" in api.http.get("/metrics").text, "the gauge")
    wait_until(lambda: not member.tunnel.multiplexer.streams, "the streams to end with their callers")
    with api.http.stream("GET", f"{member.url}/watch") as reply:
        assert reply.status_code == 200


def test_a_cluster_that_cannot_be_reached_says_why(api, replicas, join, monkeypatch):
    monkeypatch.setattr(tunnels, "RECONNECT_SECONDS", 0.2)
    api.join("off")
    member = join(answering())
    replaced = member.tunnel
    member.tunnel = Tunnel(api, member, answering(body=b'{"second": true}'))
    assert replaced.ended.wait(60)
    with Client(replicas[1].url, api.admin_token) as client:
        assert client.call_member(member.name, "/api").json() == {"second": True}
        member.tunnel.close()
        wait_until(lambda: member.name not in replicas[1].core.fleet.table(TUNNEL), "the record to go")
        for cluster, path, code, cause in [
            ("off", "/api", "GatewayOff", "--enable gateway"),
            ("absent", "/api", "NotFound", "no cluster"),
            (member.name, "/api", "GatewayUnreachable", "not connected"),
            (member.name, "/../../../tokens", "Invalid", "not a path"),
        ]:
            with pytest.raises(RegistryError, match=cause) as failure:
                client.call_member(cluster, path)
            assert failure.value.code == code
    assert "--enable gateway" in api.http.get("/v1/clusters/off/proxy/api").headers["Warning"]
    assert "WebSocket" in member.http.get(TUNNEL_PATH).json()["detail"]


def test_a_process_serves_no_link_to_whoever_lacks_its_identity(replicas, join):
    member = join(answering())
    peer = replicas[1].core.fleet.table(TUNNEL)[member.name].peer
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with tls.wrap_socket(socket.create_connection((peer.host, peer.port), 60)) as link:
        try:
            greeting = link.recv(1)
        except OSError:
            greeting = b""
    assert (peer.host, greeting) == ("127.0.0.1", b"")


def test_a_connection_that_has_gone_silent_is_closed(monkeypatch):
    monkeypatch.setattr(multiplexer, "PING_SECONDS", 0.01)

    class Silent:
        async def read(self):
            await asyncio.Future()

        async def write(self, _):
            pass

    async def scenario():
        tunnel = multiplexer.Multiplexer(1)
        stream = await tunnel.open([(b":method", b"GET")], end=True)
        await tunnel.run(Silent())
        with pytest.raises(ConnectionError):
            await stream.read_head()

    asyncio.run(scenario())


def test_where_processes_listen_for_each_other():
    def address(**given):
        return Settings(data_dir="data", **given).peer_address

    shared = {"database_url": "postgresql://db/registry"}
    assert address(listen="0.0.0.0:8443") == ("127.0.0.1", 0)
    assert address(listen="0.0.0.0:8443", peer_listen=":8444", **shared) == (socket.gethostname(), 8444)
    assert address(listen="10.0.0.5:8443", **shared) == ("10.0.0.5", 0)
    assert address(peer_listen="[fd00::5]:8444") == ("fd00::5", 8444)
    for wrong in ("0.0.0.0:8444", "10.0.0.5", ":70000"):
        with pytest.raises(ValueError, match="HOST:PORT"):
            address(peer_listen=wrong)


def test_no_port_is_opened_before_the_first_tunnel_and_a_failure_to_open_it_stops_nothing_else(tmp_path, monkeypatch):
    attempts = []

    def refuse(address, **_):
        attempts.append(address)
        raise PermissionError("not allowed")

    with closing(UpgradingRegistry(tmp_path, ManualClock())) as registry:
        monkeypatch.setattr(socket, "create_server", refuse)
        member = registry.join("a", {"gateway": True})
        assert attempts == []
        offer = dict(ClientProtocol(parse_uri("ws://registry/")).connect().headers.raw_items())
        assert "(not allowed); set --peer-listen" in member.http.get(TUNNEL_PATH, headers=offer).json()["detail"]
        assert (attempts, member.heartbeat()["standing"]) == ([("127.0.0.1", 0)], "Current")
