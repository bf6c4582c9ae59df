"""The SQL schema.

Objects of every kind are JSON documents in one table. Writers lock the counter row and decide against a view
that is current at that revision, so rules such as uniqueness need no per-kind columns, and a feature needs no table.
"""

from typing import Any

from sqlalchemy import JSON, BigInteger, Double, Index, Integer, LargeBinary
from sqlmodel import Field, SQLModel


class CounterRow(SQLModel, table=True):
    """The single row whose lock orders all writes, so that revisions follow commit order."""

    __tablename__ = "counter"

    id: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    revision: int = Field(sa_type=BigInteger)
    floor: int = Field(sa_type=BigInteger)
    """The log holds every change after this revision. Compaction and restores raise it."""
    sealing_check: str | None = None
    """Tells whether a sealing key is the one that this database was sealed with."""


class ObjectRow(SQLModel, table=True):
    __tablename__ = "objects"

    kind: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    document: bytes = Field(sa_type=LargeBinary)


class BlobRow(SQLModel, table=True):
    """Bulky data that is written with objects but read on demand, outside the log and the view."""

    __tablename__ = "blobs"

    kind: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    data: bytes = Field(sa_type=LargeBinary)


class ChangeRow(SQLModel, table=True):
    __tablename__ = "changes"

    # SQLite keeps rows in key order only under the exact type INTEGER, which there has 64 bits.
    revision: int = Field(
        primary_key=True,
        sa_type=BigInteger().with_variant(Integer(), "sqlite"),
        sa_column_kwargs={"autoincrement": False},
    )
    at: float = Field(sa_type=Double)
    kind: str
    key: str
    before: bytes | None = Field(sa_type=LargeBinary)
    """Lets a replayed watch tell that an object left its selector."""
    after: bytes | None = Field(sa_type=LargeBinary)


class AuditRow(SQLModel, table=True):
    __tablename__ = "audit"
    __table_args__ = (Index("audit_by_name", "name", "revision"),)

    revision: int = Field(primary_key=True, sa_type=BigInteger, sa_column_kwargs={"autoincrement": False})
    at: float = Field(sa_type=Double, index=True)
    actor: str
    action: str
    kind: str
    name: str
    detail: str


class EventRow(SQLModel, table=True):
    """See `events.py`. An absent namespace, cluster or cluster set is the empty string."""

    __tablename__ = "events"
    __table_args__ = (
        Index("events_by_object", "name", "namespace", "kind", "id"),
        Index("events_by_namespace", "namespace", "id"),
        Index("events_by_cluster", "cluster", "id"),
    )

    id: int = Field(
        primary_key=True,
        sa_type=BigInteger().with_variant(Integer(), "sqlite"),
        sa_column_kwargs={"autoincrement": False},
    )
    at: float = Field(sa_type=Double, index=True)
    first_at: float = Field(sa_type=Double)
    repeats: int = Field(sa_type=BigInteger)
    fingerprint: str | None = Field(unique=True)
    """Null once no repeat is to be folded into it."""
    kind: str
    namespace: str
    name: str
    reason: str
    message: str
    cluster: str
    cluster_set: str
    cluster_sets: list[str] | None = Field(sa_type=JSON)
    detail: list[Any] | None = Field(sa_type=JSON)


class ReplicaRow(SQLModel, table=True):
    """A serving process. It is live while it keeps flushing."""

    __tablename__ = "replicas"

    id: str = Field(primary_key=True)
    started_at: float = Field(sa_type=Double)
    flushed_at: float = Field(sa_type=Double)
    log_format: int | None = Field(default=None, sa_column_kwargs={"default": 1})
    """1 if it can read patches. A replica of 0.1.0 leaves it null."""


class HeartbeatBatchRow(SQLModel, table=True):
    """All that one replica heard between two flushes: one row, however large the fleet."""

    __tablename__ = "heartbeat_batches"

    replica: str = Field(primary_key=True)
    number: int = Field(primary_key=True, sa_type=BigInteger)
    at: float = Field(sa_type=Double)
    document: bytes = Field(sa_type=LargeBinary)


class SpentNonceRow(SQLModel, table=True):
    __tablename__ = "spent_nonces"

    nonce: str = Field(primary_key=True)
    at: float = Field(sa_type=Double)


# Statements go through SQLAlchemy's core, since nothing here needs the ORM's identity map.
COUNTER = SQLModel.metadata.tables["counter"]
OBJECTS = SQLModel.metadata.tables["objects"]
BLOBS = SQLModel.metadata.tables["blobs"]
CHANGES = SQLModel.metadata.tables["changes"]
AUDIT = SQLModel.metadata.tables["audit"]
EVENTS = SQLModel.metadata.tables["events"]
REPLICAS = SQLModel.metadata.tables["replicas"]
HEARTBEAT_BATCHES = SQLModel.metadata.tables["heartbeat_batches"]
SPENT_NONCES = SQLModel.metadata.tables["spent_nonces"]
