"""Seeded random histories of one work on a real registry, with simulated agents. The rules must hold after every step.

`DELIVERY_SEEDS=200` runs more histories. A failure prints its history, and `-k 'rules[7]'` repeats one.
"""

import os
import random
from collections import defaultdict
from dataclasses import dataclass

import pytest

from testbed.http import checked
from tests.delivery.harness import WorkScenario, condition, first, outcome
from tests.delivery.manifests import deployment

SEEDS = int(os.environ.get("DELIVERY_SEEDS", "4"))
STEPS = 70
CLUSTERS = "abcde"
REPLICAS = 6
DRAIN = {"key": "drain", "effect": "NoExecute"}


@dataclass
class Copy:
    """What really runs on a cluster."""

    image: str
    replicas: int = 0
    ready: int = 0
    up_to_date: bool = False


class Agent:
    """Applies its latest order. Pods start and stop a step later, and old pods serve on while a bad image fails."""

    def __init__(self, worker, rng):
        self.worker, self.rng = worker, rng
        self.copy = None
        self.silent = self.poisoned = self.drained = False

    def step(self):
        """Returns the image that the registry now knows to have failed here, if any."""
        order = None if self.silent else self.worker.order()
        if order is None:
            return None
        if order["action"] == "Remove":
            done = not (self.copy and self.copy.ready)
            self.copy = None if done else Copy(self.copy.image)
            self._report(order, applied=done, available=False)
            return None
        spec = first(order)["spec"]
        image, share = spec["template"]["spec"]["containers"][0]["image"], spec["replicas"]
        copy = self.copy = self.copy or Copy(image)
        if copy.image != image:
            copy.image, copy.up_to_date = image, False
        elif image.startswith("good"):
            copy.ready, copy.up_to_date = min(copy.ready + self.rng.randint(1, REPLICAS), copy.replicas), True
        # Like an autoscaled workload, it may be available before it has grown to its share.
        copy.replicas = share if copy.replicas >= share or self.rng.random() < 0.6 else max(copy.replicas, 1)
        copy.ready = min(copy.ready, copy.replicas)
        if image.startswith("poison"):
            self.poisoned = True
            self.worker.member.report(healthy=False)
            return None
        crashing, available = image.startswith("crash"), copy.up_to_date and copy.ready == copy.replicas
        self._report(order, available=available, degraded=crashing, replicas=copy.replicas, readyReplicas=copy.ready)
        return image if crashing else None

    def _report(self, order, **fields):
        checked(self.worker.send(outcome(order, **fields)))

    def recover(self):
        self.silent = False
        self.worker.member.heartbeat()
        if self.poisoned:
            self.poisoned = False
            self.worker.member.report(healthy=True)


