import json
import os
import pty
import sys
from contextlib import contextmanager

import pytest

from registry.cli.main import run
from registry.client.clients import Client
from registry.web import guard
from tests.delivery.harness import Worker
from tests.previews.conftest import CLAIM

TYPO = "clusters", "label", "a", "env=prd", "--overwrite"


@pytest.fixture
def spec(fleet, tmp_path):
    """A work with a volume is on a and b. This spec would take it off a."""
    fleet.clusters("a", "b", labels={"env": "prod", "region": "east"})
    fleet.put(labelSelector="env=prod")
    fleet.work("web", CLAIM)
    path = tmp_path / "web.yaml"
    path.write_text("clusters: [b]\n")
    return path


@pytest.fixture
def requests(monkeypatch):
    made, exchange = [], Client.exchange

    def record(client, call):
        made.append(call.method + (" dry" if "dryRun" in call.params else ""))
        return exchange(client, call)

    monkeypatch.setattr(Client, "exchange", record)
    return made


@contextmanager
def terminal(typed):
    """A real pseudo-terminal as stdin and stderr. Yields a list that gets all that was shown on it."""
    keyboard, line = pty.openpty()
    os.write(keyboard, typed.encode())
    shown = []
    with os.fdopen(line) as stdin, os.fdopen(os.dup(line), "w") as stderr, pytest.MonkeyPatch.context() as patched:
        patched.setattr(sys, "stdin", stdin)
        patched.setattr(sys, "stderr", stderr)
        yield shown
        print("the end", file=stderr, flush=True)
        screen = b""
        while b"the end" not in screen:
            screen += os.read(keyboard, 4096)
        shown.append(screen.decode())
    os.close(keyboard)


def lines(printed):
    return [" ".join(line.split()) for line in printed.out.splitlines()]


def removing_commands(spec):
    return [
        TYPO,
        ("clusters", "taint", "a", "gone:NoExecute"),
        ("clusters", "remove", "a"),
        ("clusters", "remove", "a", "b"),
        ("placements", "put", "web", "-f", spec),
        ("works", "remove", "web"),
    ]


def test_dry_runs_show_moves_removals_and_volumes(fleet, cli, spec):
    fleet.settle()
    revision = fleet.api.core.fleet.revision
    moves = [
        "PLACEMENT BEFORE AFTER SATISFIED",
        "shop/web a,b b yes",
        "",
        "WORK REMOVED FROM VOLUMES",
        "shop/web a data",
    ]
    for command in (TYPO, ("clusters", "taint", "a", "gone:NoExecute"), ("placements", "put", "web", "-f", spec)):
        printed = cli(*command, "--dry-run")
        assert lines(printed) == moves
        assert "volumes stay" in printed.err and "An agent of 0.1.0 deletes" in printed.err
    assert json.loads(cli(*TYPO, "--dry-run", "-o", "json").out)["removals"][0]["cluster"] == "a"
    assert lines(cli("clusters", "remove", "a", "--dry-run"))[-2:] == [
        "WORK LEFT UNMANAGED ON VOLUMES",
        "shop/web a data",
    ]
    assert "shop/web a,b - no" in lines(cli("clusters", "remove", "a", "b", "--dry-run"))
    assert "shop/web a,b - yes" in lines(cli("placements", "remove", "web", "--dry-run"))
    printed = cli("works", "remove", "web", "--dry-run")
    assert (lines(printed)[-1], "volumes are deleted" in printed.err) == ("shop/web a,b data", True)
    assert "Nothing would move" in cli("clusters", "label", "a", "x=y", "--dry-run").err
    assert lines(cli("drain", "a", "--dry-run"))[-1].startswith("shop/web yes data")
    spec.write_text("clusters: [absent]\n")
    cli("placements", "put", "web", "-f", spec, "--dry-run", code=3)

    assert "would not be met: 1" in cli("drain", "-l", "region=east", "--dry-run", code=3).err
    assert "no cluster matches" in cli("drain", "-l", "region=eats", "--dry-run", code=1).err
    for misuse in (["-l", "region=east"], ["a", "-l", "region=east", "--dry-run"], []):
        cli("drain", *misuse, code=2)
    assert fleet.api.core.fleet.revision == revision
    fleet.clusters("c", labels={"env": "prod"})
    assert "gone: 2; all that moves fits" in cli("drain", "-l", "region=east", "--dry-run").err


