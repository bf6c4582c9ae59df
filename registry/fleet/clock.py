"""The registry's clock."""

import time


class Clock:
    """A monotonic clock set to the database's time, so that replicas agree even if their machines' clocks do not."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def align(self, database_time: float, asked: float, answered: float) -> None:
        """Adjust by the least amount that fits `database_time`, read between the monotonic `asked` and `answered`."""
        self._offset = min(max(self._offset, database_time - answered), database_time - asked)
