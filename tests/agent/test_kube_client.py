"""The Kubernetes layer: on a real API server, and on mocks for stalls, expiry, credentials and odd certificates."""

import threading
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from claims_agent.errors import KubeError
from claims_agent.kube import api as kube_api
from claims_agent.kube.api import NAMESPACES, NODES, SECRETS, Resource
from claims_agent.kube.informer import Informer
from claims_agent.kube.leader_election import LeaderElector
from claims_agent.workers import StopSignal, Workers
from tests.agent.harness import LEASE, WAIT_SECONDS, connect, until
from tests.agent.servers import Server, kubeconfig


@pytest.fixture
def workers():
    workers = Workers(StopSignal())
    yield workers
    workers.stop.set()


def page(*names, more=None):
    return {"metadata": {"resourceVersion": "7", "continue": more}, "items": [{"metadata": {"name": n}} for n in names]}


def script(*answers):
    """Answers requests in turn, then holds them. Gives the server and the queries that it saw."""
    queries, pending = [], list(answers)

    def answer(request):
        queries.append({name: value for name, (value,) in parse_qs(urlsplit(request.path).query).items()})
        step = pending.pop(0) if pending else stall
        step(request) if callable(step) else request.reply(step)

    return Server(answer), queries


def stall(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    request.rfile.read(1)


def mirror_of(server, directory, workers, seen=None, **options):
    api = connect(kubeconfig(directory, server.url))
    record = (lambda: seen.append(sorted(mirror.snapshot()))) if seen is not None else lambda: None
    mirror = Informer(api, NODES, lambda node: True, record, **options)
    mirror.start(workers)
    return mirror


def test_a_silent_watch_is_reopened_where_it_left_off(tmp_path, workers):
    server, queries = script(page("a"), stall)
    with server:
        mirror_of(server, tmp_path, workers, watch_seconds=0.3)
        until(lambda: len(queries) >= 3, "a second watch")
    assert (queries[2]["watch"], queries[2]["resourceVersion"]) == ("true", "7")


def test_after_an_outage_the_list_is_read_again_since_the_server_may_have_been_restored(tmp_path, workers):
    def hang_up(request):
        request.close_connection = True

    seen = []
    with script(page("a", "b"), hang_up, hang_up, page("a"))[0] as server:
        mirror_of(server, tmp_path, workers, seen)
        until(lambda: len(seen) == 2, "a second list")
    assert seen == [["a", "b"], ["a"]]


@pytest.mark.parametrize("as_event", [True, False])
def test_an_expired_watch_lists_again_and_drops_what_was_deleted(tmp_path, workers, as_event):
    gone = {"code": 410, "message": "too old"}
    expire = {"type": "ERROR", "object": gone} if as_event else lambda request: request.reply(gone, 410)
    seen = []
    with script(page("a", "b"), expire, page("a"))[0] as server:
        mirror_of(server, tmp_path, workers, seen)
        until(lambda: len(seen) == 2, "a second list")
    assert seen == [["a", "b"], ["a"]]


def test_part_of_a_list_is_never_shown(tmp_path, workers):
    answers = page("a", more="1"), lambda request: request.reply({}, 410), page("b", more="1"), page("c")
    seen = []
    with script(*answers)[0] as server:
        mirror_of(server, tmp_path, workers, seen)
        until(lambda: seen, "a list")
    assert seen == [["b", "c"]]


def test_a_starting_api_server_does_not_empty_an_optional_kind(tmp_path, workers):
    def refuse(status):
        return lambda request: request.reply({"message": "starting"}, status)

    seen = []
    with script(page("a"), refuse(404), refuse(403), refuse(500), refuse(404), {}, page("a"))[0] as server:
        mirror_of(server, tmp_path, workers, seen, optional=True)
        until(lambda: len(seen) == 2, "a second list")
    assert seen == [["a"], ["a"]]


def test_stopping_ends_a_watch_at_once(tmp_path):
    server, queries = script(stall)
    stop, ended = StopSignal(), threading.Event()

    def watch():
        try:
            list(connect(kubeconfig(tmp_path, server.url)).within(10 * WAIT_SECONDS).watch("/nodes", {}, stop))
        except KubeError:
            ended.set()

    with server:
        threading.Thread(target=watch, daemon=True).start()
        until(lambda: queries, "the watch")
        stop.set()
        assert ended.wait(WAIT_SECONDS)


def throttle(seconds):
    """As priority and fairness does: the body is no Status, and only the header has the wait."""
    return lambda request: request.reply(b"Too many requests, please try again later.", 429, {"Retry-After": seconds})


def test_a_throttled_list_waits_and_keeps_its_pages(tmp_path, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=(waits := []).append))
    server, queries = script(page("a", more="1"), throttle("2"), page("b"), throttle("3600"))
    with server:
        api = connect(kubeconfig(tmp_path, server.url))
        assert [each["metadata"]["name"] for each in api.list(NODES)] == ["a", "b"]
        with pytest.raises(KubeError, match="Too many requests") as error:
            api.get(NODES, "a")
    assert ([query.get("continue") for query in queries[:3]], waits) == ([None, "1", "1"], [2])
    assert error.value.retry_after == 3600


