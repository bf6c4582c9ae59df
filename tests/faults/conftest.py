from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.faults.proxy import FaultyProxy
from tests.faults.replicas import start_together
from tests.faults.traffic import Traffic


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_replicas(tmp_path, cleanup):
    return partial(start_together, cleanup, tmp_path)


@pytest.fixture
def start_traffic(cleanup):
    def start(replicas, **options):
        traffic = Traffic(replicas, **options)
        cleanup.callback(traffic.stop)
        return traffic.start()

    return start


@pytest.fixture(scope="module")
def proxy(postgres):
    with closing(FaultyProxy(postgres)) as proxy:
        yield proxy
