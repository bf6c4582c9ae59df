"""Reports: one whenever the registry's copy of the cluster's state would otherwise be wrong, and no others."""

import time
from typing import NamedTuple

import structlog

from claims_agent.heartbeat import HeartbeatResult
from registry.client.agent import AgentSession
from registry.client.errors import RegistryError
from registry.schema.agent import ClusterState

log = structlog.get_logger()


class AcceptedReport(NamedTuple):
    """The last report that the registry took."""

    state: ClusterState
    epoch: int
    sequence: int
    thumbprint: str
    at: float


class Reporter:
    def __init__(self, session: AgentSession) -> None:
        self.accepted: AcceptedReport | None = None
        self._session = session
        self._sequence = 0
        self._epoch = 0

    def is_behind(self, beat: HeartbeatResult) -> bool:
        """Whether a report is due even though the cluster has not changed."""
        accepted = self.accepted
        if accepted is None:
            return True
        lost = beat.sent_at > accepted.at and beat.reply.sequence < accepted.sequence
        return lost or (accepted.epoch, accepted.thumbprint) != (beat.epoch, self._session.key.thumbprint())

    def report_if_needed(self, state: ClusterState, beat: HeartbeatResult) -> None:
        if not beat.current or (self.accepted and self.accepted.state == state and not self.is_behind(beat)):
            return
        if beat.epoch != self._epoch:
            self._epoch, self._sequence = beat.epoch, 0
        # A report whose reply is lost may have been stored: its number is spent, and the registry's copy is unknown.
        self._sequence, self.accepted = max(self._sequence, beat.reply.sequence) + 1, None
        thumbprint = self._session.key.thumbprint()
        try:
            self._session.report(beat.epoch, self._sequence, state)
        except RegistryError as error:
            if error.code != "EpochSuperseded":
                raise
            return
        self.accepted = AcceptedReport(state, beat.epoch, self._sequence, thumbprint, time.monotonic())
        log.info("reported", epoch=beat.epoch, sequence=self._sequence, claims=len(state.claims))
        if state.identity_problem:
            log.error("the identity claims are wrong", problem=state.identity_problem)
