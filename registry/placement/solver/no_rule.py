"""Choosing with no spread rule. It is exact at any size, and needs no budget."""

import numpy as np

from registry.placement.solver.problem import Found, Goal, forced_first
from registry.placement.storage.cells import Ints


def first_reaching(values: Ints, count: int, total: int) -> Ints | None:
    """The earliest `count` positions whose values add up to `total` or more, if any do."""
    if values[:count].sum() >= total:
        return np.arange(count)
    # Start from the largest values. An earlier one displaces the smallest of them while the surplus pays for it.
    largest = np.argsort(-values, kind="stable")[:count]
    surplus = int(values[largest].sum()) - total
    if surplus < 0:
        return None
    reserve, amounts = largest.tolist(), values.tolist()
    waiting = set(reserve)
    chosen = []
    for position, amount in enumerate(amounts):
        if position not in waiting:
            while reserve[-1] not in waiting:
                reserve.pop()
            cost = amounts[reserve[-1]] - amount
            if cost > surplus:
                continue
            surplus -= cost
            waiting.remove(reserve[-1])
        waiting.discard(position)
        chosen.append(position)
        if not waiting:
            break
    return np.array(chosen)


def choose_freely(room: Ints, goal: Goal, forced: int, insisted: int, packed: bool) -> Ints | None:
    """`choose` for a query with no spread rule."""
    count = min(goal.most, len(room))
    chosen = first_reaching(room, count, goal.replicas) if count >= max(goal.fewest, forced) else None
    if chosen is None or (forced and chosen[forced - 1] != forced - 1):
        return None
    if not packed:
        return chosen
    kept, others = chosen[chosen < insisted], room[insisted:]
    missing = goal.replicas - int(room[kept].sum())
    needed = int(np.sort(others)[::-1].cumsum().searchsorted(missing)) + 1 if missing > 0 else 0
    added = first_reaching(others, max(needed, goal.fewest - len(kept)), missing)
    assert added is not None
    return np.concatenate([kept, added + insisted])


class NoRule:
    def __init__(self, room: Ints) -> None:
        self._room = room

    def find(self, forced: Ints, goal: Goal) -> Found | None:
        order = forced_first(np.arange(len(self._room)), forced)
        chosen = choose_freely(self._room[order], goal, len(forced), 0, packed=False)
        return None if chosen is None else Found(np.sort(order[chosen]), is_best=True)
