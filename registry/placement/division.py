"""Divides replicas among the chosen clusters, keeping each share between a lower and an upper bound.

Proportional shares follow Webster's (Sainte-Laguë) method, which apportions seats in a parliament: here a seat is one
replica. Earlier clusters win ties.
"""

import numpy as np

from registry.placement.storage.cells import Ints

_FEW_SEATS = 48
_FEW_CORRECTIONS = 6
_MARGIN = 1e-13  # Hundreds of times the rounding error of one product.
_EXACT_BITS = 130  # Fractions with denominators below 2^65 differ in this many binary places, or are equal.


def webster(replicas: int, weights: Ints, lower: Ints, upper: Ints) -> Ints:
    """Webster's method: a cluster's n-th replica is due at (n - 1/2) / weight, and the earliest due are given out.

    The result is exact, and the cost does not depend on `replicas`.
    """
    few = len(weights) <= _FEW_SEATS
    shares = _by_rounding(replicas, weights.tolist(), lower.tolist(), upper.tolist()) if few else None
    return _by_bracketing(replicas, weights, lower, upper) if shares is None else np.array(shares)


def _due(seat: int, weight: int) -> int:
    """An integer that orders as the moment at which a cluster's replica is due. Seats count from 0."""
    return ((2 * seat + 1) << _EXACT_BITS) // weight


def _by_rounding(replicas: int, weights: list[int], lower: list[int], upper: list[int]) -> list[int] | None:
    """Round each exact share, then correct the sum one replica at a time. None if that would take many steps."""
    total = sum(weights)
    rounded = [(2 * weight * replicas + total) // (2 * total) for weight in weights]
    shares = [low if n < low else high if n > high else n for n, low, high in zip(rounded, lower, upper, strict=True)]
    excess = sum(shares) - replicas
    if abs(excess) > _FEW_CORRECTIONS:
        return None
    if excess < 0:
        next_due = [(_due(n, weights[i]), i) for i, n in enumerate(shares) if n < upper[i]]
        for _ in range(-excess):
            next_due.remove(earliest := min(next_due))
            shares[i := earliest[1]] += 1
            if shares[i] < upper[i]:
                next_due.append((_due(shares[i], weights[i]), i))
    elif excess > 0:
        last_due = [(_due(n - 1, weights[i]), i) for i, n in enumerate(shares) if n > lower[i]]
        for _ in range(excess):
            last_due.remove(latest := max(last_due))
            shares[i := latest[1]] -= 1
            if shares[i] > lower[i]:
                last_due.append((_due(shares[i] - 1, weights[i]), i))
    return shares


def _by_bracketing(replicas: int, weights: Ints, lower: Ints, upper: Ints) -> Ints:
    """Bisect in floating point for when the last replica is due, then order the close calls with exact integers."""
    rates = weights.astype(np.float64)
    floor, ceiling = lower.astype(np.float64), upper.astype(np.float64)

    def due_by(moment: float) -> Ints:
        return np.minimum(np.maximum(rates * moment + 0.5, floor), ceiling).astype(np.int64)

    # Where no bound binds, rounding moves each share by at most a half.
    total, slack = float(rates.sum()), len(rates) / 2 + 0.25
    early, late = max(replicas - slack, 0.25) / total, (replicas + slack) / total
    given, given_late = due_by(early).sum(), due_by(late).sum()
    if given > replicas:
        early, given = 0.25 / total, lower.sum()
    if given_late < replicas:
        late, given_late = (replicas + 1) / float(rates.min()), upper.sum()
    while given_late - given > _FEW_SEATS and late > early * (1 + _MARGIN):
        middle = (early * late) ** 0.5
        if (count := due_by(middle).sum()) <= replicas:
            early, given = middle, count
        if count >= replicas:
            late, given_late = middle, count

    shares, at_most = due_by(early * (1 - _MARGIN)), due_by(late * (1 + _MARGIN))
    close = (at_most > shares).nonzero()[0]
    contested = sorted(
        (_due(seat, weight), index)
        for index, weight, first, last in zip(
            close.tolist(), weights[close].tolist(), shares[close].tolist(), at_most[close].tolist(), strict=True
        )
        for seat in range(first, last)
    )
    winners = [index for _, index in contested[: replicas - int(shares.sum())]]
    return shares + np.bincount(winners, minlength=len(shares)) if winners else shares


def fill_in_order(replicas: int, lower: Ints, upper: Ints) -> Ints:
    """Give each cluster its lower bound, then fill them one after another."""
    space = upper - lower
    added: Ints = np.clip(replicas - lower.sum() - (space.cumsum() - space), 0, space)
    return lower + added


def divide(replicas: int, weights: Ints | None, lower: Ints, upper: Ints, tiers: Ints | None) -> Ints:
    """Fill the tiers in order, dividing by weight in the last one needed. Without weights, fill each cluster in turn.

    `tiers` is ascending, and `replicas` is between the sums of the bounds.
    """
    if weights is None:
        return fill_in_order(replicas, lower, upper)
    if tiers is None:
        return webster(replicas, weights, lower, upper)
    shares = fill_in_order(replicas, lower, upper)
    last = tiers == tiers[np.argmax(shares < upper)]
    if shares[last].any():
        shares[last] = webster(int(shares[last].sum()), weights[last], lower[last], upper[last])
    return shares
