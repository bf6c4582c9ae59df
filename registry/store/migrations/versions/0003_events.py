"""Adds the table of events. A replica of 0.1.0 goes on serving, and neither reads nor writes it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TEXTS = ("kind", "namespace", "name", "reason", "message", "cluster", "cluster_set")


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("first_at", sa.Double, nullable=False),
        sa.Column("repeats", sa.BigInteger, nullable=False),
        sa.Column("fingerprint", sa.String, unique=True),
        *(sa.Column(name, sa.String, nullable=False) for name in _TEXTS),
        sa.Column("cluster_sets", sa.JSON),
        sa.Column("detail", sa.JSON),
    )
    op.create_index("events_by_object", "events", ["name", "namespace", "kind", "id"])
    op.create_index("events_by_namespace", "events", ["namespace", "id"])
    op.create_index("events_by_cluster", "events", ["cluster", "id"])
    # 0.1.0 restores the events of a later release's backup as blobs, which nothing would ever read or delete.
    op.execute("DELETE FROM blobs WHERE kind = 'Event'")
