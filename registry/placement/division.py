"""Divides replicas among chosen clusters, each between a lower and an upper bound. Earlier clusters win ties."""

import numpy as np

from registry.placement.cells import Ints

_FEW_SEATS = 48
_MARGIN = 1e-13  # Hundreds of times the rounding error of one product.
_EXACT_BITS = 130  # Fractions with denominators below 2^65 differ in this many binary places, or are equal.


def webster(replicas: int, weights: Ints, lower: Ints, upper: Ints) -> Ints:
    """Webster's method: a cluster's n-th replica is due at (n - 1/2) / weight, and the earliest due are given out.

    Floating point only brackets the moment at which the last is due. What falls inside the bracket is ordered with
    integers, so the result is exact, and the cost does not depend on `replicas`.
    """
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
        (((2 * seat + 1) << _EXACT_BITS) // weight, index)
        for index, weight, first, last in zip(
            close.tolist(), weights[close].tolist(), shares[close].tolist(), at_most[close].tolist(), strict=True
        )
        for seat in range(first, last)
    )
    winners = [index for _, index in contested[: replicas - int(shares.sum())]]
    return shares + np.bincount(winners, minlength=len(shares)) if winners else shares


def fill_in_order(replicas: int, lower: Ints, upper: Ints) -> Ints:
    space = upper - lower
    return lower + np.clip(replicas - lower.sum() - (space.cumsum() - space), 0, space)


def divide(replicas: int, weights: Ints | None, lower: Ints, upper: Ints, tiers: Ints | None) -> Ints:
    """A tier gets more than its lower bounds only once the earlier tiers are full. Without weights, so does a cluster.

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
