"""The spec in docs/delivery.md is one that works."""

import re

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
