import asyncio

import pytest

from testbed.http import checked


class Scene:
    """A registry, and short words for the placements of its namespace `shop`."""

    def __init__(self, api):
        self.api = api
        self.http = api.http

    def path(self, name):
        return f"/v1/namespaces/shop/placements/{name}"

    def clusters(self, *names, cpu=None, **fields):
        resources = {"resources": {"available": {"cpu": cpu}}} if cpu is not None else {}
        items = [{"name": name, **resources, **fields} for name in names]
        checked(self.http.post("/v1/clusters:import", json={"items": items}))

    def put(self, name="web", **spec):
        return checked(self.http.put(self.path(name), json=spec)).json()["status"]

    def delete(self, name="web"):
        checked(self.http.delete(self.path(name)))

    def rebalance(self, name="web", **body):
        return checked(self.http.post(self.path(name) + ":rebalance", json=body)).json()

    def drain(self, cluster):
        self.api.patch(cluster, taints=[{"key": "drain", "effect": "NoExecute"}])

    def settle(self):
        async def idle():
            async with asyncio.timeout(30):
                while not self.api.registry.scheduler.idle:
                    await asyncio.sleep(0.002)

        self.api.on_loop(idle)

    def get(self, name="web"):
        """Once the scheduler has nothing left to do."""
        self.settle()
        return checked(self.http.get(self.path(name))).json()

    def status(self, name="web"):
        return self.get(name)["status"]

    def shares(self, name="web"):
        return self.shares_in(self.status(name)["decisions"])

    def problems(self, name="web"):
        return {condition["type"]: condition["reason"] for condition in self.status(name)["conditions"]}

    def room(self, cluster, **requests):
        """How many replicas of this size a query finds room for."""
        answer = self.api.query(clusters=[cluster], requests=requests, replicas=10**6, allowPartial=True)
        return 10**6 - answer["unplacedReplicas"]

    def metric(self, name):
        self.settle()
        lines = checked(self.http.get("/metrics")).text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"cluster_registry_{name} "))

    @staticmethod
    def shares_in(decisions):
        return {decision["cluster"]: decision.get("replicas") for decision in decisions}


@pytest.fixture
def scene(sqlite_api):
    return Scene(sqlite_api)


@pytest.fixture
def stored_scene(api):
    """On each database in turn."""
    return Scene(api)


@pytest.fixture
def replicas(serve, postgres):
    """Two on one PostgreSQL database. The first leads."""
    url = postgres.create_database()
    first = serve(database_url=url)
    first.clock.advance(1)
    return Scene(first), Scene(serve(database_url=url))
