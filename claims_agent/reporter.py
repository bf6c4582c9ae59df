"""Reports the cluster's state to the registry, only when the registry's copy would otherwise be out of date.

Reports are ordered by epoch, and by a sequence number within the epoch. Heartbeat replies carry the last sequence
number that the registry stored, which is how the agent notices a report that was lost in a restore.
"""

import time
from typing import NamedTuple

import structlog

from claims_agent import metrics
from claims_agent.heartbeat import HeartbeatResult
from registry.client.agent import AgentSession
from registry.client.errors import RegistryError
from registry.schema.agent import ClusterState

log = structlog.get_logger()


class AcceptedReport(NamedTuple):
    """The last report that the registry accepted."""

    state: ClusterState
    epoch: int
    sequence: int
    thumbprint: str
    state_fields: list[str]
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
        now = beat.epoch, self._session.key.thumbprint(), self._session.granted.state_fields
        return lost or (accepted.epoch, accepted.thumbprint, accepted.state_fields) != now

    def report_if_needed(self, state: ClusterState, beat: HeartbeatResult) -> None:
        if not beat.current or (self.accepted and self.accepted.state == state and not self.is_behind(beat)):
            return
        if beat.epoch != self._epoch:
            self._epoch, self._sequence = beat.epoch, 0
        # If the response is lost, the report may still have been stored. So never reuse a number, and treat the
        # registry's copy as unknown until the call succeeds.
        self._sequence, self.accepted = max(self._sequence, beat.reply.sequence) + 1, None
        thumbprint, fields = self._session.key.thumbprint(), self._session.granted.state_fields
        try:
            with metrics.counting(metrics.REPORTS):
                self._send(state, fields)
        except RegistryError as error:
            if error.code != "EpochSuperseded":
                raise
            return
        self.accepted = AcceptedReport(state, beat.epoch, self._sequence, thumbprint, fields, time.monotonic())
        log.info("reported", epoch=beat.epoch, sequence=self._sequence, claims=len(state.claims))
        if state.identity_problem:
            log.error("the identity claims are wrong", problem=state.identity_problem)

    def _send(self, state: ClusterState, fields: list[str]) -> None:
        try:
            self._session.report(self._epoch, self._sequence, state.limited_to(fields))
        except RegistryError as error:
            # During an upgrade or a rollback, an older replica than the one that opened the session may answer.
            if not (fields and "unknown field" in str(error)):
                raise
            self._session.report(self._epoch, self._sequence, state.limited_to(()))
