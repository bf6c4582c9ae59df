"""`export`, `diff` and `sync` on files, and what other commands print, read back."""

import json
import shutil
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from registry.cli.output import Format, dump
from registry.cli.sources import source_of
from registry.schema.documents import load_documents
from registry.schema.json_schema import render_schema
from testbed.http import checked
from tests.sync.documents import CONFIG, JOB, SECRET, document, exported, sync, whole_fleet, write

ROOT = Path(__file__).parents[2]


def checkout(path, remote):
    subprocess.run(["git", "init", "-q", path], check=True)
    subprocess.run(["git", "-C", path, "remote", "add", "origin", remote], check=True)
    return path


def test_a_repository_is_synced_and_then_pruned_from_another_checkout(cli, sqlite_api, tmp_path):
    first = checkout(tmp_path / "first", "https://ci:t0ken@git.example.com/platform/fleet.git") / "fleet"
    write(
        first / "clusters.yaml", *(document("Cluster", name, source="Declared", labels={"at": name}) for name in "ab")
    )
    write(first / "web/app/placement.yaml", document("Placement", "web", labelSelector="at=a"))
    write(first / "web/app/work.yaml", document("Work", "web", placement="web", manifests=[".", "../key.yaml"]))
    write(first / "web/app/config.yaml", CONFIG)
    write(first / "web/key.yaml", SECRET)
    write(first / "batch.yaml", document("JobPool", "batch", placement="web", count=0, template="job.yaml"))
    write(first / "job.yaml", JOB)

    shown = cli("diff", "-f", first, "-n", "shop", code=3).out
    assert "Work shop/web would be created" in shown
    assert "Zürich 東京" in shown
    assert "hunter2" not in shown
    assert cli("sync", "-f", first, "-n", "shop", "--dry-run").out == shown
    assert cli("sync", "-f", first, "-n", "shop").err == "5 created, 0 unchanged\n"
    assert cli("diff", "-f", first, "-n", "shop").out == ""
    assert cli.json("works", "describe", "web", "-n", "shop")["spec"]["manifests"] == [CONFIG, SECRET]

    second = checkout(tmp_path / "second", "git@git.example.com:platform/fleet") / "fleet"
    shutil.copytree(first, second)
    arguments = "-f", second, "-n", "shop", "--prune"
    write(second / "web/key.yaml", SECRET | {"stringData": {"password": "other"}})
    assert "(only the values of Secrets differ)" in cli("diff", *arguments, code=3).out

    write(second / "web/app/config.yaml", CONFIG | {"data": {"city": "Bern"}})
    assert "+++ ConfigMap web (document)" in cli("diff", *arguments, code=3).out

    # An object is taken out by deleting its file or switching it off, but not by a program that printed nothing.
    write(second / "web/app/other.yaml", CONFIG | {"metadata": {"name": "other"}})
    (second / "web/app/config.yaml").write_text("")
    assert "config.yaml: it is empty" in cli.error("sync", "-f", second, "-n", "shop")
    (second / "web/app/config.yaml").write_text("# Source: chart/templates/config.yaml\n")
    result = cli("diff", *arguments, code=3)
    assert ["shop/web", "ConfigMap", "web"] in result.rows
    assert "nothing would be deleted" not in result.err

    # Neither change would move the work alone.
    write(second / "clusters.yaml", *(document("Cluster", a, labels={"site": b}) for a, b in ("ab", "ba")))
    write(second / "web/app/placement.yaml", document("Placement", "web", labelSelector="site=a"))
    result = cli("diff", *arguments, code=3)
    assert "Source: git.example.com/platform/fleet//fleet in shop" in result.err
    assert ["shop/web", "a", "b", "yes"] in result.rows
    assert ["shop/web", "a", "-"] in result.rows
    assert "  -labelSelector: at=a\n  +labelSelector: site=a\n" in result.out

    before = exported(sqlite_api.http)
    (second / "job.yaml").unlink()
    for text, cause in [("", "batch.yaml: it holds no document"), ("a: [", "not valid YAML"), ("a: b", "expected api")]:
        (second / "batch.yaml").write_text(text)
        assert cause in cli.error("sync", *arguments)
    (tmp_path / "empty").mkdir()
    assert "found no document" in cli.error("sync", "-f", tmp_path / "empty", "--prune")
    assert "No such file" in cli.error("sync", "-f", tmp_path / "missing", "--prune")
    assert "need --source" in cli.error("sync", "-f", "-", "--prune", stdin=yaml.dump(before[0]))
    assert exported(sqlite_api.http) == before

    (second / "batch.yaml").unlink()
    assert "deleted" not in cli("sync", "-f", second, "-n", "test", "--prune").out
    assert "JobPool shop/batch deleted" in cli("sync", *arguments).out


