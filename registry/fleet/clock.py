"""The registry's clock."""

import time

import structlog

SETTLING_SECONDS = 3600
"""How long a jump of the clock may still turn out to be a mistake."""

JUMP_SECONDS = 5
"""A smaller difference is drift, or the error of reading a distant clock."""

log = structlog.get_logger()


class Clock:
    """A monotonic clock set to the database's time, so that replicas agree even if their machines' clocks do not.

    `now` follows a jump at once. Whatever cannot be undone, such as deleting by age, goes by `earliest` or `latest`.
    """

    _other_offsets: tuple[tuple[float, float], ...] = ()
    """Earlier offsets that may still be the right one, each with the monotonic time until which it counts."""
    _steady = (0.0, float("-inf"))
    """The offset from before the recent jumps, and until when it counts."""
    _is_aligned = False

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def earliest(self) -> float:
        """The time if the recent jumps forward were mistakes."""
        return min(self._readings())

    def latest(self) -> float:
        """The time if the recent jumps back were mistakes."""
        return max(self._readings())

    def steady(self) -> float:
        """The time without the jumps that this process has lately seen, for dates that must never run backward."""
        offset, until = self._steady
        return time.monotonic() + offset if time.monotonic() < until else self.now()

    def align(self, database_time: float, asked: float, answered: float) -> None:
        """Adjust by the least amount that fits `database_time`, read between the monotonic `asked` and `answered`."""
        offset = min(max(self._offset, database_time - answered), database_time - asked)
        if abs(offset - self._offset) > JUMP_SECONDS:
            log.warning("the database's clock jumped, or differs from ours", seconds=round(offset - self._offset))
            self._add_other_offset(self._offset)
            if self._is_aligned and answered >= self._steady[1]:
                self._steady = self._other_offsets[-1]
        self._offset, self._is_aligned = offset, True

    def resume_from(self, last_written_at: float) -> None:
        """A process that starts cannot tell time that has passed from a jump, so it treats both as a jump."""
        self._add_other_offset(last_written_at - time.monotonic())

    def _add_other_offset(self, offset: float) -> None:
        self._other_offsets = (*self._unsettled(), (offset, time.monotonic() + SETTLING_SECONDS))

    def _unsettled(self) -> list[tuple[float, float]]:
        return [(offset, until) for offset, until in self._other_offsets if time.monotonic() < until]

    def _readings(self) -> list[float]:
        return [self.now(), *(time.monotonic() + offset for offset, _ in self._unsettled())]
