"""Seeded random histories of three works that depend on each other, one of them protected.

The rules are checked against what the members were really told. `DELIVERY_SEEDS=200` runs more histories.
"""

import os
import random

import pytest

from testbed.http import checked
from tests.delivery.harness import WorkScenario, first, outcome
from tests.delivery.manifests import config_map

SEEDS = int(os.environ.get("DELIVERY_SEEDS", "2"))
CLUSTERS = "abc"
NEEDS = {"db": [], "api": ["db"], "app": ["api", "db"]}
PROTECTED = "api"


class World:
    def __init__(self, api, seed):
        self.api, self.rng, self.history = api, random.Random(seed), []
        self.scenario = WorkScenario(api, CLUSTERS)
        self.works_api = self.scenario.works_api
        self.versions, self.deleted, self.drained = dict.fromkeys(NEEDS, 0), set(), None
        self.orders = {name: {} for name in CLUSTERS}
        """By cluster, the last order for each work whose objects may be there."""
        self.available = {name: set() for name in CLUSTERS}
        self.confirmed = set()

    def put(self, work):
        self.versions[work] += 1
        self.deleted.discard(work)
        fields = {"dependsOn": NEEDS[work], "protect": work == PROTECTED}
        fields |= {"rollout": {"maxClusters": 1}} if self.rng.random() < 0.3 else {}
        self.works_api.put(config_map(work, v=str(self.versions[work])), name=work, placement=work, **fields)

    def move(self, work):
        clusters = self.rng.sample(CLUSTERS, self.rng.randint(1, 3))
        for each in NEEDS if self.rng.random() < 0.6 else [work]:
            self.works_api.place(each, clusters=clusters)

    def delete(self, work):
        if work not in self.deleted:
            self.deleted.add(work)
            self.works_api.delete(work)

    def drain(self, _):
        name, self.drained = (self.drained, None) if self.drained else [self.rng.choice(CLUSTERS)] * 2
        self.api.patch(name, taints=[{"key": "drain", "effect": "NoExecute"}] if self.drained else [])

    def confirm(self, _):
        path = f"{self.works_api.root}/works/{PROTECTED}"
        if (found := self.api.http.get(path)).status_code != 404:
            self.confirmed |= {each["cluster"] for each in found.json()["status"]["clusters"] if each["unconfirmed"]}
            checked(self.api.http.post(f"{path}:confirm-removals"))

    def report(self, _, chance=0.8):
        for name, worker in self.scenario.workers.items():
            for order in worker.poll()["items"]:
                up = self.rng.random() < chance
                if checked(worker.send(outcome(order, applied=up or order["action"] == "Apply", available=up))).json()[
                    "accepted"
                ]:
                    self._note(name, order, up)
                    self.check()

    def _note(self, name, order, up):
        (self.available[name].add if up else self.available[name].discard)(order["name"])
        if up and order["action"] == "Remove":
            self.available[name].discard(order["name"])
            self.orders[name].pop(order["name"], None)

    def do(self, action, work=None, **options):
        self.history.append(f"{action.__name__} {work}")
        action(work, **options)
        self.check()

    def check(self):
        self.scenario.settle()
        for name, worker in self.scenario.workers.items():
            known = self.orders[name]
            for order in worker.poll()["items"]:
                work, old = order["name"], known.get(order["name"])
                if order["action"] == "Apply":
                    # A work that is put again takes over what its deletion had not yet removed.
                    if old is None or (old["action"] == "Remove"):
                        assert self.available[name] >= set(NEEDS[work]), f"{name} got {work} too soon"
                    known[work] = order
                elif old and old["action"] == "Apply":
                    assert not any(work in NEEDS[other] for other in known), f"{work} left {name} before {known.keys()}"
                    if work == PROTECTED:
                        assert name in self.confirmed, f"{work} left {name} unasked"
                        self.confirmed.remove(name)
                    known[work] = order

    def converge(self, expected):
        def held():
            return [
                {work: each["action"] == "Apply" and int(first(each)["data"]["v"]) for work, each in known.items()}
                for known in self.orders.values()
            ]

        for _ in range(15):
            if held() == [expected] * len(CLUSTERS):
                break
            self.do(self.confirm), self.do(self.report, chance=1)
        assert held() == [expected] * len(CLUSTERS)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_order_and_protection_hold_in_any_history(sqlite_api, seed):
    world = World(sqlite_api, seed)
    chances = {world.report: 10, world.move: 4, world.put: 4, world.confirm: 2, world.delete: 1, world.drain: 1}
    try:
        for work in NEEDS:
            world.works_api.place(work), world.do(world.put, work)
        for action in world.rng.choices(list(chances), list(chances.values()), k=25):
            world.do(action, world.rng.choice(list(NEEDS)))

        if world.drained:
            world.do(world.drain)
        for work in NEEDS:
            world.works_api.place(work), world.check(), world.do(world.put, work)
        world.converge(world.versions)
        for work in NEEDS:
            world.do(world.delete, work)
        world.converge({})
    except AssertionError as error:
        error.add_note("\n".join(world.history))
        raise
