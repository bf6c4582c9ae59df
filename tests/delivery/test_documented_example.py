"""The specs in the docs are ones that work."""

import re

import yaml

from testbed.http import checked
from testbed.tools import CHECKOUT
from tests.delivery.harness import Worker, WorksApi, first


def test_the_documented_spec_is_delivered(sqlite_api):
    [spec] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/delivery.md").read_text(), re.DOTALL)
    works_api, tokyo = WorksApi(sqlite_api.http), Worker(sqlite_api.join("tokyo-1", labels={"country": "fr"}))
    works_api.place()
    checked(
        works_api.http.put(f"{works_api.root}/works/web", content=spec, headers={"Content-Type": "application/yaml"})
    )
    [container] = first(tokyo.order())["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["env"][0]["value"]) == ("mirror.example.jp/library/nginx:1.27", "fr_FR")


def test_the_documented_values_are_filled_in(sqlite_api):
    [spec] = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/values.md").read_text(), re.DOTALL)
    works_api, tokyo = WorksApi(sqlite_api.http), Worker(sqlite_api.join("tokyo-1", labels={"env": "test"}))
    works_api.place()
    checked(
        works_api.http.put(f"{works_api.root}/works/web", content=spec, headers={"Content-Type": "application/yaml"})
    )
    pod = first(tokyo.order())["spec"]["template"]["spec"]
    assert (pod["nodeSelector"], pod["containers"][0]["image"]) == ({"pool": "spot"}, "nginx:1.28")
    assert pod["containers"][0]["env"][0]["value"] == "tokyo-1.test.example.com"


def test_the_documented_stages_start_with_the_canary(sqlite_api):
    settings = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/releases.md").read_text(), re.DOTALL)[0]
    works_api = WorksApi(sqlite_api.http)
    sqlite_api.join("a", labels={"env": "prod"}), sqlite_api.join("b", labels={"ring": "canary"})
    works_api.place()
    assert [each["cluster"] for each in works_api.put(**yaml.safe_load(settings))["status"]["clusters"]] == ["b"]
