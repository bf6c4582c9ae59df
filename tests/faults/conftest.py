from contextlib import ExitStack, closing

import pytest

from testbed.registry import RegistryProcess
from tests.faults.proxy import FaultyProxy
from tests.faults.traffic import Traffic


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_replicas(tmp_path, cleanup):
    """One process for each database URL (None is SQLite), all started at once on one data directory."""

    def start(*database_urls, lease_seconds=None, flags=()):
        flags = ["--plain-http", *flags]
        replicas = [
            RegistryProcess(tmp_path, database_url=url, lease_seconds=lease_seconds, flags=flags)
            for url in database_urls
        ]
        for replica in replicas:
            cleanup.enter_context(replica.launch())
        return [replica.wait_ready() for replica in replicas]

    return start


@pytest.fixture
def start_traffic(cleanup):
    def start(replicas):
        traffic = Traffic(replicas)
        cleanup.callback(traffic.stop)
        return traffic.start()

    return start


@pytest.fixture
def proxy(postgres):
    with closing(FaultyProxy(postgres)) as proxy:
        yield proxy
