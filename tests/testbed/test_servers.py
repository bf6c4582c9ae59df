import json
import os
import sys

import psutil
import psycopg

from testbed.fleet import make_fleet
from testbed.kube_api import NODES
from testbed.processes import Process, checkout_env, wait_until
from testbed.tools import CHECKOUT

PARENT = """
import time
from testbed.processes import Process
from testbed.leftovers import scratch_directory
directory = scratch_directory("test")
print(Process(["sleep", "600"], directory / "sleep.log").start().pid, directory)
time.sleep(600)
"""


def test_nothing_outlives_a_killed_test_run(tmp_path):
    with Process([sys.executable, "-c", PARENT], tmp_path / "parent.log", env=checkout_env()) as parent:
        parent.wait_until(lambda: parent.output().endswith("\n"), "the child to start")
        pid, directory = parent.output().split()
        child = psutil.Process(int(pid))

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(ended, "the child to end")
    wait_until(lambda: not os.access(directory, os.F_OK), "the directory to go")


def test_a_reset_empties_a_cluster(kube):
    kube.api.add_node("node-1", {"nvidia.com/gpu": "1"})
    pod = kube.api.add_pod("trainer", {"nvidia.com/gpu": "1"}, node="node-1")
    assert pod["status"]["phase"] == "Running"
    assert kube.kubectl("get", "nodes", "--no-headers").stdout.split()[:2] == ["node-1", "Ready"]

    kube.reset()

    assert kube.api.items(NODES) == kube.api.items("/api/v1/pods") == []


def test_postgres_keeps_its_data_through_a_crash(postgres):
    url = postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7")

    postgres.crash()
    postgres.start()

    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT * FROM kept").fetchall() == [(7,)]


def test_a_seed_always_gives_the_same_fleet():
    assert make_fleet(100) == json.loads((CHECKOUT / "tests/cases/fleet-100.json").read_text())["items"]
