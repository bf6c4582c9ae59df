"""Scores: a number for each cluster, which a program publishes and placements can prefer."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from registry.schema.base import Input, Model
from registry.schema.names import DnsLabel

MAX_SCORES_PER_NAMESPACE = 32
MAX_VALUES = 10_000
MAX_MAGNITUDE = 1e18
MAX_TTL_SECONDS = 365 * 24 * 3600

Number = Annotated[float, Field(strict=True, ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE, allow_inf_nan=False)]


class ScoreSpec(Input):
    values: Annotated[dict[DnsLabel, Number], Field(max_length=MAX_VALUES)]
    """By the cluster's name. They replace all earlier values."""
    ttl_seconds: Annotated[int, Field(strict=True, ge=1, le=MAX_TTL_SECONDS)] | None = None
    """How long the values count, from this PUT by the registry's clock. Default: until they are replaced."""


class Score(Model):
    name: str
    namespace: str
    values: dict[str, float]
    """For the clusters that the caller may see."""
    ttl_seconds: int | None
    updated_at: datetime
    expires_at: datetime | None
    expired: bool
    """An expired score stays until it is replaced or deleted, and adds nothing to any cluster."""
    revision: int
