"""A preview is taken, the write is made, and the two must agree."""

import os
import random

import pytest

from registry.scheduling import controller
from testbed.http import checked
from tests.delivery.harness import Worker

CLUSTERS = [f"c{number}" for number in range(7)]
NAMES = [f"p{number}" for number in range(12)]


def random_spec(rng, may_follow=True):
    spec = {"labelSelector": rng.choice(["", "env=prod", "env=dev", "region!=r0"])}
    if rng.random() < 0.8:
        spec |= {"replicas": rng.randint(1, 8), "requests": {"cpu": rng.choice(["1", "2"])}}
        spec |= {"division": rng.choice(["Capacity", "Packed", "Duplicate"]), "allowPartial": rng.random() < 0.3}
    if rng.random() < 0.4:
        spec |= {"priority": rng.randint(-1, 1), "preemptible": rng.random() < 0.6}
    if rng.random() < 0.5:
        spec["maxClusters"] = rng.randint(1, 3)
    if rng.random() < 0.2:
        spec["spread"] = [{"by": "region", "maxSkew": 1}]
    if rng.random() < 0.3:
        term = {"placement": f"shop/{rng.choice(NAMES[:3])}", "by": rng.choice([None, "region"])}
        spec |= {rng.choice(["affinity", "antiAffinity"]): [term]} if may_follow else {}
    if rng.random() < 0.15:
        spec["expression"] = "cluster.labels.env != 'dev' && cluster.name != 'c1'"
    return spec


def random_write(rng, fleet, taint_key):
    cluster, name = f"/v1/clusters/{rng.choice(CLUSTERS)}", rng.choice(NAMES)
    work = f"/v1/namespaces/shop/works/{name}"
    taint = {"key": taint_key, "effect": rng.choice(["NoExecute", "NoExecute", "NoSchedule"])}
    taints, rollout = rng.choice([[], [taint]]), rng.choice([{}, {"handoverSeconds": 0}])
    writes = [
        (6, ("PATCH", cluster, {"labels": {"env": rng.choice(["prod", "dev", None])}})),
        (5, ("PATCH", cluster, {"taints": taints})),
        (0.4, ("DELETE", cluster, None)),
        (5, ("PUT", fleet.path(name), random_spec(rng))),
        (1, ("DELETE", fleet.path(name), None)),
        (3, ("PUT", work, {"placement": rng.choice(NAMES), "manifests": [], "rollout": rollout})),
        (1, ("DELETE", work, None)),
    ]
    return rng.choices([write for _, write in writes], [weight for weight, _ in writes])[0]


def state_of(fleet):
    fleet.settle()
    placements, works = (checked(fleet.http.get(f"/v1/{kind}")).json()["items"] for kind in ("placements", "works"))
    decided = {
        each["name"]: (fleet.shares_in(each["status"]["decisions"]), each["status"]["satisfied"]) for each in placements
    }
    held = {
        (work["name"], row["cluster"]) for work in works for row in work["status"]["clusters"] if not row["removing"]
    }
    return decided, held


def pairs(entries):
    return {(each["work"], each["cluster"]) for each in entries}


@pytest.mark.parametrize("seed", range(int(os.environ.get("PREVIEW_ROUNDS", "2"))))
def test_a_dry_run_says_what_the_write_then_does(fleet, seed, monkeypatch):
    # Which of two waiting placements gets freed room can depend on where a busy machine ends the controller's batch.
    for name in ("_BATCH_SECONDS", "_DISPLACED_BATCH_SECONDS"):
        monkeypatch.setattr(controller, name, 60)
    rng = random.Random(seed)
    # A drain towards a cluster with no agent ends only after minutes, when the handover runs out.
    all_have_agents = seed % 2 == 0
    for number, name in enumerate(CLUSTERS):
        labels = {"env": rng.choice(["prod", "dev"]), "region": f"r{number % 3}"}
        cpu = str(rng.randint(8, 24))
        if all_have_agents or number % 4:
            member = fleet.api.join(name, {"resources": {"available": {"cpu": cpu}}}, labels=labels)
            fleet.workers.append(Worker(member))
        else:
            fleet.clusters(name, cpu=cpu, labels=labels)
    for name in NAMES:
        fleet.put(name, **random_spec(rng, may_follow=name not in NAMES[:3]))
        fleet.work(name)
    with_knock_on_moves = with_removals = 0
    decided, held = state_of(fleet)
    for _ in range(50):
        write = method, path, body = random_write(rng, fleet, "drain" if all_have_agents else "t")
        revision = fleet.api.core.fleet.revision
        dry = fleet.http.request(method, path, json=body, params={"dryRun": "true"})
        assert fleet.api.core.fleet.revision == revision
        real = fleet.http.request(method, path, json=body)
        if real.is_error:
            assert (dry.status_code, dry.json()) == (real.status_code, real.json())
            continue
        preview, expected = checked(dry).json(), dict(decided)
        for each in preview["placements"]:
            assert fleet.shares_in(each["before"]) == decided.get(each["name"], [{}])[0]
            expected[each["name"]] = fleet.shares_in(each["after"]), each["satisfied"]
        if method == "DELETE" and "/placements/" in path:
            assert expected.pop(path.split("/")[-1]) == ({}, True)
        held_before, (decided, held) = held, state_of(fleet)
        assert decided == expected, write
        gone = {each for each in held_before if method == "DELETE" and path == f"/v1/clusters/{each[1]}"}
        assert pairs(preview.get("orphaned", [])) == gone, write
        assert pairs(preview["removals"]) == held_before - held - gone, write
        with_knock_on_moves += len(preview["placements"]) > 1
        with_removals += bool(preview["removals"])
    assert min(with_knock_on_moves, with_removals) >= 3


def test_a_placement_that_tolerates_a_taint_for_a_while_is_shown_where_it_ends(fleet):
    fleet.clusters("a")
    fleet.put(
        replicas=1, tolerations=[{"key": "t", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3}]
    )
    fleet.clusters("b")
    taints = [{"key": "t", "effect": "NoExecute"}]
    [change] = fleet.preview("PATCH", "/v1/clusters/a", {"taints": taints})["placements"]
    fleet.api.patch("a", taints=taints)
    assert fleet.shares() == {"a": 1}
    fleet.api.pass_time(3)
    assert fleet.shares() == fleet.shares_in(change["after"]) == {"b": 1}


def test_losing_a_region_is_cumulative(fleet):
    fleet.clusters("a", "b", cpu="4", labels={"region": "east"})
    for name in ("one", "two", "three"):
        fleet.put(name, replicas=2, requests={"cpu": "1"}, maxClusters=1)
    fleet.clusters("c", cpu="4", labels={"region": "west"})
    preview = fleet.simulate({"matchLabels": {"region": "east"}})
    assert preview["lostClusters"] == 2
    outcomes = [(each["name"], each["satisfied"], fleet.shares_in(each["after"])) for each in preview["placements"]]
    assert outcomes == [("three", False, {}), ("one", True, {"c": 2}), ("two", True, {"c": 2})]
    assert fleet.room("c", cpu="1") == 4
    fleet.clusters("a", "b", taints=[{"key": "t", "effect": "NoExecute"}])
    assert [(name, fleet.status(name)["satisfied"], fleet.shares(name)) for name, *_ in outcomes] == outcomes
