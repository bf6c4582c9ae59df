"""Real processes under traffic, and one fault each.

After each: every acknowledged write is there, no healthy member was marked unreachable, no consumer was given a
partial answer as a success, and a member that really died is noticed.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from testbed.http import checked
from testbed.processes import wait_until
from tests.faults.disk import SmallDisk
from tests.faults.replicas import check_one_registry, start_together
from tests.faults.traffic import WRITE_PAUSE

LEASE = 3


def leads(replica):
    return "cluster_registry_leading 1.0" in checked(replica.http.get("/metrics")).text


@pytest.fixture(scope="module")
def shared_pair(postgres, proxy, tmp_path_factory):
    url = postgres.create_database()
    with ExitStack() as stack:
        yield start_together(stack, tmp_path_factory.mktemp("pair"), proxy.through(url), url, lease_seconds=LEASE)


@pytest.fixture
def replicas(shared_pair):
    """Two on PostgreSQL. The first reaches it through the proxy."""
    return [replica.wait_ready() if replica.running else replica.start() for replica in shared_pair]


def test_replicas_that_start_together_on_postgresql_are_one_registry(replicas):
    check_one_registry(*replicas)


def test_the_leading_replica_is_killed_in_the_middle_of_writes(replicas, start_traffic):
    traffic = start_traffic(replicas, write_pause=0.03)
    leader = wait_until(lambda: next(filter(leads, replicas), None), "a leader")
    [successor] = set(replicas) - {leader}

    leader.kill()
    traffic.write_pause = WRITE_PAUSE
    traffic.kill_a_member()
    successor.wait_until(lambda: leads(successor), "the other replica to become the leader")
    leader.start()
    traffic.check_promises(LEASE)


def test_postgresql_restarts_and_then_crashes(postgres, replicas, start_traffic):
    traffic = start_traffic(replicas)
    for end in (postgres.stop, postgres.crash):
        end()
        try:
            traffic.kill_a_member()
            traffic.wait_for_refusals()
        finally:
            postgres.start()
        traffic.wait_for_writes()
    traffic.check_promises(LEASE)


def test_a_replica_is_cut_off_while_it_holds_the_write_lock(proxy, replicas, start_traffic):
    cut_off, traffic = replicas[0], start_traffic(replicas)

    proxy.stall_after(b"swallowed")
    with ThreadPoolExecutor() as pool:
        write = pool.submit(cut_off.http.put, "/v1/clustersets/swallowed", json={})
        traffic.kill_a_member()
        cut_off.wait_until(lambda: not cut_off.ready(), "the replica to say that it is stale")
        assert cut_off.http.get("/v1/clusters").json()["code"] == "Stale"
        assert cut_off.http.get("/healthz").status_code == 200
        traffic.wait_for_writes()
        proxy.heal()
        assert write.result().status_code == 503

    cut_off.wait_ready()
    assert cut_off.http.put("/v1/clustersets/swallowed", json={}).is_success
    traffic.check_promises(LEASE)


def test_the_disk_fills(tmp_path, cleanup, start_replicas, start_traffic):
    disk = cleanup.enter_context(closing(SmallDisk(tmp_path / "data")))
    [registry] = start_replicas(None, lease_seconds=LEASE)
    traffic = start_traffic([registry])
    with disk.full(registry):
        traffic.kill_a_member()
        # Small writes may still fit in space that the files already have.
        large = {"items": [{"name": f"large-{number}", "annotations": {"a": "x" * 4000}} for number in range(200)]}
        registry.wait_until(lambda: traffic.refused, "a write to be refused")
        assert registry.http.post("/v1/clusters:import", json=large).status_code == 503
        time.sleep(LEASE)
        assert registry.cluster("large-0") is None
    traffic.check_promises(LEASE)


def test_the_registry_is_killed_and_stays_down_for_ten_leases(start_replicas, start_traffic):
    lease = 1.5
    [registry] = start_replicas(None, lease_seconds=lease)
    traffic = start_traffic([registry])
    registry.kill()
    traffic.kill_a_member()
    time.sleep(10 * lease)
    registry.start()
    traffic.check_promises(lease)
