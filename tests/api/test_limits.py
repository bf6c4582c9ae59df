"""Input past a limit is refused with its cause, by a server that has little memory and processor time to spare."""

import json
import os
import re
import resource
import select
from contextlib import ExitStack
from pathlib import Path

import pytest

from registry.fleet.rate_limits import MAX_WAITING_TURNS
from registry.schema import agent, service_exchange
from registry.web.streams import MAX_WATCHERS_PER_CALLER
from testbed.http import checked
from testbed.registry import RegistryProcess
from tests.api.scene import signed
from tests.api.wire import connect, head
from tests.fixtures.member import SimulatedMember

MIB = 1 << 20
SPARE_BYTES = 300 * MIB
SPARE_CPU_SECONDS = 30
QUERY, IMPORT = "/v1/placements:query", "/v1/clusters:import"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, most))
    with ExitStack() as stack:
        try:
            process = stack.enter_context(RegistryProcess(tmp_path_factory.mktemp("limits"), flags=["--plain-http"]))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        about = Path(f"/proc/{process.pid}")
        data = int(re.search(r"VmData:\s*(\d+)", (about / "status").read_text())[1]) * 1024
        seconds = sum(map(int, (about / "stat").read_text().split()[13:15])) // os.sysconf("SC_CLK_TCK")
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (data + SPARE_BYTES,) * 2)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (seconds + SPARE_CPU_SECONDS,) * 2)
        yield process
        assert process.ready()
        assert "MemoryError" not in process.output()


def joined(registry, name):
    member = SimulatedMember(registry, name)
    checked(member.try_join(registry.join_token(autoApprove=True)))
    return member.open()


def token_for(registry, role):
    return checked(registry.http.post("/v1/tokens", json={"name": role, "role": role})).json()["token"]


def keys(count, value="v"):
    return {f"k{number}": value for number in range(count)}


def cluster(**fields):
    return {"items": [{"name": "a", **fields}]}


