"""A namespace's works as a user sees them, and a member that reports status as it is told to."""

import asyncio

from registry.delivery.reconciler import reconcile
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.manifests import config_map


def condition(holder, type_):
    return next(each for each in holder["conditions"] if each["type"] == type_)


def holds(holder, type_):
    return condition(holder, type_)["status"] == "True"


class WorksApi:
    def __init__(self, http, namespace="shop", logs=()):
        self.http, self.namespace, self.logs = http, namespace, logs
        self.root = f"/v1/namespaces/{namespace}"

    def place(self, name="web", **query):
        return checked(self.http.put(f"{self.root}/placements/{name}", json=query)).json()

    def divide(self, name="web", **shares):
        weights = [{"clusters": [cluster], "weight": share} for cluster, share in shares.items()]
        self.place(name, clusters=list(shares), replicas=sum(shares.values()), division="Weighted", weights=weights)

    def try_put(self, *manifests, name="web", placement="web", headers=None, **fields):
        body = {"placement": placement, "manifests": list(manifests), **fields}
        return self.http.put(f"{self.root}/works/{name}", json=body, headers=headers)

    def put(self, *manifests, **fields):
        return checked(self.try_put(*manifests, **fields)).json()

    def get(self, name="web"):
        return checked(self.http.get(f"{self.root}/works/{name}")).json()

    def status(self, name="web"):
        return self.get(name)["status"]

    def delete(self, name="web", **params):
        checked(self.http.delete(f"{self.root}/works/{name}", params=params))

    def until(self, test, name="web"):
        """The first status that passes the test."""
        try:
            return wait_until(
                lambda: (status := self.status(name)) and test(status) and status, "a status", logs=self.logs
            )
        except TimeoutError as error:
            raise AssertionError(self.status(name)) from error

    def until_true(self, type_, name="web"):
        return self.until(lambda status: holds(status, type_), name)

    def until_reason(self, type_, reason, name="web"):
        return self.until(lambda status: condition(status, type_)["reason"] == reason, name)


def finding(true):
    """Text stands for True, with that message."""
    return {"status": str(bool(true)), "reason": "Scripted"} | ({"message": true} if isinstance(true, str) else {})


def outcome(order, applied=True, available=True, degraded=False, **fields):
    findings = {"applied": finding(applied), "available": finding(available), "degraded": finding(degraded)}
    return {key: order[key] for key in ("namespace", "name", "version")} | findings | fields


class Worker:
    def __init__(self, member):
        self.member, self.name, self.http = member, member.name, member.http

    def poll(self, **params):
        return checked(self.http.get("/v1/agent/works", params=params)).json()

    def order(self, name="web"):
        return next((each for each in self.poll()["items"] if each["name"] == name), None)

    def await_order(self, test=lambda order: True, name="web"):
        return wait_until(lambda: (order := self.order(name)) and test(order) and order, f"an order for {self.name}")

    def send(self, *outcomes):
        return self.http.post("/v1/agent/works/status", json={"items": outcomes})

    def answer(self, name="web", **fields):
        assert checked(self.send(outcome(self.await_order(name=name), **fields))).json() == {"accepted": 1}


def first(order):
    return order["objects"][0]["manifest"]


class WorkScenario:
    """The work `shop/web` on a few scripted members."""

    def __init__(self, api, names="abc"):
        self.api, self.works_api = api, WorksApi(api.http)
        self.workers = {name: Worker(api.join(name)) for name in names}

    def settle(self):
        """Until placements and works have nothing left to do, so that a test can tell what does not happen."""
        registry, fleet = self.api.registry, self.api.core.fleet

        def reconcile_all(tx):
            for key in [key for key, _ in registry.work_indexes.works.items()]:
                reconcile(tx, registry.work_indexes, key)

        async def settle():
            settled_at = None
            while settled_at != fleet.revision:
                settled_at = fleet.revision
                while not registry.scheduler.idle:
                    await asyncio.sleep(0.002)
                await fleet.write(reconcile_all)

        self.api.on_loop(settle)

    def given(self, read):
        """What each cluster is told once nothing more is to come, by name; `-` where it is told nothing."""
        self.settle()
        orders = [worker.order() for worker in self.workers.values()]
        return "".join(
            "-" if not each else "x" if each["action"] == "Remove" else str(read(first(each))) for each in orders
        )

    def versions(self):
        return self.given(lambda manifest: manifest["data"]["v"])

    def shares(self):
        return self.given(lambda manifest: manifest["spec"]["replicas"])

    def states(self):
        return {each["cluster"]: each["state"] for each in self.works_api.status()["clusters"]}

    def drain(self, name):
        self.api.patch(name, taints=[{"key": "drain", "effect": "NoExecute"}])
        self.settle()

    def release(self, version, **rollout):
        self.works_api.put(config_map("web", v=str(version)), rollout=rollout)

    def answer(self, names, **fields):
        for cluster in names:
            self.workers[cluster].answer(**fields)

    def pass_time(self, seconds, alive="abc"):
        self.api.pass_time(seconds, alive=[self.workers[name].member for name in alive])
