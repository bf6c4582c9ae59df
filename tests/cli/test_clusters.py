import base64
import json
import shlex
import signal
import subprocess
import sys

import pytest
import yaml

from registry.cli.syntax import TaintEdit
from testbed.processes import Process, checkout_env
from testbed.registry import COMMAND
from tests.client.members import join

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\r\x08\x7f\u202e\nName: forged [bold]é"


def taints(server, name):
    return [(taint["key"], taint.get("value"), taint["effect"]) for taint in server.cluster(name)["taints"]]


def test_a_cluster_joins_is_approved_revoked_and_removed(cli, server):
    printed = cli("join-tokens", "create", "--label", "test=life,env=qa", "--name", "life", "--ttl", "1h30m").out
    variable, *command = shlex.split(printed)
    assert command == ["claims-agent", "run", "--registry", server.url, "--name", "life"]
    join(server, "life", variable.removeprefix("CLAIMS_AGENT_JOIN_TOKEN="))

    listed = cli("clusters", "list", "-l", "test=life", "--membership", "Pending", "-L", "env").rows[1]
    assert (listed[:3], listed[-1]) == (["life", "default", "Pending"], "qa")
    assert cli.json("clusters", "approve", "life")["membership"] == "Member"
    assert "lfie" in cli.error("clusters", "revoke", "life", "lfie")
    assert server.cluster("life")["membership"] == "Member"
    assert cli.json("clusters", "revoke", "life", "--dry-run") == {"placements": [], "removals": []}
    assert cli.json("clusters", "describe", "life")["membership"] == "Member"
    assert cli.json("clusters", "revoke", "life")["membership"] == "Revoked"
    cli("clusters", "remove", "life")
    assert server.cluster("life") is None


@pytest.mark.parametrize(("verb", "field"), [("label", "labels"), ("annotate", "annotations")])
def test_a_value_is_replaced_only_with_overwrite(cli, server, declare, verb, field):
    declare(verb)
    cli("clusters", verb, verb, "env=prod", "tier=gold", "empty=")
    assert "--overwrite" in cli.error("clusters", verb, verb, "new=1", "env=dev")
    cli("clusters", verb, verb, "env=dev", "tier-", "--overwrite")
    assert server.cluster(verb)[field] == {"env": "dev", "empty": ""}


def test_taints_follow_kubectl(cli, server, declare):
    declare("tainted", taints=[{"key": "old", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}])
    cli("clusters", "taint", "tainted", "a=1:NoSchedule", "a:NoExecute", "b:NoSchedule", "b:NoExecute", "old:NoExecute")
    assert "--overwrite" in cli.error("clusters", "taint", "tainted", "a=2:NoSchedule")
    cli("clusters", "taint", "tainted", "a=2:NoSchedule", "a:NoExecute-", "b-", "--overwrite")

    assert sorted(taints(server, "tainted")) == [("a", "2", "NoSchedule"), ("old", None, "NoExecute")]
    assert "2020-01-01T00:00:00Z" in [taint["timeAdded"] for taint in server.cluster("tainted")["taints"]]


def test_a_taint_added_by_someone_else_meanwhile_is_kept(cli, server, declare, monkeypatch):
    declare("raced")
    apply = TaintEdit.apply

    def interrupted(edit, seen, **options):
        if not seen:
            server.http.patch("/v1/clusters/raced", json={"taints": [{"key": "theirs", "effect": "NoSchedule"}]})
        return apply(edit, seen, **options)

    monkeypatch.setattr(TaintEdit, "apply", interrupted)
    cli("clusters", "taint", "raced", "ours:NoSchedule")
    assert {key for key, _, _ in taints(server, "raced")} == {"theirs", "ours"}


