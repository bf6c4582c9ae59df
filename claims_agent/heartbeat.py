"""Sends heartbeats to the registry, on a thread of their own, so that no slow list, report or feature delays them.

Each reply has a `standing`, the state of this agent's epoch: Current, Superseded (another agent has opened a later
epoch), or Vacant (that agent has gone silent, or the registry was restored, so this one must open a new epoch).
"""

import random
import time
from collections.abc import Callable
from typing import NamedTuple

import structlog

from claims_agent import metrics
from claims_agent.workers import StopSignal
from registry.client.agent import AgentSession
from registry.client.agent_connection import TIMEOUT_SECONDS
from registry.client.errors import RegistryError
from registry.schema.agent import CLOCK_SKEW_WARNING_SECONDS, HeartbeatReply

_MIN_TIMEOUT_SECONDS = 2.0

log = structlog.get_logger()


class HeartbeatResult(NamedTuple):
    reply: HeartbeatReply
    epoch: int
    sent_at: float
    """On the monotonic clock."""

    @property
    def current(self) -> bool:
        return self.reply.standing == "Current"

    @property
    def active(self) -> bool:
        """Whether this agent holds the current epoch of an approved member."""
        return self.current and self.reply.membership == "Member"


class Heartbeat:
    def __init__(
        self,
        session: AgentSession,
        on_beat: Callable[[HeartbeatResult], object],
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.last: HeartbeatResult | None = None
        self.skew = 0
        """Seconds that the agent's clock is ahead of the registry's. Small changes are ignored, to spare reports."""
        self._session = session
        self._on_beat = on_beat
        self._wall_clock = wall_clock

    def step(self, stop: StopSignal) -> None:
        beat = self.beat()
        if beat.reply.standing == "Vacant":
            stop.check()
            self._session.open_next_epoch()
            beat = self.beat()
        interval = beat.reply.heartbeat_seconds * random.uniform(0.9, 1)
        stop.sleep(max(0.0, beat.sent_at + interval - time.monotonic()))

    def beat(self) -> HeartbeatResult:
        granted, sent_at = self._session.granted, time.monotonic()
        reply = self._send(min(max(granted.heartbeat_seconds, _MIN_TIMEOUT_SECONDS), TIMEOUT_SECONDS))
        skew = round(self._wall_clock() - reply.time)
        if reply.protocol_version > granted.protocol_version:
            self._session.renew()
        if abs(skew - self.skew) > CLOCK_SKEW_WARNING_SECONDS / 4:
            self.skew = skew
        before = self.last and (self.last.reply.membership, self.last.reply.standing)
        if before != (reply.membership, reply.standing):
            log.info("standing", membership=reply.membership, standing=reply.standing, epoch=granted.epoch)
        self.last = HeartbeatResult(reply, self._session.granted.epoch, sent_at)
        self._on_beat(self.last)
        return self.last

    def _send(self, timeout: float) -> HeartbeatReply:
        try:
            with metrics.counting(metrics.HEARTBEATS), metrics.HEARTBEAT_SECONDS.time():
                reply = self._session.heartbeat(timeout)
        except RegistryError:
            metrics.REGISTRY_REACHABLE.set(0)
            raise
        metrics.REGISTRY_REACHABLE.set(1)
        metrics.LAST_HEARTBEAT.set_to_current_time()
        return reply
