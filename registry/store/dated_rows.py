"""Queries that the audit trail and the events share. Each table has an ordering column and an index on `at`."""

from sqlalchemy import Column, ColumnElement, Connection, func, select


def written_since(order: Column[int], since: float) -> tuple[ColumnElement[bool], ...]:
    """Conditions for the rows from this time on. The second ends a scan in this order early."""
    same = order.table.alias()
    # Adding 0 makes the database find the first such row through the index on `at`.
    first = select(func.min(same.c[order.name] + 0)).where(same.c.at >= since).scalar_subquery()
    return order.table.c.at >= since, order >= first


def delete_oldest(connection: Connection, order: Column[int], *, before: float, at_once: int) -> bool:
    """Delete one batch of the rows written before this time. Returns True if more may remain."""
    at = order.table.c.at
    oldest = select(order).where(at < before).limit(at_once)
    # A row that follows one that is kept is not as old as it says: the clock was behind when it was written.
    kept = select(order).where(at >= before).order_by(at, order).limit(1)
    if (first_kept := connection.scalar(kept)) is not None:
        oldest = oldest.where(order < first_kept)
    return connection.execute(order.table.delete().where(order.in_(oldest))).rowcount == at_once
