import time
from threading import Event

from claims_agent.workers import StopSignal
from claims_agent.workqueue import WorkQueue


def test_a_key_is_queued_once_for_its_earliest_time_until_it_is_requeued_or_removed():
    queue, now = WorkQueue(Event()), time.monotonic()
    for key, due_at in [("later", now + 3600), ("second", now), ("first", 0), ("first", now + 3600)]:
        queue.add(key, due_at)
    queue.wait(StopSignal())
    assert queue.ready() == ["first", "second"]

    queue.requeue_after("first", 3600)
    queue.remove("second")
    assert queue.ready() == []
    queue.add("later")
    assert queue.ready() == ["later"]
