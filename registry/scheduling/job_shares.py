"""How job pools take part in priority and preemption. They belong to delivery, which implements `JobPoolHooks`."""

from typing import Protocol

from pydantic import Field

from registry.fleet.transaction import Transaction
from registry.scheduling.causes import Preemptor
from registry.scheduling.records import PlacementRecord


class JobShares(PlacementRecord):
    """A pool's jobs in flight, in the form of a placement. It is never stored.

    Its key is that of the pool's placement, which its pods are labelled with. Other pools may have the same.
    """

    uid: str
    before: "JobShares | None" = Field(default=None, repr=False)
    """In the outcome of a preemption: the shares that these were cut from."""

    @property
    def is_preemptible(self) -> bool:
        return False  # It stays out of the index of placements. `JobPoolHooks.preemptible_below` finds it.

    @property
    def preempted_from(self) -> set[str]:
        return set(self.preemption.replicas) if self.preemption else set()


def holder_id(record: PlacementRecord) -> str:
    return record.uid if isinstance(record, JobShares) else record.key


class JobPoolHooks(Protocol):
    def any_preemptible_below(self, priority: int) -> bool: ...

    def preemptible_below(self, priority: int) -> list[JobShares]: ...

    def evict(self, tx: Transaction, lowered: JobShares, actor: str, winner: Preemptor) -> None:
        """Take back the jobs by which it falls short of `lowered.before`, with an audit entry and events."""
