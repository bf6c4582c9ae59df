"""Pools on an in-process registry, and members that take their jobs one call at a time."""

from registry.schema.job_protocol import SYNC_PATH, JobOrders
from registry.schema.job_sets import JobId, JobSet
from testbed.http import checked

PLACEMENT = "/v1/namespaces/lab/placements/batch"
POOL = "/v1/namespaces/lab/job-pools/sweep"


def template(requests=None, **spec):
    container = {"name": "main", "image": "solver:1"} | ({"resources": {"requests": requests}} if requests else {})
    pod = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod, **spec}}


def pool_spec(count, **fields):
    return {"placement": "batch", "count": count, "template": template({"cpu": "1"}), **fields}


def jobs(*indexes, attempt=1):
    return JobSet.of(JobId(attempt, index) for index in indexes)


def counts(status):
    return tuple(status[field] for field in ("pending", "running", "succeeded", "failed"))


class Worker:
    """A member with one pool."""

    def __init__(self, scenario, member):
        self.scenario, self.member = scenario, member

    def send(self, **report):
        report = {field: value.root if isinstance(value, JobSet) else value for field, value in report.items()}
        pools = [{"uid": self.scenario.uid, "jobNamespace": "lab"} | report] if report else []
        return self.member.http.post(SYNC_PATH, json={"pools": pools})

    def sync(self, **report):
        """The desired state that it gets in return, if any."""
        orders = JobOrders.model_validate_json(checked(self.send(**report)).content)
        return next((order for order in orders.pools if order.uid == self.scenario.uid), None)

    def offered(self):
        self.scenario.settle()
        order = self.sync()
        return order.offered if order else jobs()

    def start(self):
        offered = self.offered()
        assert not offered or offered - self.sync(unfinished=offered).started == jobs()
        return offered


class PoolScenario:
    def __init__(self, api):
        self.api = api
        self.uid = None

    def join(self, name, cpu=4, **token):
        return Worker(self, self.api.join(name, {"resources": {"available": {"cpu": str(cpu)}}}, **token))

    def place(self, name="batch", **rules):
        checked(self.api.http.put(f"/v1/namespaces/lab/placements/{name}", json=rules))

    def put(self, count, client=None, **fields):
        pool = checked((client or self.api.http).put(POOL, json=pool_spec(count, **fields))).json()
        self.uid = pool["uid"]
        return pool

    def act(self, verb):
        return checked(self.api.http.post(f"{POOL}:{verb}")).json()["status"]

    def settle(self):
        revision = None
        while revision != self.api.core.fleet.revision:
            revision = self.api.core.fleet.revision
            self.api.on_loop(self.api.registry.pool_controller.step)

    def status(self):
        self.settle()
        pool = checked(self.api.http.get(POOL)).json()
        status = pool["status"]
        assert sum(counts(status)) + status["cancelled"] == pool["spec"]["count"]
        for field in ("running", "succeeded", "failed"):
            assert sum(each[field] for each in status["clusters"]) == status[field]
        return status

    def in_flight(self):
        return {each["cluster"]: n for each in self.status()["clusters"] if (n := each["pending"] + each["running"])}

    def free_cpus(self, cluster):
        answer = self.api.query(clusters=[cluster], requests={"cpu": "1"}, replicas=1000, allowPartial=True)
        return 1000 - answer["unplacedReplicas"]