class World:
    def __init__(self, api, seed):
        self.api, self.rng, self.history = api, random.Random(seed), []
        self.scenario = WorkScenario(api, CLUSTERS)
        self.works_api = self.scenario.works_api
        self.agents = {name: Agent(worker, self.rng) for name, worker in self.scenario.workers.items()}
        api.declare("paper")
        self.images, self.rollouts, self.rollout, self.exists = {}, {}, {}, False
        self.given, self.failed, self.excused = defaultdict(set), defaultdict(set), defaultdict(set)
        self.canaries, self.promoted, self.rollbacks, self.paused = set(), set(), set(), False
        self.generations, self.stable = {}, None
        self.serving, self.floor = dict.fromkeys(CLUSTERS, 0), 0

    # What may happen. Each returns a note for the history.

    def release(self, kind=None):
        rng = self.rng
        image = f"{kind or rng.choice(['good', 'good', 'crash', 'hang', 'poison'])}:{len(self.images)}"
        rollout = {"timeoutSeconds": 60, "maxFailures": rng.choice([0, 0, 1])}
        rollout |= {"maxClusters": rng.choice([1, 1, 2])} if rng.random() < 0.85 else {}
        rollout |= {"handoverSeconds": 20} if rng.random() < 0.15 else {}
        if rng.random() < 0.5:
            canary = {"name": "canary", "labelSelector": "ring=canary", "soakSeconds": rng.choice([0, 10])}
            rollout["stages"] = [canary, {"name": "production", "approval": True}]
        rollout |= {"onFailure": "Rollback"} if rng.random() < 0.4 else {}
        self.images[self.works_api.put(deployment("web", image), rollout=rollout)["generation"]] = image
        self.rollouts[image] = self.rollout = rollout
        self.exists = True
        return image, rollout

    def relabel(self):
        name = self.rng.choice(CLUSTERS)
        self.canaries ^= {name}
        for image, rollout in self.rollouts.items():
            self.excused[image] |= {name} if "stages" in rollout else set()  # It gives up its stage's slot.
        self.api.patch(name, labels={"ring": "canary" if name in self.canaries else None})
        return sorted(self.canaries)

    def promote(self):
        reply = self._ask("promote")
        if reply.is_success:
            self.promoted.add(reply.json()["generation"])
        return reply.status_code

    def pause(self):
        if self._ask("resume" if self.paused else "pause").is_success:
            self.paused = not self.paused
        return self.paused

    def rollback(self):
        reply = self._ask("rollback")
        if reply.is_success:
            self.paused = False
        return reply.status_code

    def _ask(self, verb):
        reply = self.works_api.http.post(f"{self.works_api.root}/works/web:{verb}")
        assert reply.status_code in (200, 409), reply.text
        return reply

    def move(self, replicas=REPLICAS):
        names = self.rng.sample(CLUSTERS, self.rng.randint(1, 4))
        weights = [{"clusters": [name], "weight": self.rng.randint(1, 4)} for name in names]
        limit = self.rng.randint(max(len(names) - 1, 1), len(names))
        query = {"clusters": names, "replicas": replicas, "weights": weights, "maxClusters": limit}
        self.works_api.place(**query, failover={"afterSeconds": self.rng.choice([0, 10])})
        self.works_api.http.post(f"{self.works_api.root}/placements/web:rebalance", json={})
        return self.shares()

    def scale(self):
        return self.move(self.rng.choice([0, 3, 9]))

    def mistake(self):
        query = self.rng.choice(
            [{"clusters": ["paper"], "replicas": REPLICAS}, {"labelSelector": "a=typo", "minClusters": 0}]
        )
        self.works_api.place(**query)
        return query

    def drain(self):
        drained = [name for name, agent in self.agents.items() if agent.drained]
        name = self.rng.choice(drained or CLUSTERS)
        self.agents[name].drained = not drained
        self.api.patch(name, taints=[] if drained else [DRAIN])
        return name, not drained

    def silence(self):
        name = self.rng.choice(CLUSTERS)
        self.agents[name].silent = True
        self.wait(44)
        return name

    def recover(self):
        for agent in self.agents.values():
            agent.recover()
        self.wait(24)

    def wait(self, seconds=None):
        seconds = seconds or self.rng.choice([4, 24])
        self.api.pass_time(seconds, alive=[agent.worker.member for agent in self.agents.values() if not agent.silent])
        return seconds

    def restart(self):
        # A long outage costs no heartbeats, and takes every time limit past its end.
        seconds = self.rng.choice([0, 400])
        self.api.restart(down_for=seconds)
        for agent in self.agents.values():
            agent.worker.member.open(renew=True)
        return seconds

    def delete(self):
        if self.exists:
            self.works_api.delete()
        self.exists = self.paused = False

    def sync(self, names=None):
        names = names or self.rng.sample(CLUSTERS, self.rng.randint(2, 5))
        for name in names:
            if image := self.agents[name].step():
                self.failed[image].add(name)
            self.check()
        return names

    def do(self, action, *arguments):
        self.history.append(action.__name__)
        note = action(*arguments)
        self.check()
        self.history[-1] += f" {note or ''} -> serving {self.serving}"

    # The rules.

    @property
    def indexes(self):
        return self.api.registry.work_indexes

    def shares(self):
        return self.indexes.placements["shop/web"].shares

    def check(self):
        self.scenario.settle()

        async def read():
            orders = {each.cluster: each for _, each in self.indexes.assignments_of("shop/web")}
            return self.indexes.works.get("shop/web"), {name: orders[name] for name in CLUSTERS if name in orders}

        work, orders = self.api.on_loop(read)
        if work and work.generation not in self.images:
            self._check_rollback(work)
        self._check_stages(work, orders)
        self._check_failure_bound(orders)
        self._check_ready_replicas(orders)

    def _check_rollback(self, work):
        """Only a rollback makes a generation that nobody put, and it goes to a spec that runs."""
        image = self.images[work.generation] = self.images[work.rollback.to_generation]
        assert image.startswith("good"), f"rolled back to {image}"
        if work.rollback.automatic:
            assert self.rollouts[self.images[work.rollback.from_generation]].get("onFailure") == "Rollback"
        self.rollout = self.rollouts[image]
        self.rollbacks.add(work.generation)

    def _check_stages(self, work, orders):
        """No copy is changed while paused, or in production unapproved. No chosen cluster waits with nothing."""
        before, stable_before, self.stable = self.generations, self.stable, work and work.stable
        self.generations = {name: each.generation for name, each in orders.items() if each.action == "Apply"}
        if not self.exists:
            return
        gated = "stages" in self.rollout and work.generation not in self.promoted | self.rollbacks
        for name, generation in self.generations.items():
            if generation == work.generation != before.get(name):
                assert name in self.canaries or not gated or work.stable is None, f"{name} got it unapproved"
                is_free = name not in before or generation in self.rollbacks or generation == stable_before
                assert is_free or not self.paused, f"{name} got it in a pause"
            if generation == work.generation and gated and work.stable and name in self.shares():
                assert name in self.canaries, f"{name} is in production, and has the canaries' version"
        if work.stable:
            behind_namesake = {name for name, each in orders.items() if each.final}
            assert self.shares().keys() & set(CLUSTERS) <= self.generations.keys() | behind_namesake

    def _check_failure_bound(self, orders):
        """A spec that never becomes available reaches no more clusters than its slots and its allowance of failures."""
        shares = self.shares()
        for name, order in orders.items():
            self.given[self.images[order.generation]].add(name)
        for image, clusters in self.given.items():
            rollout = self.rollouts[image]
            for name in clusters:
                if name in orders and self.images[orders[name].generation] == image and orders[name].action == "Apply":
                    if image.startswith("poison") and self.agents[name].poisoned and self.agents[name].copy:
                        self.failed[image] |= {name} if self._fell_ill_after(orders[name]) else set()
                    if name in shares:
                        continue
                # One that left before it had failed says nothing about the spec.
                if name not in self.failed[image] and name not in shares:
                    self.excused[image].add(name)
            if "maxClusters" in rollout and not image.startswith("good"):
                counted = clusters - self.excused[image]
                slots = rollout["maxClusters"] * len(rollout.get("stages", [None]))
                assert len(counted) <= slots + rollout["maxFailures"], f"{image} reached {counted}"

    def _fell_ill_after(self, order):
        return self.indexes.clusters[order.cluster].health_changed_at.timestamp() >= order.issued_at

    def _check_ready_replicas(self, orders):
        """`serving` is what is ready and has not been told to stop. Only the registry's orders ever lower it."""
        before, shares = self.serving, self.shares()
        self.serving = {
            name: min(agent.copy.ready, orders[name].replicas or (REPLICAS if orders[name].replicas is None else 0))
            if agent.copy and name in orders and orders[name].action == "Apply"
            else 0
            for name, agent in self.agents.items()
        }
        total, wanted = sum(self.serving.values()), sum(filter(None, shares.values()))
        lowered = [name for name in CLUSTERS if self.serving[name] < before[name]]
        asked_for = (
            not self.exists
            or "handoverSeconds" in self.rollout
            or self.indexes.placements["shop/web"].rules.replicas == 0
            or all(self.agents[name].drained for name in lowered)
        )
        if lowered and asked_for:
            self.floor = 0
        elif lowered:
            assert total > 0, f"the last running copy was removed from {lowered}"
        if shares and wanted != self.floor:
            self.floor = 0  # It was scaled, so it is no longer only moving.
        assert total >= self.floor, f"a move left {self.serving} of {self.floor}"
        if shares and self.serving == dict.fromkeys(CLUSTERS, 0) | shares:
            self.floor = wanted

    def converge(self, expected):
        def held():
            return {name: (each.copy.image, each.copy.ready) for name, each in self.agents.items() if each.copy}

        for _ in range(40):
            self.do(self.sync, CLUSTERS)
            if self.exists and (stage := self.indexes.works["shop/web"].present_stage):
                self.do(self.wait, 11) if stage.state == "Soaking" else self.do(self.promote)
            elif held() == expected:
                break
        assert held() == expected


