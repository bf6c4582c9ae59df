"""How events are stored, bounded, filtered and shown, and to whom."""

import io
import json
from types import SimpleNamespace

from registry.cli.commands import events as events_command
from registry.cli.main import run
from registry.events import reading, retention
from registry.schema.base import timestamp
from registry.store.backup_file import BackupReader
from testbed.http import checked
from tests.events.conftest import History

TAINT = [{"key": "busy", "effect": "NoSchedule"}]


def flap(history, cluster, times):
    for _ in range(times):
        history.api.patch(cluster, taints=TAINT)
        history.api.patch(cluster, taints=[])


def test_repeats_fold_and_the_noisy_lose_only_their_own_history(stored_history, monkeypatch):
    history, api = stored_history, stored_history.api
    history.clusters("quiet", "noisy")
    flap(history, "noisy", 1)
    api.clock.advance(60)
    flap(history, "noisy", 2)
    _, tainted, untainted = history.events(name="noisy")
    assert (tainted["reason"], tainted["count"], untainted["count"]) == ("Tainted", 3, 3)
    assert tainted["firstTime"] < tainted["time"]

    api.clock.advance(retention.FOLD_SECONDS + 1)
    history.tidy()
    flap(history, "noisy", 1)
    assert [each["count"] for each in history.events(name="noisy")] == [1, 3, 3, 1, 1]

    monkeypatch.setattr(retention, "MAX_PER_OBJECT", 3)
    monkeypatch.setattr(retention, "MAX_PER_NAMESPACE", 4)
    checked(api.http.put("/v1/namespaces/calm/placements/web", json={}))
    api.add_set("eu")
    api.declare("other", clusterSet="eu")
    for number in range(6):
        history.put(f"web-{number}", clusters=["quiet"])
    flap(history, "noisy", 1)
    history.tidy()
    assert [each["name"] for each in history.events(kind="Cluster")] == ["quiet", "noisy", "other", "noisy", "noisy"]
    assert [each["name"] for each in history.events(namespace="shop")] == ["web-2", "web-3", "web-4", "web-5"]
    assert history.reasons(namespace="calm")[0] == "Created"
    history.clusters("late")
    history.tidy()
    assert [each["name"] for each in history.events(kind="Cluster")] == ["noisy", "other", "noisy", "noisy", "late"]

    api.clock.advance(31 * 86400)
    flap(history, "quiet", 1)
    history.tidy()
    assert history.reasons() == ["Tainted", "Untainted"]


def test_a_member_cannot_flood_or_forge_with_its_messages(history):
    member = history.api.join("a", autoApprove=False)
    checked(history.http.post("/v1/clusters/a:approve"))
    for number in range(3):
        member.report(healthy=False, healthMessage=f"etcd {number}\n\x1b[2J")
        member.report(healthy=True)
        history.api.pass_time(24, alive=[member])
    events = history.events()
    assert [(each["reason"], each["count"]) for each in events] == [
        *[("Joined", 1), ("Approved", 1), ("NotReady", 3), ("Ready", 4)]
    ]
    assert events[0]["message"] == "it joined cluster set default, and waits for approval"
    assert events[2]["message"] == r"etcd 2\n\x1b[2J"


def test_pages_filters_and_dry_runs(stored_history):
    history, api = stored_history, stored_history.api
    history.clusters("a", "b", "c")
    api.clock.advance(2)
    since = timestamp(api.clock.now()).isoformat()
    history.put(replicas=3)
    before = history.events()
    dry = {"dryRun": "true"}
    checked(api.http.patch("/v1/clusters/a", json={"taints": [{"key": "x", "effect": "NoExecute"}]}, params=dry))
    checked(api.http.put(history.path("web"), json={"replicas": 1}, params=dry))
    checked(api.http.delete(history.path("web"), params=dry))
    history.rebalance(dryRun=True)
    assert api.http.patch("/v1/clusters/a", json={"taints": TAINT}, headers={"If-Match": '"1"'}).status_code == 412
    assert history.events() == before

    first = api.http.get("/v1/events?limit=3").json()
    rest = api.http.get("/v1/events", params={"continue": first["continue"]}).json()
    assert ([each["name"] for each in first["items"] + rest["items"]], rest["continue"]) == (
        [*["web"] * 3, *"cba"],
        None,
    )
    assert history.reasons(since=since) == ["Created"] * 3
    assert [each["name"] for each in api.http.get("/v1/audit", params={"since": since}).json()["items"]] == ["shop/web"]
    for query in ("kind=Pod", "since=yesterday", "continue=x", "name=A%00", "reason=Ready"):
        assert api.http.get(f"/v1/events?{query}").status_code == 422, query


