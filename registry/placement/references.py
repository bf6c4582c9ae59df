"""What a query's rules refer to outside the fleet. The caller passes it in, so the engine stays pure."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class References(NamedTuple):
    placements: Mapping[str, Collection[str]] = {}
    """For each standing placement that exists, the clusters of its decisions that the asker may see."""
    scores: Mapping[str, Mapping[str, int]] = {}
    """For each score that exists and has not expired, its values by cluster, as `numbers.fixed_point` gives them."""


NO_REFERENCES = References()
