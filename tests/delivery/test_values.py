"""Per-cluster values: variables, merge patches, and image tags."""

import json

import pytest
import yaml
from pydantic import ValidationError

from registry.schema.errors import Invalid
from registry.schema.work_variables import fill
from testbed.http import checked
from tests.delivery.harness import WorksApi, WorkScenario, first
from tests.delivery.manifests import config_map, deployment, named, replace, secret
from tests.delivery.test_commands import APPLY
from tests.delivery.test_commands import cli as cli
from tests.delivery.test_commands import offline as offline
from tests.delivery.test_commands import sqlite_api as sqlite_api
from tests.delivery.test_rendering import render

DIGEST = "sha256:" + "a" * 64
HOSTILE = '", "kind": "Secret"}\n---\n${cluster.name} $${x} \\1 \\g<0>'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${cluster.name}.${cluster.labels.example.com/tier}", "a.7"),
        ("${cluster.claims.id.k8s.io}", HOSTILE),
        ("$${cluster.name} $$${HOME}", "${cluster.name} $${HOME}"),
        ("${HOME:-/${cluster.name}} $$ $(A) ${cluster} ${#all[@]} ${", "${HOME:-/a} $$ $(A) ${cluster} ${#all[@]} ${"),
    ],
)
def test_a_value_is_only_ever_text(text, expected):
    manifest = config_map("one", **{"${cluster.name}": text})
    fill([manifest], {"name": "a", "labels.example.com/tier": "7", "claims.id.k8s.io": HOSTILE}, "a")
    assert manifest == config_map("one", **{"${cluster.name}": expected})


def test_values_can_neither_blow_a_manifest_up_nor_make_two_the_same():
    with pytest.raises(Invalid, match="cluster a would add over"):
        fill([config_map("one", k="${cluster.claims.c}" * 2000)], {"claims.c": "x" * 4000}, "a")
    with pytest.raises(Invalid, match="two manifests are ConfigMap 'a'"):
        fill([config_map("a"), config_map("${cluster.name}")], {"name": "a"}, "a")


RENAME = [{"op": "copy", "from": "/data/k", "path": "/metadata/name"}]


@pytest.mark.parametrize(
    ("manifest", "override", "message"),
    [
        (config_map("x-${cluster.claims.c}"), {}, "a new value would delete the object"),
        (config_map("x-${cluster.labels.env}"), {}, "a new value would delete the object"),
        (config_map("x", k="${cluster.claims.c}"), {"patch": RENAME}, "a new value would delete the object"),
        (config_map("x", "${cluster.name}"), {}, "must be a DNS label"),
        (config_map("x"), {"merge": {"metadata": {"namespace": "${cluster.claims.c}"}}}, "must be a DNS label"),
        (named("v1", "${cluster.claims.c}", "x"), {}, "kind: .* is not valid"),
        (named("v1", "Secret", "x", data={"k": "${cluster.name}"}), {}, "put that entry in stringData"),
        (config_map("x", k="${cluster.nmae}"), {}, "none of name, id"),
        (config_map("x", k="${cluster.name"), {}, "none of name, id"),
        (config_map("x", k="".join(f"${{cluster.labels.l{n}}}" for n in range(33))), {}, "at most 32"),
        (config_map("x"), {"merge": {"kind": "Secret"}}, "another kind"),
        (config_map("x"), {"merge": {"metadata": None}}, "metadata.name is required"),
        (deployment("x"), {"images": [{"from": "ngnix", "tag": "2"}]}, "matches no image"),
        (deployment("x"), {"images": [{"from": "nginx:1.27", "tag": "2"}]}, "matches no image"),
    ],
)
def test_what_would_go_wrong_on_every_cluster_is_refused(manifest, override, message):
    with pytest.raises((Invalid, ValidationError), match=message):
        render(manifest, overrides=[override], substitute=True)


def test_a_merge_patch_creates_parents_and_is_not_changed_by_what_follows():
    merge = {"metadata": {"labels": {"a": "1", "none": None}}, "data": {"old": None}, "list": [1]}
    overrides = [{"merge": merge, "patch": [{"op": "add", "path": "/list/-", "value": 2}]}]
    for each in render(config_map("one", old="1", kept="2"), config_map("two", kept="2"), overrides=overrides):
        found = each.manifest
        assert (found["metadata"]["labels"], found["data"], found["list"]) == ({"a": "1"}, {"kept": "2"}, [1, 2])


@pytest.mark.parametrize(
    ("image", "rewrite", "expected"),
    [
        ("nginx", {"tag": "2"}, "nginx:2"),
        (f"nginx:1@{DIGEST}", {"from": "nginx", "tag": "2"}, "nginx:2"),
        ("localhost:5000/app:1", {"from": "localhost:5000", "digest": DIGEST}, f"localhost:5000/app@{DIGEST}"),
        ("nginx:1", {"from": "docker.io", "to": "m.example", "tag": "2"}, "m.example/library/nginx:2"),
        ("q.example/app:1", {"from": "q.example/app", "to": "m.example/fork", "tag": "2"}, "m.example/fork:2"),
        ("app:${cluster.labels.example.com/version}", {"from": "app", "tag": "2"}, "app:2"),
    ],
)
def test_an_image_gets_a_tag_or_a_digest(image, rewrite, expected):
    [web] = render(deployment("web", image), overrides=[{"images": [rewrite]}])
    assert web.manifest["spec"]["template"]["spec"]["containers"][0]["image"] == expected