@pytest.mark.parametrize("seed", range(SEEDS))
def test_delivery_keeps_its_rules(sqlite_api, seed):
    world = World(sqlite_api, seed)
    chances = {
        world.sync: 40, world.move: 16, world.release: 9, world.drain: 7, world.wait: 5, world.mistake: 4,
        world.recover: 3, world.silence: 2, world.scale: 2, world.restart: 2, world.delete: 1,
        world.promote: 6, world.relabel: 4, world.rollback: 3, world.pause: 2,
    }  # fmt: skip
    try:
        world.do(world.move)
        world.do(world.relabel)
        world.do(world.release, "good")
        if seed % 2:  # With a generation to go back to from the start.
            world.converge({name: ("good:0", share) for name, share in world.shares().items()})
        for action in world.rng.choices(list(chances), list(chances.values()), k=STEPS):
            world.do(action if world.exists or action == world.sync else world.release)

        world.do(world.recover)
        world.do(world.release, "good")
        if world.paused:
            world.do(world.pause)
        if any(agent.drained for agent in world.agents.values()):
            world.do(world.drain)
        if not world.shares().keys() & set(CLUSTERS):
            world.do(world.move)
        image = world.images[max(world.images)]
        world.converge({name: (image, share) for name, share in world.shares().items()})
        world.do(world.sync, CLUSTERS)
        assert condition(world.works_api.status(), "Progressing")["reason"] == "Complete"

        world.do(world.delete)
        world.converge({})
        indexes = world.indexes
        assert not any(map(len, (indexes.works, indexes.contents, indexes.assignments, indexes.progress)))
    except AssertionError as error:
        error.add_note("\n".join(world.history))
        raise
