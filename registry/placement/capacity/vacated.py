"""Lower bounds on the room that running pods free, since a report does not say which nodes they run on."""

from fractions import Fraction
from math import ceil, floor

from registry.placement.capacity.demand import Amounts
from registry.placement.capacity.nodes import ONE_POD, PODS, UNLIMITED
from registry.placement.cluster_info import NodeGroups


def plus(amounts: Amounts, more: Amounts, times: int = 1) -> dict[str, int]:
    """It has the resources of `amounts` only, and none below 0."""
    return {name: min(max(amount + more.get(name, 0) * times, 0), UNLIMITED) for name, amount in amounts.items()}


def times_in(free: Amounts, needs: Amounts) -> int:
    """How many replicas fit in `free`. Pods are unlimited where they are not reported."""
    return min(free.get(name, UNLIMITED if name == PODS else 0) // need for name, need in needs.items())


def fit_once_vacated(groups: NodeGroups, used: Amounts, reserved: Amounts, needs: Amounts) -> int:
    """A lower bound on the replicas that fit on the nodes once the placement's running pods are gone.

    `used` is what those pods request in all, and `reserved` what other placements have yet to start.
    """
    nodes = sum(count for count, _ in groups)
    fit = sum(count * times_in(free, needs) for count, free in groups)
    if nodes:
        fit += _least_gained(groups, nodes, used, needs)
    if any(reserved.get(name) for name in needs):
        # A node that takes reserved pods loses one replica, and at most one more for each request's worth of them.
        touched = min(nodes, -(-reserved.get(PODS, 0) // ONE_POD) or nodes)
        fit -= touched + sum(reserved.get(name, 0) // need for name, need in needs.items())
    return max(fit, 0)


def _least_gained(groups: NodeGroups, nodes: int, used: Amounts, needs: Amounts) -> int:
    """The fewest further replicas that the departing pods make room for, wherever they run."""
    pods = max(used.get(PODS, 0) // ONE_POD, 1)
    one = {name: used.get(name, 0) // pods for name in needs}
    useful, scarce = pods, set()
    for count, reported in groups:
        free = {name: reported.get(name, UNLIMITED if name == PODS else 0) for name in needs}
        most = times_in({name: free[name] + one[name] * pods for name in needs}, needs)
        binding = [name for name, need in needs.items() if free[name] // need <= most]
        if not all(one[name] for name in binding):
            return 0
        # This many pods can leave such a node without making room for another replica.
        one_more = times_in(free, needs) + 1
        useful -= count * max((one_more * needs[name] - free[name] - 1) // one[name] for name in binding)
        scarce.update(binding)
    if useful <= 0:
        return 0
    pods_per_replica = max(Fraction(needs[name], one[name]) for name in scarce)
    # Rounding costs either a part of a pod for each replica, or one pod for each node.
    by_replica = -(-useful // ceil(pods_per_replica)) * max(floor(1 / pods_per_replica), 1)
    by_node = floor((useful - min(nodes, pods)) / pods_per_replica) + 1
    return max(by_replica, by_node)
