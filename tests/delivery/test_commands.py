"""`apply` and `works`."""

import json

import pytest
import yaml
from structlog.testing import capture_logs

from tests.cli.conftest import offline as offline
from tests.delivery.harness import Worker, WorksApi, finding
from tests.delivery.manifests import config_map, deployment, replace

APPLY = "apply", "web", "-n", "shop", "-f"
ONE, TWO = config_map("one", l="en"), deployment("web")


@pytest.fixture
def sqlite_api(serve):
    # The registry is in this process, and its log would mix with what the command prints.
    with capture_logs():
        yield serve()


@pytest.fixture
def cli(offline, sqlite_api, monkeypatch):
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", sqlite_api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", sqlite_api.admin_token)
    return offline


def test_every_form_that_the_tools_print_gives_the_same_work(cli, sqlite_api, tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/a.yml").write_text(yaml.safe_dump(ONE), encoding="utf-16")
    (tmp_path / "site/deep/b.json").write_text(json.dumps(TWO))
    (tmp_path / "site/empty.yaml").write_text("# nothing for these values\n")
    (tmp_path / "site/README.md").write_text("not: [a manifest")
    created = cli(*APPLY, tmp_path / "site")
    assert created.out == "work shop/web created\n" and "there is no placement web" in created.err
    listed = {"apiVersion": "v1", "kind": "List", "items": [ONE, TWO], "metadata": {"resourceVersion": ""}}
    for text in (
        f"---\n# Source: a.yaml\n{yaml.safe_dump(ONE)}---\n# Source: none.yaml\n---\n{yaml.safe_dump(TWO)}",
        yaml.safe_dump(listed).replace("\n", "\r\n"),
        json.dumps(listed, indent=4),
        yaml.safe_dump({"placement": "web", "manifests": [ONE, TWO]}),
    ):
        assert cli(*APPLY, "-", stdin=text).out == "work shop/web unchanged\n"
    assert WorksApi(sqlite_api.http).get()["spec"]["manifests"] == [ONE, TWO]


def test_bad_files_change_nothing(cli, sqlite_api):
    for text, cause in (
        ("", "standard input: it holds no document"),
        ("apiVersion: v1\nkind: List\nitems: []", "no Kubernetes object"),
        (yaml.safe_dump_all([ONE, {"apiVersion": "v1", "kind": "Pod"}]), "document 2: metadata.name is required"),
        ("Error: chart not found", "document 1: apiVersion is required"),
        ("just words", "expected a Kubernetes object"),
        (yaml.safe_dump_all([ONE, {"rollout": {"maxCluster": 1}}]), "document 2: rollout.maxCluster: unknown field"),
        (yaml.safe_dump_all([config_map("a", "x"), config_map("a", "y")]), "name the namespaces x, y"),
    ):
        assert cause in cli.error("apply", "web", "-f", "-", stdin=text)
    assert sqlite_api.http.get("/v1/works").json()["items"] == []


def test_a_work_is_previewed_followed_and_removed(cli, sqlite_api):
    works_api, a, b = WorksApi(sqlite_api.http), *(Worker(sqlite_api.join(name)) for name in "ab")
    works_api.divide(a=2, b=1)
    overrides = [{"clusters": ["b"], "target": {"name": "one"}, "patch": replace("/data/l", "fr")}]
    settings = {"overrides": overrides, "rollout": {"maxClusters": 1}}
    preview = cli(*APPLY, "-", "--dry-run", stdin=yaml.safe_dump_all([ONE, TWO, settings])).out
    assert [each.get("data") or each["spec"]["replicas"] for each in yaml.safe_load_all(preview)] == [
        {"l": "en"}, 2, {"l": "fr"}, 1,
    ]  # fmt: skip
    assert "# b (replicas: 1)" in preview and a.order() is None

    cli(*APPLY, "-", stdin=yaml.safe_dump_all([ONE, settings]))
    cli(*APPLY, "-", stdin=yaml.safe_dump_all([ONE, TWO]))
    assert works_api.get()["spec"]["overrides"] == overrides
    assert "not available after 0 s" in cli.error("works", "wait", "web", "-n", "shop", "--timeout", "0")
    refused = dict.fromkeys(("applied", "available", "degraded"), finding(False) | {"message": "no \x1b[2J"})
    a.answer(applied=False, objects=[refused | {"kind": "ConfigMap", "name": "one"}])
    assert "the rollout halted" in cli.error("works", "wait", "web", "-n", "shop")
    assert "ConfigMap one   Scripted: no \\x1b[2J" in cli("works", "describe", "web", "-n", "shop").out

    a.answer(readyReplicas=2), b.answer(readyReplicas=1)
    assert cli("works", "wait", "web", "-n", "shop").out == "work shop/web is available\n"
    assert cli("works", "list").rows[1][:7] == ["shop", "web", "web", "2/2", "2/2", "3/3", "Complete"]
    cli("works", "remove", "web", "-n", "shop", "--orphan")
    assert a.order()["action"] == "Orphan"


def test_a_failed_hook_ends_the_wait_for_a_rollout_that_cannot_halt(cli, sqlite_api):
    works_api, a = WorksApi(sqlite_api.http), Worker(sqlite_api.join("a"))
    works_api.place()
    cli(*APPLY, "-", stdin=yaml.safe_dump(ONE))

    def wait_after(reason):
        refused = dict.fromkeys(("applied", "available", "degraded"), finding(False) | {"reason": reason})
        a.answer(applied=False, degraded="exit code 3", objects=[refused | {"kind": "ConfigMap", "name": "one"}])
        return cli.error("works", "wait", "web", "-n", "shop", "--timeout", "0")

    assert "not available after 0 s" in wait_after("Forbidden")
    assert "a hook failed, and runs again only after a change of spec; a: exit code 3" in wait_after("HookFailed")


def test_a_release_is_followed_promoted_compared_and_rolled_back(cli, sqlite_api):
    works_api, a, b = WorksApi(sqlite_api.http), *(Worker(sqlite_api.join(name)) for name in "ab")
    sqlite_api.patch("b", labels={"ring": "canary"})
    works_api.place()
    web, stages = (
        ("web", "-n", "shop"),
        [{"name": "canary", "labelSelector": "ring"}, {"name": "all", "approval": True}],
    )

    def files(version):
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "s"},
            "stringData": {"k": f"hush{version}"},
        }
        return yaml.safe_dump_all([config_map("one", v=f"v{version}"), secret])

    first = cli("works", "diff", *web, "-f", "-", stdin=files(1), code=3).out
    assert "+  v: v1\n" in first and "+placement: web\n" in first and "hush" not in first
    cli(
        *APPLY, "-", stdin=files(1) + "---\n" + yaml.safe_dump({"rollout": {"stages": stages, "onFailure": "Rollback"}})
    )
    good = works_api.get()["generation"]
    b.answer()
    waited = cli("works", "wait", *web, "--for", "approval")
    assert waited.out == "work shop/web awaits approval of stage all\n"
    assert "stage canary: Complete, available on 1 of 1" in waited.err and f"--generation {good}`" in waited.err
    assert "stage all awaits approval" in cli("works", "wait", *web, "--timeout", "0", code=1).err
    assert cli("works", "pause", *web).out == "work shop/web paused\n"
    assert "promoted to stage all" in cli("works", "promote", *web, "--generation", str(good)).out
    assert ["all", "Paused", "0/1", "0/1", "0"] in [row[:5] for row in cli("works", "describe", *web).rows]
    cli("works", "resume", *web)
    a.answer()
    works_api.until(lambda status: status["rollout"]["outcome"] == "Complete")

    assert cli("works", "diff", *web, "-f", "-", stdin=files(1)).out == ""
    proposed = cli("works", "diff", *web, "-f", "-", stdin=files(2), code=3).out
    assert "-  v: v1\n+  v: v2\n" in proposed and "+  k: <redacted, changed>" in proposed and "hush" not in proposed
    cli(*APPLY, "-", stdin=files(2))
    bad = works_api.get()["generation"]
    assert cli("works", "diff", *web, code=3).out == proposed.replace("(files)", f"(generation {bad})")
    b.answer(degraded="ImagePullBackOff", available=False)
    works_api.until(lambda status: status["rollout"]["rollback"])
    assert f"rolled back to {good}; b is degraded: ImagePullBackOff" in cli.error("works", "wait", *web)
    a.answer(), b.answer()
    assert "unchanged and available" in cli(*APPLY, "-", "--wait", stdin=files(1)).out
    assert [row[3] for row in cli("works", "history", *web).rows[2:]] == ["RolledBack", "Complete"]

    assert "nothing was changed" in cli("works", "rollback", *web, "--to", str(bad), "--dry-run").err
    assert cli("works", "rollback", *web, "--to", str(bad)).out == f"work shop/web rolled back to generation {bad}\n"
    assert cli("works", "diff", "web", str(bad), "-n", "shop").out == ""