def test_a_new_value_renders_its_own_cluster_again_and_a_missing_one_fails_it_alone(sqlite_api):
    scenario = WorkScenario(sqlite_api)
    works_api, (a, b, c) = scenario.works_api, scenario.workers.values()

    def versions():
        scenario.settle()
        return [worker.order()["version"] for worker in (a, b, c)]

    def claim(worker, **claims):
        worker.member.report(claims=worker.member.state.get("claims", {}) | claims)

    works_api.place()
    sqlite_api.patch("a", labels={"env": "prod"})
    overrides = [
        {"clusters": ["b"], "patch": replace("/data/env", "none")},
        {"clusters": ["a"], "merge": {"data": {"dns": "${cluster.claims.dns}"}}},
    ]
    claim(a, dns="one")
    manifest = config_map("for-${cluster.name}", env="${cluster.labels.env}", id="${cluster.id}")
    works_api.put(manifest, overrides=overrides, substitute=True)
    assert first(a.order()) == config_map("for-a", "shop", env="prod", id=a.member.id, dns="one")
    assert first(b.order())["data"] == {"env": "none", "id": b.member.id}
    assert c.order()["problem"].startswith("cluster c has no label env, which ConfigMap")

    before = versions()
    claim(a, other="x"), claim(b, dns="two"), sqlite_api.patch("a", labels={"other": "x"})
    assert versions() == before

    claim(a, dns=HOSTILE)
    a.await_order(lambda order: first(order)["data"]["dns"] == HOSTILE)
    assert versions()[1:] == before[1:]
    sqlite_api.patch("c", labels={"env": "test"})
    assert first(c.await_order(lambda order: "objects" in order))["data"]["env"] == "test"

    claim(a, dns="x" * 5000)
    order = a.await_order(lambda order: "problem" in order)
    assert order["action"] == "Apply" and "cluster a come to over 4096 bytes" in order["problem"]

    works_api.put(manifest | {"metadata": {"name": "plain"}, "data": {"k": "$${cluster.name} ${cluster.id}"}})
    assert first(a.order())["data"] == {"k": "$${cluster.name} ${cluster.id}"}


def test_a_merged_secret_is_redacted(sqlite_api):
    works_api, viewer = WorksApi(sqlite_api.http), WorksApi(sqlite_api.user("viewer"))
    works_api.put(secret("login"), overrides=[{"merge": {"stringData": {"password": "hunter2"}}}])
    spec = viewer.get()["spec"]
    assert spec["overrides"] == [{"merge": {"stringData": {"password": "<redacted>"}}}]
    assert works_api.try_put(*spec["manifests"], overrides=spec["overrides"]).json()["code"] == "Redacted"


def test_a_dry_run_shows_each_distinct_rendering(cli, sqlite_api, monkeypatch):
    for name, env in zip("abc", ("prod", "test", "prod"), strict=True):
        sqlite_api.declare(name, labels={"env": env})
    works_api = WorksApi(sqlite_api.http)
    works_api.place()
    manifests = [config_map("one", env="${cluster.labels.env}"), secret("login", password="hunter2")]
    text = yaml.safe_dump_all(manifests)
    assert "--substitute fills it in" in cli(*APPLY, "-", "--dry-run", stdin=text).err

    dry_run = *APPLY, "-", "--dry-run", "--substitute"
    shown = cli(*dry_run, stdin=text).out
    assert "# a, c\n" in shown and "# b\n" in shown and "hunter2" not in shown
    assert [each["data"]["env"] for each in yaml.safe_load_all(shown) if "data" in each] == ["prod", "test"]
    assert "<redacted>" in json.dumps(json.loads(cli(*dry_run, "-o", "json", stdin=text).out))
    assert "hunter2" in cli(*dry_run, "--show-secrets", stdin=text).out

    sqlite_api.declare("d")
    works_api.place()
    monkeypatch.setattr("registry.delivery.renderings.MAX_PREVIEW_RENDERINGS", 2)
    body = {"placement": "web", "manifests": manifests, "substitute": True}
    WorkScenario(sqlite_api, "").settle()
    preview = checked(sqlite_api.http.post(f"{works_api.root}/works/web:preview", json=body)).json()
    assert ([each["clusters"] for each in preview["items"]], preview["unlisted"]) == ([["a", "c"], ["d"]], 1)
    assert preview["items"][1]["problem"].startswith("cluster d has no label env")


@pytest.mark.parametrize(("limit", "value"), [("MAX_PAGE_BYTES", 20_000), ("MAX_PREVIEW_SECONDS", -1)])
def test_a_preview_is_limited_by_what_patches_make_of_a_short_spec(sqlite_api, monkeypatch, limit, value):
    for name in "ab":
        sqlite_api.declare(name)
    works_api = WorksApi(sqlite_api.http)
    works_api.place()
    doublings = [{"op": "copy", "from": "/spec", "path": f"/spec/{number}"} for number in range(8)]
    target = {"kind": "ConfigMap"}
    overrides = [{"target": target, "patch": doublings}, {"target": target, "clusters": ["b"], "merge": {"b": 1}}]
    body = {"placement": "web", "manifests": [config_map("one") | {"spec": {"k": "x" * 100}}], "overrides": overrides}
    path = f"{works_api.root}/works/web:preview"
    assert len(checked(sqlite_api.http.post(path, json=body)).json()["items"]) == 2
    monkeypatch.setattr(f"registry.delivery.renderings.{limit}", value)
    assert "too large or too slow" in sqlite_api.http.post(path, json=body).json()["detail"]
    assert sqlite_api.http.post(path, json=body | {"substitute": True}).json()["unlisted"]
