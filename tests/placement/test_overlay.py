import pickle
import random
from dataclasses import replace
from functools import partial

import pytest

from registry.placement.capacity.matching import Reservation
from registry.placement.index.columns import ClusterInfo, FleetColumns
from registry.placement.index.overlay import FleetOverlay
from tests.placement.fleets import NOW, ask, cluster, fleet_of

SIZED = {"requests": {"cpu": "2"}, "replicas": 40}
QUERIES = [
    {"labelSelector": "zone in (1,2,9)", "include": ["labels"], "explain": True, **SIZED},
    {"maxClusters": 5, "current": [{"cluster": f"c{number}", "replicas": 2} for number in range(4)], **SIZED},
    {"spread": [{"by": "zone", "maxSkew": 1}], "maxClusters": 12, "visible_sets": ["east"]},
    {"prefer": [{"weight": 3, "resource": "cpu"}, {"weight": 1, "labelSelector": "zone>4"}], "maxClusters": 9},
    {"labelSelector": "zone=9", "fallbacks": ["zone<3"], "excludeClusters": ["c1"], **SIZED},
    {"weights": [{"clusters": ["c2", "c3"], "weight": 5}, {"labelSelector": "zone=8", "weight": 1}], "replicas": 30},
    {"tolerations": [{"key": "k", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}]},
]


def random_cluster(rng, name, zones):
    effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule", *[None] * 6])
    return cluster(
        name,
        {"zone": str(rng.randrange(zones))} if rng.random() < 0.9 else {},
        free={"cpu": str(rng.randrange(40))},
        nodes=[(rng.randint(1, 6), {"cpu": str(rng.randrange(9))})] if rng.random() < 0.5 else None,
        taints=[{"key": "k", "effect": effect, "timeAdded": rng.choice([NOW, None])}] if effect else [],
        cluster_set=rng.choice(["east", "west"]),
        membership="Pending" if rng.random() < 0.03 else "Member",
    )


def really_changed(live, changes):
    fleet = fleet_of(map(live.get, live.row_of))
    for name in {*live.row_of, *(name for name, _ in changes)}:
        fleet.set_reserved(name, live.reservation_of(name).total)
    for name, change in changes:
        if change is None:
            fleet.remove(name)
        elif isinstance(change, Reservation):
            fleet.set_reserved(name, change.total)
        elif isinstance(change, ClusterInfo):
            fleet.put(change)
        elif name in fleet:
            fleet.put(change(fleet[name]))
    return fleet


@pytest.mark.parametrize("size", [8, 250])
def test_stacked_overlays_answer_as_the_changed_fleet_would_while_the_live_one_moves(size):
    rng = random.Random(size)
    names = [f"c{number}" for number in range(size)]
    live = fleet_of(random_cluster(rng, name, 4) for name in names[: size * 3 // 4])
    lower = FleetOverlay(live)
    upper = FleetOverlay(lower)
    changes, put = {lower: [], upper: []}, set()
    for _ in range(12):
        for name in rng.sample(names, size // 8):
            live.remove(name) if rng.random() < 0.3 else live.put(random_cluster(rng, name, 4))
            # Nothing is reserved in the live fleet on a cluster that only an overlay has.
            if (reserved := rng.choice(names)) in live or reserved not in put:
                live.set_reserved(reserved, {"cpu": 1000 * rng.randrange(9)})
        before = pickle.dumps((live.room, live))
        for name in rng.sample(names, size // 8):
            overlay, other = rng.choice([lower, upper]), random_cluster(rng, name, 10)
            if rng.random() < 0.15:
                overlay.remove(name)
                change = None
            elif rng.random() < 0.3:
                overlay.put(change := other)
                put.add(name)
            elif rng.random() < 0.5:
                change = Reservation({"cpu": 1000 * rng.randrange(9)}, {})
                overlay.override_reservation(name, lambda reservation=change: reservation)
            else:
                attributes = rng.sample(["labels", "taints", "cluster_set", "membership", "available", "node_room"], 2)
                change = partial(replace, **{attribute: getattr(other, attribute) for attribute in attributes})
                overlay.edit(name, change)
            changes[overlay].append((name, change))
        expected = really_changed(live, changes[lower] + changes[upper])
        for query in QUERIES:
            assert ask(upper, **query) == ask(expected, **query), query
        assert live.generation == pickle.loads(before)[1].generation
        for query in QUERIES[:2]:
            assert ask(live, **query) == ask(pickle.loads(before)[1], **query)


def test_a_change_copies_only_that_cluster(monkeypatch):
    live = fleet_of(cluster(f"c{number}", free={"cpu": "1"}) for number in range(50))
    copied, put = [], FleetColumns.put
    monkeypatch.setattr(FleetColumns, "put", lambda fleet, info: copied.append(info.name) or put(fleet, info))
    overlay = FleetOverlay(live)
    for number in range(3):
        overlay.override_reservation(f"c{number}", lambda: Reservation({"cpu": 1000}, {}))
        live.set_reserved("c49", {"memory": number})
        assert ask(overlay, requests={"cpu": "1"}).rejected == {"InsufficientRoom": number + 1}
    assert copied == ["c0", "c1", "c2"]
