"""Lets a replica say which log entries it can read, so that none is written while an older one still serves."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("replicas", sa.Column("log_format", sa.Integer(), nullable=True))