def test_a_person_is_asked_first_and_a_script_is_not(fleet, cli, spec, requests):
    fleet.settle()
    revision = fleet.api.core.fleet.revision
    for command, typed in zip([*removing_commands(spec), ("drain", "a")], ["\n", "n\n", "\x04"] * 3, strict=False):
        with terminal(typed) as shown:
            assert run(list(map(str, command))) == 1
        assert "Go on? [y/N]" in shown[0]
        assert command[0] == "drain" or "shop/web" in shown[0]
    assert fleet.api.core.fleet.revision == revision

    for command, typed, asked, sent in [
        (["clusters", "label", "a", "x=y"], "n\n", False, ["GET", "PATCH dry", "PATCH"]),
        (TYPO, "y\n", True, ["GET", "PATCH dry", "PATCH"]),
        (["works", "remove", "web", "--yes"], "n\n", False, ["GET", "DELETE", "GET"]),
    ]:
        requests.clear()
        with terminal(typed) as shown:
            assert run(command) == 0
        assert ("Go on?" in shown[0], requests) == (asked, sent)
    assert fleet.shares() == {"b": None}

    fleet.work()
    requests.clear()
    cli("clusters", "taint", "b", "gone:NoExecute")
    cli("placements", "put", "web", "-f", spec, code=3)
    cli("placements", "remove", "web")
    assert requests == ["GET", "PATCH", "PUT", "DELETE"]


def test_a_rebalance_or_apply_that_takes_a_work_off_a_cluster_asks_too(fleet, cli, tmp_path):
    fleet.clusters("a")
    fleet.put(maxClusters=1, prefer=[{"weight": 1, "labelSelector": "fast"}])
    fleet.work()
    fleet.clusters("b", labels={"fast": "yes"})
    for typed, code, where in (("n\n", 1, "a"), ("y\n", 0, "b")):
        with terminal(typed) as shown:
            assert run(["placements", "rebalance", "web"]) == code
        assert ("removed from a: web" in shown[0], list(fleet.shares())) == (True, [where])
    fleet.put("other", clusters=["a"])
    manifest = tmp_path / "claim.json"
    manifest.write_text(json.dumps(CLAIM))
    fleet.settle()
    with terminal("n\n") as shown:
        assert run(["apply", "web", "-f", str(manifest), "--placement", "other"]) == 1
    assert ("REMOVED FROM" in shown[0], fleet.works_api.get()["spec"]["placement"]) == (True, "web")


def test_a_registry_that_knows_no_dry_run_is_not_written_to(fleet, cli, spec, monkeypatch):
    """0.1.0 refuses a query parameter that it does not know, with the very code that is still there."""
    parse = guard.parse_query

    def parse_without_dry_run(model, query):
        return parse(None, b"dryRun=true") if b"dryRun" in query else parse(model, query)

    monkeypatch.setattr(guard, "parse_query", parse_without_dry_run)
    for command in removing_commands(spec):
        if command[-1] != "b":
            assert "too old for --dry-run" in cli(*command, "--dry-run", code=1).err
    assert fleet.shares() == {"a": None, "b": None}
    with terminal("n\n"):
        assert run(TYPO) == 0


def test_a_file_that_says_nothing_is_refused(fleet, cli, tmp_path):
    path = tmp_path / "web.yaml"
    for text in ("", "\n \n", "\ufeff", "# replicas: 3\n", "---\n", "null\n", "kind: List\nitems: []\n"):
        path.write_text(text)
        for command in (["placements", "put", "web"], ["place"], ["apply", "web"], ["job-pools", "run", "web"]):
            assert "error: " in cli(*command, "-f", path, code=1).err
    assert fleet.http.get("/v1/placements").json()["items"] == []


def test_a_drain_ends_only_when_the_cluster_has_removed_its_works(fleet, cli):
    a = Worker(fleet.api.join("a"))
    fleet.put(maxClusters=1)
    fleet.work("web", CLAIM)
    a.answer()
    b = Worker(fleet.api.join("b"))
    stranger = fleet.api.http.post("/v1/tokens", json={"name": "t", "role": "admin", "namespaces": ["x"]}).json()
    fleet.drain("a")

    def still_waits():
        printed = cli("drain", "a", "--timeout", "0m", code=1).err
        assert "waiting for work shop/web" in printed
        assert "works still leaving after 0 s: shop/web" in printed
        assert "drained" not in printed
        with pytest.MonkeyPatch.context() as patched:
            patched.setenv("CLUSTER_REGISTRY_TOKEN", stranger["token"])
            printed = cli("drain", "a", "--timeout", "0m", code=1).err
        assert ("1 not listed" in printed, "shop" in printed) == (True, False)

    still_waits()
    b.answer()
    a.await_order(lambda order: order["action"] == "Remove")
    still_waits()
    a.answer()
    assert cli("drain", "a").err.endswith("cluster a drained\n")

    fleet.delete()
    printed = cli("drain", "b", code=3)
    assert "there is no placement web" in printed.out
    assert printed.err.endswith("cluster b still runs works that have nowhere to go: shop/web\n")
