"""Events: what happened to clusters, placements, works and job pools, and why."""

from datetime import datetime
from typing import Literal

from registry.schema.base import Model

EventKind = Literal["Cluster", "Placement", "Work", "JobPool"]

MAX_MESSAGE = 1024


class Event(Model):
    time: datetime
    """When it last happened."""
    kind: str
    namespace: str | None = None
    name: str
    cluster: str | None = None
    """The one cluster that it is about, if any."""
    reason: str
    """A permanent code."""
    message: str
    count: int = 1
    """How many times it has happened since `firstTime`."""
    first_time: datetime
    revision: int
    """Of the change that it last came with."""
