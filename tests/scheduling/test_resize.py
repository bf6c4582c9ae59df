import random
from itertools import combinations_with_replacement

from registry.placement.capacity.vacated import fit_once_vacated, times_in


def worst_case(nodes, one, pods, other, needs):
    """Over every place that the running pods, and one pod that another placement has reserved, could have."""
    return min(
        sum(
            times_in(
                {name: max(free[name] + one[name] * homes.count(n) - other[name] * (n == taken), 0) for name in free},
                needs,
            )
            for n, free in enumerate(nodes)
        )
        for homes in combinations_with_replacement(range(len(nodes)), pods)
        for taken in range(len(nodes))
    )


def test_it_is_never_more_than_the_worst_case_and_often_just_that():
    rng = random.Random(1)

    def amounts(least, most, pods=1):
        return {"cpu": rng.randint(least, most), "memory": rng.randint(least, most), "pods": 1000 * pods}

    exact = 0
    for _ in range(500):
        groups = [(rng.randint(1, 2), amounts(0, 12, rng.choice([0, 2, 100]))) for _ in range(rng.randint(1, 2))]
        one, needs, pods = amounts(0, 6), amounts(1, 6), rng.randint(1, 6)
        other = rng.choice([amounts(1, 6), amounts(0, 0, pods=0), amounts(0, 0, pods=0)])
        worst = worst_case([free for count, free in groups for _ in range(count)], one, pods, other, needs)
        counted = fit_once_vacated(groups, {name: amount * pods for name, amount in one.items()}, other, needs)
        assert counted <= worst, (groups, one, pods, other, needs)
        exact += counted == worst > 0
    assert exact > 100


def test_a_small_rise_on_full_nodes_costs_about_a_pod_a_node():
    full = [(10, {"cpu": 0, "pods": 90_000})]
    assert fit_once_vacated(full, {"cpu": 200_000, "pods": 200_000}, {}, {"cpu": 1100, "pods": 1000}) in range(160, 182)
