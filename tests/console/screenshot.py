"""Makes the README's picture of the console, from a made-up fleet of simulated members.

python -m tests.console.screenshot docs/console.png
"""

import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.console.browser import Tab, chromium, expect_freshness, window_of
from tests.fixtures.registry import LEASE, ManualClock, ServedRegistry

REGIONS = {
    "us-east-1": 9, "eu-west-1": 8, "us-west-2": 6, "europe-west4": 6,
    "geneva": 5, "ap-northeast-1": 4, "uksouth": 3, "sa-east-1": 2,
}  # fmt: skip
PURPOSES = ["api", "batch", "web", "data", "edge", "ml", "search", "shop", "stream"]
UNREACHABLE = {"api-sa-east-1", "edge-us-east-1"}
NOT_READY = {"batch-eu-west-1"}
PENDING = {"edge-geneva"}
TAINTED = {"api-europe-west4": "maintenance", "ml-us-east-1": "gpu"}


def populate(api):
    rng = random.Random(7)
    members = {}
    for region, size in REGIONS.items():
        for purpose in PURPOSES[:size]:
            name = f"{purpose}-{region}"
            state = _state(rng, region) | {"healthy": name not in NOT_READY}
            labels = {"env": rng.choice(["prod", "prod", "staging"]), "purpose": purpose}
            members[name] = api.join(name, state, labels=labels, autoApprove=name not in PENDING)
    for name, key in TAINTED.items():
        api.patch(name, taints=[{"key": key, "effect": "NoSchedule"}])
    api.pass_time(LEASE + 5, alive=[member for name, member in members.items() if name not in UNREACHABLE])
    return members


def _state(rng, region):
    nodes, free = rng.randint(6, 60), rng.uniform(0.05, 0.7)
    return {
        "labels": {"topology.kubernetes.io/region": region},
        "kubernetesVersion": rng.choice(["v1.32.9", "v1.33.5", "v1.34.1"]),
        "resources": {
            "allocatable": {"cpu": nodes * 16, "memory": f"{nodes * 64}Gi"},
            "available": {"cpu": int(nodes * 16 * free), "memory": f"{int(nodes * 64 * free * rng.uniform(1, 1.3))}Gi"},
        },
    }


def main(picture):
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(ServedRegistry(Path(directory), ManualClock())) as api,
        chromium() as browser,
        window_of(browser, height=1000) as window,
    ):
        populate(api)
        page = Tab(window, api).sign_in()
        expect_freshness(page, "Live")
        page.screenshot(path=picture)


if __name__ == "__main__":
    main(sys.argv[1])
