"""A scheduler plugin: keeps a workload on the greenest production clusters that have room for it.

The cache says when to think again, the plugin ranks by its own rule, and the registry checks taints and room.

    python carbon_scheduler.py https://registry.example.com:8443 viewer.token ca.crt
"""

import json
import sys
import time
from pathlib import Path

from registry.client import Cache, Client, RegistryError, Snapshot, calls
from registry.schema.clusters import Cluster
from registry.schema.placement import PlacementQuery, Preference

CARBON_LABEL = "example.com/grams-co2-per-kwh"
WORKLOAD = PlacementQuery(label_selector="env=prod", replicas=10, requests={"cpu": "1"}, max_clusters=1, key="batch")
RETRY_SECONDS = 5


def preferences(fleet: Snapshot[Cluster]) -> list[Preference]:
    """The 32 lowest figures in the fleet, each weighing less than the one before."""
    labels = {cluster.labels.get(CARBON_LABEL, "") for cluster in fleet.items.values()}
    lowest = sorted(filter(str.isdecimal, labels), key=int)[:32]
    return [
        Preference(weight=100 - rank, label_selector=f"{CARBON_LABEL}={grams}") for rank, grams in enumerate(lowest)
    ]


def main(url: str, token_file: str, ca_file: str) -> None:
    with (
        Client(url, Path(token_file).read_text, ca=ca_file) as client,
        Cache(client, calls.clusters(label_selector="env=prod")) as cache,
    ):
        placed, seen = None, -1
        while True:
            # While the cache is stale, or the query fails or cannot be met, the work stays where it is.
            fleet = cache.wait_until(lambda now, seen=seen: now.revision > seen and not now.stale)
            try:
                answer = client.query_placement(
                    WORKLOAD.replace(prefer=preferences(fleet)), min_revision=fleet.revision
                )
            except RegistryError as error:
                if not error.transient:
                    raise
                time.sleep(error.retry_after or RETRY_SECONDS)
                continue
            seen = fleet.revision
            shares = {decision.cluster: decision.replicas for decision in answer.decisions}
            if answer.satisfied and shares != placed:
                placed = shares
                print(json.dumps(placed), flush=True)  # A real plugin would deploy here.


if __name__ == "__main__":
    main(*sys.argv[1:])
