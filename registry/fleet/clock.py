"""The registry's clock."""

import time


class Clock:
    """Ticks with this machine but keeps the database's time, so that replicas agree whatever their own clocks say."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def align(self, database_time: float, asked: float, answered: float) -> None:
        """Move only as far as a reading proves necessary. It was taken between two monotonic times."""
        self._offset = min(max(self._offset, database_time - answered), database_time - asked)