def test_a_bookmark_moves_the_next_watch_on(tmp_path, workers):
    server, queries = script(page("a"), {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}})
    with server:
        mirror = mirror_of(server, tmp_path, workers)
        until(lambda: len(queries) >= 3, "a second watch")
    assert (queries[2]["resourceVersion"], mirror.snapshot()) == ("9", {"a": True})


def test_any_kind_can_be_found_written_paged_and_deleted(kube, monkeypatch):
    monkeypatch.setattr(kube_api, "PAGE_SIZE", 2)
    api = connect(kube.kubeconfig)
    assert api.discover("v1", "Node") == NODES
    assert api.discover("v1", "Nothing") is api.discover("nothing.example/v1", "Node") is None
    created = [api.create(NODES, NODES.new(f"n{number}")) for number in range(5)]
    assert [len(each["items"]) for each in api.pages(NODES)] == [2, 2, 1]

    api.apply(NODES, NODES.new("n0", spec={"unschedulable": True}))
    api.apply(NODES, NODES.new("n0", status={"capacity": {"cpu": "1"}}), status=True, manager="kubelet")
    api.patch(NODES, "n0", {"metadata": {"labels": {"a": "b"}}})
    (found,) = api.list(NODES, labelSelector="a=b")
    assert (found["spec"], found["status"]["capacity"]) == ({"unschedulable": True}, {"cpu": "1"})

    with pytest.raises(KubeError, match="409"):
        api.delete(NODES, "n0", uid=created[1]["metadata"]["uid"])
    assert [api.delete(NODES, "n0"), api.delete(NODES, "n0"), api.get(NODES, "n0")] == [True, False, None]
    with pytest.raises(KubeError, match='User "nobody" cannot get'):
        api.impersonating("nobody").get(NAMESPACES, "default")


def test_text_that_yaml_would_refuse_or_fold_is_applied_as_it_is(kube):
    node, text = NODES.new("n"), "a\x7f \x85 \x9f \u2028 \u2029 \ufeff \ufffe \uffff \\\x85 \x00 é \U0001f600"
    node["metadata"]["annotations"] = {"text": text}
    assert connect(kube.kubeconfig).apply(NODES, node)["metadata"]["annotations"] == {"text": text}


def test_a_name_cannot_leave_its_path():
    assert Resource("apps/v1", "deployments", "Deployment").path("a/b", "c?d").endswith("/a%2Fb/deployments/c%3Fd")
    for name in ("", ".."):
        with pytest.raises(KubeError):
            SECRETS.path("default", name)


def test_a_standby_goes_by_its_own_clock_and_not_by_the_times_in_the_lease(kube):
    kube.api.add_namespace("cluster-registry")
    api, stop, now = connect(kube.kubeconfig), StopSignal(), [0.0]
    first, second = (LeaderElector(api, "cluster-registry", name, lambda: now[0]) for name in ("first", "second"))
    first.set_heartbeat_interval(heartbeat_seconds=1)
    assert first.try_lead(stop)

    for year in (1999, 2999):
        kube.api.patch(LEASE, {"spec": {"renewTime": f"{year}-01-01T00:00:00.000000Z"}})
        now[0] += timedelta(hours=1).total_seconds()
        assert not second.try_lead(stop)
    now[0] += 1.9
    assert not second.try_lead(stop)
    now[0] += 0.2
    assert second.try_lead(stop)
    assert not first.try_lead(stop)

    second.release()
    assert first.try_lead(stop)
