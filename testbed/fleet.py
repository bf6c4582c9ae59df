"""Seeded synthetic fleets, as the items of `POST /v1/clusters:import`.

python -m testbed.fleet 10000 [SEED] > fleet.json
"""

import json
import random
import sys
from typing import Any

REGIONS = {
    "aws": ["us-east-1", "us-east-2", "us-west-2", "eu-west-1", "eu-central-1", "ap-south-1",
            "ap-northeast-1", "sa-east-1"],
    "gcp": ["us-central1", "us-east4", "europe-west1", "europe-west4", "asia-east1",
            "asia-southeast1", "australia-southeast1"],
    "azure": ["eastus", "westus3", "northeurope", "westeurope", "japaneast", "uksouth"],
    "onprem": ["geneva", "amsterdam", "chicago"],
}  # fmt: skip


def make_fleet(size: int, seed: int = 1) -> list[dict[str, Any]]:
    rng = random.Random(seed)
    return [_cluster(number, rng) for number in range(size)]


def _cluster(number: int, rng: random.Random) -> dict[str, Any]:
    name = f"cluster-{number:06d}"
    provider = rng.choices(list(REGIONS), weights=[40, 30, 20, 10])[0]
    region = rng.choice(REGIONS[provider])
    labels = {
        "env": rng.choices(["prod", "staging", "dev"], weights=[50, 30, 20])[0],
        "provider": provider,
        "team": f"team-{rng.randrange(100):02d}",
        "tier": rng.choice(["gold", "silver", "bronze"]),
        "site": name,
        "topology.kubernetes.io/region": region,
        "topology.kubernetes.io/zone": f"{region}-{rng.choice('abc')}",
    }
    taints = []
    if rng.random() < 0.10:
        labels["gpu"] = rng.choice(["a100", "h100", "l4"])
        if rng.random() < 0.30:
            taints.append({"key": "dedicated", "value": "gpu", "effect": "NoSchedule"})
    if rng.random() < 0.05:
        taints.append({"key": "maintenance", "effect": "NoSchedule"})
    nodes = rng.randint(3, 200)
    total = {"cpu": nodes * 16_000, "memory": nodes * 65_536, "pods": nodes * 110}
    free = {key: int(amount * rng.uniform(0.05, 0.9)) for key, amount in total.items()}
    return {
        "name": name,
        "clusterSet": "default",
        "labels": labels,
        "claims": {
            "kubeversion.open-cluster-management.io": f"v1.{rng.randint(30, 34)}.{rng.randrange(9)}",
            "platform.open-cluster-management.io": provider,
        },
        "taints": taints,
        "resources": {"allocatable": _quantities(total), "available": _quantities(free)},
    }


def _quantities(amounts: dict[str, int]) -> dict[str, str]:
    units = {"cpu": "m", "memory": "Mi", "pods": ""}
    return {key: f"{amount}{units[key]}" for key, amount in amounts.items()}


if __name__ == "__main__":
    json.dump({"items": make_fleet(*map(int, sys.argv[1:]))}, sys.stdout)
