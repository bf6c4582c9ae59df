"""How published scores are stored."""

from functools import cached_property

from registry.fleet.view import Kind, Record
from registry.placement.numbers import fixed_point


class ScoreRecord(Record):
    namespace: str
    name: str
    values: dict[str, float]
    ttl_seconds: int | None = None
    updated: float
    """The time of the last PUT."""

    def has_expired(self, now: float) -> bool:
        return self.ttl_seconds is not None and now >= self.updated + self.ttl_seconds

    @cached_property
    def exact_values(self) -> dict[str, int]:
        """As the engine takes them. Only a score that is used pays for this."""
        return {cluster: fixed_point(repr(value)) for cluster, value in self.values.items()}


SCORE = Kind("Score", ScoreRecord)
