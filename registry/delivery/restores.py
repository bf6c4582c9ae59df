"""Corrects works and job pools when the database goes back in time; see `registry/fleet/restores.py`."""

from sqlalchemy import Connection

from registry.delivery.job_pools.records import POOL, PoolRecord
from registry.delivery.records import ASSIGNMENT, PROGRESS, AssignmentRecord
from registry.fleet.restores import Correction, RestoreRecord, rewrite_records


def _await_new_status(connection: Connection, restore: RestoreRecord) -> None:
    """A cluster may have had another spec since, so its status does not count until it reports again."""

    def reissued(_: str, assignment: AssignmentRecord) -> AssignmentRecord:
        # A removal keeps its time: an agent that was given the work again since then ignores it.
        if assignment.action != "Apply":
            return assignment
        return assignment.replace(issued_at=assignment.next_issue(restore.at))

    rewrite_records(connection, ASSIGNMENT, reissued)
    rewrite_records(connection, PROGRESS, lambda _, progress: progress.replace(version=0))


def _pause_pools(connection: Connection, restore: RestoreRecord) -> None:
    """Nothing tells which jobs have run since, so a person must decide whether the pending ones may run."""

    def paused(_: str, pool: PoolRecord) -> PoolRecord:
        if pool.phase not in ("Running", "Paused"):
            return pool
        return pool.replace(
            state="Paused", paused_by=restore.cause, waiting=None, edited=restore.revision, revision=restore.revision
        )

    rewrite_records(connection, POOL, paused)


CORRECTIONS: tuple[Correction, ...] = (_await_new_status, _pause_pools)
