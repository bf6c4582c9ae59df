"""A stream gives back its part of the caller's budget as soon as the client has gone."""

import asyncio
import gc
import threading

import pytest

from registry.fleet.rate_limits import FairQueue
from testbed.processes import wait_until
from tests.scheduling.test_large_placements import declare, declared

PROFILES = "/apis/multicluster.x-k8s.io/v1alpha1/clusterprofiles"


@pytest.mark.parametrize("path", [PROFILES + "?watch=true&resourceVersion={version}", "/v1/watch?since=1"])
def test_a_watch_that_is_left_in_the_middle_of_a_batch_holds_nothing(sqlite_api, monkeypatch, path):
    replies, encoding = sqlite_api.registry.request_budgets.replies, threading.Event()
    version = sqlite_api.http.get(PROFILES).json()["metadata"]["resourceVersion"]
    declare(sqlite_api, *(declared(f"c{number}") for number in range(100)))

    async def stall_while_a_batch_is_held(_queue, _actor, work):
        if replies.total:
            encoding.set()
            await asyncio.Event().wait()
        return work()

    for way in ("run", "interleave"):
        monkeypatch.setattr(FairQueue, way, stall_while_a_batch_is_held)
    gc.disable()  # A server seldom collects garbage, so the budget must not wait for that.
    try:
        with sqlite_api.http.stream("GET", path.format(version=version)) as watch:
            assert watch.status_code == 200
            wait_until(encoding.is_set, "a batch to be held")
        wait_until(lambda: not replies.total, "the batch to be given back")
    finally:
        gc.enable()
