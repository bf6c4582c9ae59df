"""Divides replicas so that room that exists is used before room that an autoscaler must make."""

import numpy as np

from registry.placement.division import divide
from registry.placement.storage.cells import Ints


def divide_existing_first(
    replicas: int,
    weights: Ints | None,
    lower: Ints,
    upper: Ints,
    tiers: Ints | None,
    existing: Ints,
    existing_weights: Ints | None,
) -> Ints:
    """As `divide`, where `upper` includes elastic room. An earlier tier grows before a later one is used.

    `existing_weights` apply while the room that exists is enough, and `weights` once it is all taken.
    """
    first = np.clip(existing, lower, upper)
    if tiers is not None:
        last = tiers[np.argmax((upper - lower).cumsum() >= replicas - lower.sum())]
        first = np.where(tiers < last, upper, np.where(tiers == last, first, lower))
    if first.sum() < replicas:
        return divide(replicas, weights, first, upper, tiers)
    return divide(replicas, None if existing_weights is None else np.maximum(existing_weights, 1), lower, first, tiers)