def test_a_caller_sees_no_name_that_it_may_not_read(history, monkeypatch):
    api = history.api
    api.add_set("secret")
    api.declare("ours")
    api.declare("hidden-1", clusterSet="secret")
    history.put(replicas=2)
    history.put("theirs", clusterSets=["secret"])
    checked(api.http.put("/v1/namespaces/private/placements/plans", json={}))
    team = api.user("scheduler", clusterSets=["default"], namespaces=["shop"])
    checked(team.put(history.path("own"), json={}))
    for cluster in ("hidden-1", "ours"):
        history.drain(cluster)
        history.settle()
        api.patch(cluster, taints=[])
    assert history.moves(http=team) == [
        "replicas on ours went from 1 to 2: it had to leave another cluster",
        "replicas on ours went from 2 to 0: taint drain:NoExecute is not tolerated",
    ]
    history.delete("theirs")
    seen = history.events(team)
    assert {each["name"] for each in seen} == {"ours", "web", "own"}
    assert [word for word in ("hidden", "secret", "private", "theirs") if word in json.dumps(seen)] == []
    assert team.get("/v1/events?namespace=private").status_code == 403

    monkeypatch.setattr(reading, "MAX_ROWS_READ", 2)
    paged, page = [], {"continue": None}
    while page["continue"] or not paged:
        page = checked(team.get("/v1/events", params={"continue": page["continue"] or ""})).json()
        paged += page["items"]
    assert paged[::-1] == seen
    monkeypatch.undo()

    api.patch("ours", clusterSet="secret")
    assert history.events(team, kind="Cluster") == []
    assert history.moves("own", team)[-1] == "ours was left: the cluster was moved to another cluster set"


def test_replicas_agree_through_a_change_of_leader_and_a_restore(serve, postgres, tmp_path):
    url = postgres.create_database()
    first = History(serve(database_url=url))
    first.api.clock.advance(1)
    second = serve(database_url=url)
    first.clusters("a", "b")
    first.put(replicas=2)
    first.drain("a")
    events = first.events()
    assert second.http.get(f"/v1/events?minRevision={first.api.core.fleet.revision}").json()["items"][::-1] == events

    first.api.stop()
    second.restart()
    history = History(second)
    assert history.events() == events

    storage = [str(tmp_path / "backup"), f"--data-dir={tmp_path / 'data'}", f"--database-url={url}"]
    assert run(["backup", *storage]) == 0
    rows = BackupReader(io.BytesIO((tmp_path / "backup").read_bytes()), "backup").rows(None)
    assert {table for table, _ in rows} == {"objects", "blobs", "audit"}, "0.1.0 can restore no other table"
    history.clusters("lost")
    assert run(["restore", *storage, "--force"]) == 0
    second.on_loop(second.core.fleet.follower.catch_up)
    assert history.events() == events
    second.patch("a", taints=[])
    history.drain("a")
    assert [(each["reason"], each["count"]) for each in history.events()[-2:]] == [("Untainted", 1), ("Tainted", 2)]


def test_the_commands(history, capsys, monkeypatch):
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", history.api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", history.api.admin_token)

    def lines(command, code=0):
        assert run(command.split()) == code
        printed = capsys.readouterr()
        return (printed.err if code == 2 else printed.out).splitlines()

    history.api.clock.advance(-7200)
    history.clusters("a", "b")
    history.api.clock.advance(7200)
    history.put(replicas=2)
    flap(history, "b", 2)
    history.drain("a")
    history.settle()

    assert lines("clusters describe b")[-5] == "Events:"
    assert "(x2 since " in lines("clusters describe b")[-1]
    assert "taint drain:NoExecute is not tolerated" in lines("placements describe web -n shop")[-1]
    assert [line.split()[1:4] for line in lines("events --cluster a --since 1h")] == [
        *[["KIND", "NAME", "REASON"], ["Placement", "shop/web", "MovedFrom"], ["Cluster", "a", "Tainted"]],
        ["Placement", "shop/web", "Created"],
    ]
    assert len(lines("events --kind cluster --name a --since 2020-01-01")) == 3
    assert len(lines("events -n shop --limit 2")) == 3
    assert [line.split()[2] for line in lines("audit --name a --since 1h")] == ["ACTION", "patch"]
    assert "neither a duration nor a time" in lines("events --since yesterday", code=2)[0]

    def interrupt():
        raise KeyboardInterrupt

    steps = iter([lambda: flap(history, "b", 1), history.api.stop, history.api.start, lambda: flap(history, "b", 1)])
    monkeypatch.setattr(events_command, "time", SimpleNamespace(sleep=lambda _: next(steps, interrupt)()))
    printed = lines("events --name b --kind Cluster -f --limit 2 -o json", code=130)
    followed = [json.loads(line) for line in printed if line.startswith("{")]  # The registry logs there too.
    assert [(each["reason"], each["count"]) for each in followed] == [
        (reason, count) for count in (2, 3, 4) for reason in ("Tainted", "Untainted")
    ]