@pytest.mark.parametrize(
    ("verb", "words", "cause"),
    [
        ("label", "env", "is not KEY=VALUE"),
        ("label", "a=1 a-", "given twice"),
        ("label", "ok=1 env=a/b", "not a label value"),
        ("label", "cluster-registry/x=1", "cluster-registry/"),
        ("taint", "a=b", "NoSchedule, PreferNoSchedule, NoExecute"),
        ("taint", "a:noschedule", "NoSchedule, PreferNoSchedule, NoExecute"),
        ("taint", "ok:NoSchedule missing-", "no taint 'missing'"),
        ("taint", "a:NoSchedule a-", "both added and removed"),
        ("taint", "cluster-registry/unreachable-", "only the registry"),
        ("annotate", "a=\udcff", "UTF-8"),
        ("endpoint", "http://plain.example", "server"),
    ],
)
def test_a_bad_edit_names_the_cause_and_changes_nothing(cli, server, declare, verb, words, cause):
    declare("untouched")
    before = server.cluster("untouched")
    assert cause in cli.error("clusters", verb, "untouched", *words.split())
    assert server.cluster("untouched") == before


def test_an_endpoint_takes_only_the_certificates_of_a_file(cli, server, declare, tmp_path):
    declare("reachable")
    bundle = tmp_path / "bundle.pem"
    bundle.write_text("-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n" + server.ca_file.read_text())
    cli("clusters", "endpoint", "reachable", "https://api.example:6443", "--certificate-authority", bundle)
    data = server.cluster("reachable")["endpoint"]["certificateAuthorityData"]
    assert base64.b64decode(data) == server.ca_file.read_bytes()

    cli("clusters", "endpoint", "reachable", "https://public.example")
    assert server.cluster("reachable")["endpoint"] == {"server": "https://public.example"}
    assert "endpoint" not in cli.json("clusters", "endpoint", "reachable", "--clear")


def test_control_characters_from_a_cluster_never_reach_the_terminal(cli, server):
    join(server, "hostile", claims={"motd": HOSTILE}, healthy=False, health_message=HOSTILE)
    tolerant = ("--cluster", "hostile", "--tolerate", "*")
    outputs = [
        cli("clusters", "describe", "hostile").out,
        cli("verify", "--report", "hostile").out,
        cli("place", *tolerant, "--include", "claims").out,
    ]
    as_json, as_yaml = (cli("clusters", "describe", "hostile", "-o", form).out for form in ("json", "yaml"))

    assert all(r"\x1b[2J" in output and "[bold]é" in output and "\nName: forged" not in output for output in outputs)
    assert all(output.replace("\n", "").isprintable() for output in [*outputs, as_json, as_yaml])
    assert json.loads(as_json)["claims"]["motd"] == yaml.safe_load(as_yaml)["claims"]["motd"] == HOSTILE


def test_listing_loads_no_module_that_it_has_no_use_for():
    code = "import sys; from registry.cli.main import run; run(['clusters', 'list', '-h']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "registry.cli.commands.clusters.view" in loaded
    assert not loaded & {"yaml", "rich", "registry.schema.placement", "registry.schema.works", "registry.schema.access"}


def test_watch_prints_changes_until_interrupted(cli, server, declare, tmp_path):
    declare("followed", labels={"test": "followed"})
    command = [*COMMAND, "clusters", "list", "--watch", "-l", "test=followed", "--health", "Unmonitored"]
    with Process(command, tmp_path / "log", env=checkout_env()) as watch:
        watch.wait_until(lambda: "ADDED" in watch.output(), "the list")
        cli("clusters", "taint", "followed", "a:NoSchedule")
        cli("clusters", "remove", "followed")
        watch.wait_until(lambda: "DELETED" in watch.output(), "the removal")
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 130
        assert [line.split()[0] for line in watch.output().splitlines()] == ["EVENT", "ADDED", "MODIFIED", "DELETED"]


def test_a_cluster_set_keeps_what_is_not_given(cli):
    assert "created" in cli("clustersets", "set", "edge", "--description", "Shops", "--label", "a=1,b=2").out
    cli("clustersets", "set", "edge", "--label", "a-")
    assert ["edge", "b=2", "Shops"] in cli("clustersets", "list").rows
    cli("clustersets", "remove", "edge")
    assert "edge" in cli.error("clustersets", "describe", "edge")
