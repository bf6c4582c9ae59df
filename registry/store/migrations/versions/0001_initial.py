"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    counter = op.create_table(
        "counter",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("floor", sa.BigInteger, nullable=False),
        sa.Column("sealing_check", sa.String),
    )
    op.bulk_insert(counter, [{"id": 1, "revision": 0, "floor": 0}])
    for table, column in (("objects", "document"), ("blobs", "data")):
        op.create_table(
            table,
            sa.Column("kind", sa.String, primary_key=True),
            sa.Column("key", sa.String, primary_key=True),
            sa.Column(column, sa.LargeBinary, nullable=False),
        )
    op.create_table(
        "changes",
        sa.Column(
            "revision", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("before", sa.LargeBinary),
        sa.Column("after", sa.LargeBinary),
    )
    op.create_table(
        "audit",
        sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("at", sa.Double, nullable=False, index=True),
        *(sa.Column(name, sa.String, nullable=False) for name in ("actor", "action", "kind", "name", "detail")),
    )
    op.create_index("audit_by_name", "audit", ["name", "revision"])
    op.create_table(
        "replicas",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("flushed_at", sa.Double, nullable=False),
    )
    op.create_table(
        "heartbeat_batches",
        sa.Column("replica", sa.String, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "spent_nonces",
        sa.Column("nonce", sa.String, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
    )