def test_sources(tmp_path):
    for number, remote in enumerate(["ssh://git@Git.example.com:22/a/b.git", "https://u:p@w@git.example.com/a/b/"]):
        assert source_of([checkout(tmp_path / str(number), remote)], None) == "git.example.com/a/b//."
    local = checkout(tmp_path / "local", "/srv/fleet")
    assert source_of([local], None).endswith(f":{local}")


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_what_is_printed_is_accepted_back(cli, sqlite_api, form):
    api = sqlite_api
    sync(api.http, *whole_fleet())
    api.join("geneva", {"labels": {"topology.kubernetes.io/region": "eu"}}, labels={"env": "prod"})
    api.pass_time(60)
    checked(api.http.put("/v1/namespaces/shop/scores/cost", json={"values": {"paris": 1}}))
    before = exported(api.http, secrets=True)

    for group, name, own_command in [
        ("clustersets", ["edge"], None),
        ("clusters", ["geneva"], ["clusters", "import"]),
        ("clusters", ["paris"], ["clusters", "import"]),
        ("quotas", ["shop"], None),
        ("placements", ["web", "-n", "shop"], ["placements", "put", "web", "-n", "shop"]),
        ("works", ["web", "-n", "shop"], ["apply", "web"]),
        ("job-pools", ["batch", "-n", "shop"], ["job-pools", "run", "batch", "-n", "shop"]),
        ("scores", ["cost", "-n", "shop"], ["scores", "put", "cost", "-n", "shop"]),
    ]:
        for verb in (["list"], ["describe", *name]):
            printed = cli(group, *verb, "-o", form).out
            if group != "scores":
                assert cli("sync", "-f", "-", stdin=printed).out == ""
            if own_command:
                cli(*own_command, "-f", "-", stdin=printed)
            assert exported(api.http, secrets=True) == before

    export = cli("export", "-o", form)
    assert "Магазины" in export.out
    assert "hunter2" not in export.out
    assert "redacted in Work shop/web" in export.err
    assert cli("diff", "-f", "-", stdin=export.out).out == ""
    assert load_documents(cli("export", "--secrets", "-o", form).out) == before


@pytest.mark.parametrize("form", [Format.YAML, Format.JSON])
def test_any_script_is_printed_as_it_is_and_no_control_character(capsys, form):
    readable = ["Zürich", "東京\u3000𠮷", "می\u200cشود", "हिन्दी", "👩\u200d💻"]
    hostile = ["\x1b[2J", "a\x9b\x7f\x85", "\u202eab\n\u2028c\n", "\U000e0041", "\\U0001F600", "a: \\\U0001f600"]
    data = {"readable": readable, "other": [*hostile, "two\nlines\n\n", " indented\nlast"], "\u202e": "key"}
    dump(data, form)
    text = capsys.readouterr().out
    assert load_documents(text) == [data]
    assert all(each in text for each in readable)
    assert not set(text) & set("\x1b\x9b\x7f\x85\u202e\u2028\U000e0041")


def test_the_shipped_schema_is_fresh_and_finds_mistakes(offline):
    shipped = (ROOT / "schemas/documents.json").read_text()
    assert shipped == render_schema() == offline("schema").out, "run `make openapi`"
    validator = jsonschema_rs.Draft7Validator(json.loads(shipped))
    by_path = document("Work", "web", placement="web", manifests=["app/", CONFIG])
    for good in (*whole_fleet(), by_path):
        validator.validate(good)
        assert not validator.is_valid(good | {"spec": good["spec"] | {"typo": 1}})
    assert not validator.is_valid(document("Placement", "web", replicas="many"))
    assert not validator.is_valid(document("Deployment", "web"))
