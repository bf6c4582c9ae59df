"""Sets of jobs as ranges of indexes, unrelated to the Kubernetes JobSet API. Only `jobs` iterates over a range."""

from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field, RootModel, field_validator

from registry.schema.base import Count

_MAX_ATTEMPT = 99

Run = tuple[Annotated[int, Field(strict=True, ge=1, le=_MAX_ATTEMPT)], Count, Count]
"""A range of consecutive jobs: attempt, first index and last index."""


class JobId(NamedTuple):
    attempt: int
    """From 1."""
    number: int
    """The job's index in its pool."""

    @property
    def is_valid(self) -> bool:
        return 1 <= self.attempt <= _MAX_ATTEMPT and 0 <= self.number < 2**31


class JobSet(RootModel[tuple[Run, ...]]):
    """Each entry is `[attempt, first index, last index]`."""

    model_config = ConfigDict(frozen=True)

    @field_validator("root")
    @classmethod
    def _sort_and_join(cls, runs: tuple[Run, ...]) -> tuple[Run, ...]:
        joined: list[Run] = []
        for attempt, first, last in sorted(runs):
            if last < first:
                raise ValueError(f"the range {first}-{last} runs backwards")
            if joined and joined[-1][0] == attempt and first <= joined[-1][2] + 1:
                joined[-1] = attempt, joined[-1][1], max(last, joined[-1][2])
            else:
                joined.append((attempt, first, last))
        return tuple(joined)

    @classmethod
    def of(cls, jobs: Iterable[JobId]) -> "JobSet":
        return cls(tuple((attempt, index, index) for attempt, index in jobs))

    def jobs(self) -> Iterator[JobId]:
        return (JobId(attempt, index) for attempt, first, last in self.root for index in range(first, last + 1))

    def __bool__(self) -> bool:
        return bool(self.root)

    def __len__(self) -> int:
        return sum(last - first + 1 for _, first, last in self.root)

    def __contains__(self, job: JobId) -> bool:
        return any(attempt == job.attempt and first <= job.number <= last for attempt, first, last in self.root)

    def __or__(self, other: "JobSet") -> "JobSet":
        return JobSet(self.root + other.root) if self and other else self or other

    def __and__(self, other: "JobSet") -> "JobSet":
        return self - (self - other) if self and other else NO_JOBS

    def __sub__(self, other: "JobSet") -> "JobSet":
        if not (self and other):
            return self
        kept: list[Run] = []
        holes = list(reversed(other.root))
        for attempt, first, last in self.root:
            while holes and holes[-1][:2] <= (attempt, last):
                hole_attempt, hole_first, hole_last = holes[-1]
                if hole_attempt == attempt and hole_last >= first:
                    if hole_first > first:
                        kept.append((attempt, first, hole_first - 1))
                    first = hole_last + 1
                    if hole_last > last:
                        break  # It may reach into the next run too.
                holes.pop()
            if first <= last:
                kept.append((attempt, first, last))
        return JobSet(tuple(kept))

    def lowest(self, count: int) -> "JobSet":
        taken: list[Run] = []
        for attempt, first, last in self.root:
            if count <= 0:
                break
            taken.append((attempt, first, min(last, first + count - 1)))
            count -= last - first + 1
        return JobSet(tuple(taken))

    def before_attempt(self, limit: int) -> "JobSet":
        return JobSet(tuple(run for run in self.root if run[0] < limit))

    def next_attempts(self) -> "JobSet":
        return JobSet(tuple((attempt + 1, first, last) for attempt, first, last in self.root))

    def indexes(self) -> "JobSet":
        """The same indexes, all as first attempts."""
        return JobSet(tuple((1, first, last) for _, first, last in self.root))

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}-{last}" for _, first, last in self.root)


NO_JOBS = JobSet(())
