"""Members, writers and consumers that keep going through a fault, and the four promises that they hold it to."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from testbed.http import checked
from testbed.processes import wait_until
from tests.fixtures.member import SimulatedMember

HEALTHY = ("healthy-0", "healthy-1")
DOOMED = "doomed"
WRITE_PAUSE = 0.15
_NUMBERS = itertools.count()


class Traffic:
    """Each replica has a writer and a consumer. A member stays with one replica until that fails it."""

    def __init__(self, replicas, write_pause=WRITE_PAUSE):
        self.replicas = replicas
        self.write_pause = write_pause
        self.acknowledged = {}
        """The revision that each write was answered with, by the name of the cluster that it declared."""
        self.refused = 0
        self._answers = []
        self._stopped, self._doomed_died = threading.Event(), threading.Event()
        self._pool = ThreadPoolExecutor(16)
        self._members, self._users = [], []

    def start(self):
        self._clear()
        for turn, name in enumerate((*HEALTHY, DOOMED)):
            member = self._join(name, self.replicas[turn % len(self.replicas)])
            self._members.append(self._pool.submit(self._heartbeat, member, turn))
        for replica in self.replicas:
            joined = max(self.acknowledged.values())
            checked(replica.http.get("/v1/clusters", params={"minRevision": joined}))
            self._users += [self._pool.submit(work, replica) for work in (self._write, self._consume)]
        self.wait_for_writes()
        return self

    def stop(self):
        self._stopped.set()
        self._doomed_died.set()
        self._pool.shutdown()

    def kill_a_member(self):
        self._doomed_died.set()

    def wait_for_writes(self, count=10):
        wanted = len(self.acknowledged) + count
        self._wait(lambda: len(self.acknowledged) >= wanted, "writes to be acknowledged")

    def wait_for_refusals(self, count=3):
        wanted = self.refused + count
        self._wait(lambda: self.refused >= wanted, "writes to be refused")

    def check_promises(self, lease_seconds):
        """Call once the fault is over. Only the replicas that are running are asked."""
        running = [replica for replica in self.replicas if replica.running]
        for replica in running:
            replica.wait_ready()
        self.wait_for_writes()
        self._wait(lambda: _health(running[0], DOOMED) == "Unreachable", "the dead member to be noticed")
        time.sleep(lease_seconds / 4)  # A wrong verdict would come at the same sweep or the next.
        self.stop()
        for future in (*self._members, *self._users):
            future.result()

        last = checked(_declare(running[0].http, "last")).headers["X-Revision"]
        for replica in running:
            listed = checked(replica.http.get("/v1/clusters", params={"minRevision": last, "limit": 5000})).json()
            assert self.acknowledged.keys() <= {cluster["name"] for cluster in listed["items"]}

        history = _history(running[0], self._first_revision, until="last")
        assert {cluster["name"] for cluster in history if cluster["health"] == "Unreachable"} == {DOOMED}
        assert self.acknowledged.keys() <= {cluster["name"] for cluster in history}

        assert self._answers
        for revision, names in self._answers:
            due = {name for name, written in self.acknowledged.items() if written <= revision} | set(HEALTHY)
            assert due - {DOOMED} <= names

    def _clear(self):
        """Earlier traffic may have used these replicas. Its declared clusters can stay."""
        http = self.replicas[0].http
        for name in (*HEALTHY, DOOMED, "last"):
            http.delete(f"/v1/clusters/{name}")
        self._first_revision = checked(http.get("/v1/clustersets")).json()["revision"]
        for replica in self.replicas:
            checked(replica.http.get("/v1/clustersets", params={"minRevision": self._first_revision}))

    def _wait(self, condition, what):
        def met():
            for future in (*self._members, *self._users):
                if future.done():
                    future.result()
            return condition()

        wait_until(met, what, logs=self.replicas)

    def _join(self, name, replica):
        member = SimulatedMember(replica, name)
        checked(member.try_join(replica.join_token(autoApprove=True)))
        self.acknowledged[name] = member.open().report()["revision"]
        return member

    def _heartbeat(self, member, turn):
        ended = self._doomed_died if member.name == DOOMED else self._stopped
        with closing(member.http) as http:
            while not ended.wait(0.25):
                url = self.replicas[turn % len(self.replicas)].url
                if not _attempt(http.post, f"{url}/v1/agent/heartbeat", timeout=1):
                    turn += 1

    def _write(self, replica):
        with replica.client(replica.admin_token) as http:
            while not self._stopped.wait(self.write_pause):
                name = f"written-{next(_NUMBERS)}"
                if response := _attempt(_declare, http, name):
                    self.acknowledged[name] = int(response.headers["X-Revision"])
                else:
                    self.refused += 1

    def _consume(self, replica):
        with replica.client(replica.admin_token) as http:
            while not self._stopped.wait(0.4):
                if response := _attempt(http.get, "/v1/clusters?limit=5000"):
                    page = response.json()
                    self._answers.append((page["revision"], {cluster["name"] for cluster in page["items"]}))
                if response := _attempt(http.post, "/v1/placements:query", json={}):
                    answer = response.json()
                    self._answers.append((answer["revision"], {each["cluster"] for each in answer["decisions"]}))


def _attempt(call, *arguments, **options):
    """None for the two ways in which a registry in trouble may fail. Any other failure is raised."""
    try:
        response = call(*arguments, **options)
    except httpx.TransportError:
        return None
    return None if response.status_code == 503 else checked(response)


def _declare(http, name):
    return http.post("/v1/clusters:import", json={"items": [{"name": name}]})


def _health(replica, name):
    response = _attempt(replica.http.get, f"/v1/clusters/{name}")
    return response and response.json()["health"]


def _history(replica, since, until):
    """Every state that any cluster has been in."""
    clusters = []
    with replica.http.stream("GET", "/v1/watch", params={"since": since, "kind": "Cluster"}) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data:"):
                clusters.append(json.loads(line.removeprefix("data:"))["object"])
                if clusters[-1]["name"] == until:
                    return clusters
    raise AssertionError("the watch ended early")
