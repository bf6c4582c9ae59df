"""How many pods of a new size fit on a cluster's nodes once a placement's running pods are gone.

A report does not say which nodes those are on, so the count holds wherever they are: it may be low, and is never high.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil, floor

from registry.placement.capacity.totals import ONE_POD, PODS, UNLIMITED
from registry.placement.cluster_info import NodeGroups

Amounts = Mapping[str, int]


def times_in(free: Amounts, needs: Amounts) -> int:
    return min(free.get(name, UNLIMITED if name == PODS else 0) // need for name, need in needs.items())


def fit_once_vacated(groups: NodeGroups, used: Amounts, reserved: Amounts, needs: Amounts) -> int:
    """`used` is what the running pods request in all, and `reserved` what others are yet to start."""
    nodes = sum(count for count, _ in groups)
    fit = sum(count * times_in(free, needs) for count, free in groups)
    if nodes:
        fit += _least_gained(groups, nodes, used, needs)
    if any(reserved.get(name) for name in needs):
        # A node that takes reserved pods loses one place, and at most one more for each request's worth of them.
        touched = min(nodes, -(-reserved.get(PODS, 0) // ONE_POD) or nodes)
        fit -= touched + sum(reserved.get(name, 0) // need for name, need in needs.items())
    return max(fit, 0)


def _least_gained(groups: NodeGroups, nodes: int, used: Amounts, needs: Amounts) -> int:
    pods = max(used.get(PODS, 0) // ONE_POD, 1)
    one = {name: used.get(name, 0) // pods for name in needs}
    useful, scarce = pods, set()
    for count, reported in groups:
        free = {name: reported.get(name, UNLIMITED if name == PODS else 0) for name in needs}
        most = times_in({name: free[name] + one[name] * pods for name in needs}, needs)
        binding = [name for name, need in needs.items() if free[name] // need <= most]
        if not all(one[name] for name in binding):
            return 0
        # So many can leave such a node without opening a place on it.
        one_more = times_in(free, needs) + 1
        useful -= count * max((one_more * needs[name] - free[name] - 1) // one[name] for name in binding)
        scarce.update(binding)
    if useful <= 0:
        return 0
    pods_a_place = max(Fraction(needs[name], one[name]) for name in scarce)
    # Rounding costs either a part of a pod for each place, or one pod for each node.
    by_place = -(-useful // ceil(pods_a_place)) * max(floor(1 / pods_a_place), 1)
    by_node = floor((useful - min(nodes, pods)) / pods_a_place) + 1
    return max(by_place, by_node)