CASES = {
    "body": (QUERY, lambda: " " * (MIB + 1), 413, "1048576 bytes"),
    "body of no stated length": (QUERY, lambda: (b" " * MIB for _ in range(400)), 413, "1048576 bytes"),
    "a stranger's body": ("/v1/agent/join", lambda: " " * 16385, 413, "16384 bytes"),
    "YAML body": (IMPORT, lambda: "#" * (8 * MIB + 1), 413, "send it as JSON"),
    "nesting": (QUERY, lambda: '{"a":' * 65 + "1" + "}" * 65, 422, "64 levels"),
    "endless nesting": (QUERY, lambda: "[" * MIB, 422, "not valid JSON"),
    "YAML nesting": (QUERY, lambda: "[" * 65 + "]" * 65, 422, "64 levels"),
    "endless YAML nesting": (QUERY, lambda: "[" * MIB, 422, "nest"),
    "YAML aliases": (QUERY, lambda: LAUGHS, 422, "100000 nodes"),
    "unknown fields": (IMPORT, lambda: keys(400_000), 422, "10000 keys"),
    "faults in every item": (IMPORT, lambda: {"items": [keys(30)] * 20_000}, 422, "items[0].name"),
    "clusters": (IMPORT, lambda: {"items": [{"name": "a"}] * 20_001}, 422, "at most 20000"),
    "labels": (IMPORT, lambda: cluster(labels=keys(129)), 422, "at most 128"),
    "taints": (IMPORT, lambda: cluster(taints=[{"key": k, "effect": "NoSchedule"} for k in keys(33)]), 422, "most 32"),
    "annotations": (IMPORT, lambda: cluster(annotations=keys(3, "v" * 90_000)), 422, "262144 bytes"),
    "claims": (IMPORT, lambda: cluster(claims=keys(513)), 422, "512 claims"),
    "a claim": (IMPORT, lambda: cluster(claims=keys(1, "v" * 131_073)), 422, "131072 code points"),
    "terms": (QUERY, lambda: {"labelSelector": ",".join(keys(65))}, 422, "64 terms"),
    "values": (QUERY, lambda: {"labelSelector": f"a in ({','.join(keys(1025))})"}, 422, "1024 values"),
    "selector": (QUERY, lambda: {"labelSelector": "a" * 16_385}, 422, "16384"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_document_past_a_limit(registry, name):
    path, make, status, cause = CASES[name]
    body = make()
    headers = {"Content-Type": "application/yaml" if "YAML" in name else "application/json"}
    response = registry.http.post(path, content=json.dumps(body) if isinstance(body, dict) else body, headers=headers)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


def test_a_members_message_with_many_faults_under_a_long_key(registry):
    member, long = joined(registry, "faulty"), "k" * 200_000
    for path, field, message_type, document in [
        ("report", "report", agent.REPORT_TYPE, {"state": {"usage": {long: keys(9000, None)}}}),
        ("report", "report", agent.REPORT_TYPE, keys(200_000, 0)),
        ("exports", "publication", service_exchange.PUBLICATION_TYPE, {"slices": {long: {"endpoints": [0] * 9000}}}),
    ]:
        body = {field: signed(json.dumps(document), member.key, message_type)}
        assert member.http.post(f"/v1/agent/{path}", json=body).status_code == 422


def test_a_header_without_end(registry):
    with connect(registry.port, b"GET / HTTP/1.1\r\nCookie: ") as connection, pytest.raises(ConnectionError):
        for _ in range(400):
            connection.sendall(b"a" * MIB)


def test_watchers_past_the_limit_leave_room_for_other_callers(registry):
    noisy, quiet = token_for(registry, "viewer"), token_for(registry, "viewer")
    with ExitStack() as stack:

        def watch(token):
            return stack.enter_context(connect(registry.port, head("GET /v1/watch", token)))

        opened = [watch(noisy) for _ in range(MAX_WATCHERS_PER_CALLER)]
        assert {each.recv(12) for each in opened} == {b"HTTP/1.1 200"}
        assert [watch(token).recv(12) for token in (noisy, quiet)] == [b"HTTP/1.1 429", b"HTTP/1.1 200"]


def test_requests_past_the_rate_leave_room_for_other_members(registry):
    noisy, quiet = joined(registry, "noisy"), joined(registry, "quiet")
    heartbeat = head("POST /v1/agent/heartbeat", Authorization=noisy.http.headers["Authorization"])
    with connect(registry.port) as connection, connection.makefile("rb") as replies:
        statuses = []
        while b"429" not in statuses[-50:] and len(statuses) < 20_000:
            connection.sendall(heartbeat * 50)
            lines = (found[1] for line in replies if (found := re.search(rb"HTTP/1.1 (\d+)", line)))
            statuses += [next(lines) for _ in range(50)]
    assert statuses.index(b"429") >= 2000
    assert quiet.heartbeat()["standing"] == "Current"


def test_a_members_long_polls_do_not_pile_up(registry):
    member = joined(registry, "polling")
    cursor = member.http.get("/v1/agent/works").json()["cursor"]
    poll = head(
        f"GET /v1/agent/works?cursor={cursor}&waitSeconds=50", Authorization=member.http.headers["Authorization"]
    )
    with ExitStack() as stack:
        waiting = {stack.enter_context(connect(registry.port, poll)) for _ in range(40)}
        while len(waiting) > 4:
            answered = select.select(waiting, [], [], 30)[0]
            assert answered, f"{len(waiting)} polls are held"
            waiting -= set(answered)


def test_a_callers_large_bodies_wait_in_line_and_hold_up_no_one_else(registry):
    noisy, quiet = token_for(registry, "viewer"), token_for(registry, "viewer")
    stalled = head(f"POST {QUERY}", noisy, Content_Length=MIB)
    with ExitStack() as stack, registry.client(quiet) as other:
        waiting = [stack.enter_context(connect(registry.port, stalled)) for _ in range(MAX_WAITING_TURNS + 1)]
        assert [each.recv(12) for each in select.select(waiting, [], [], 25)[0]] == [b"HTTP/1.1 429"]
        assert other.post(QUERY, content=b"{}".ljust(MIB)).status_code == 200
