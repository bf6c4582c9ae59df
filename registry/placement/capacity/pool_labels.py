"""The labels and taints of every pool in the fleet, by column, so that a node rule is a few array operations.

Values are stored as codes, so a rule reads each distinct value once, however many pools have it. That holds also where
no two pools are alike, as is usual: their labels include host names, and often the cluster's name.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import reduce

import numpy as np

from registry.placement.capacity.demand import NodeRules
from registry.placement.cluster_info import Pool
from registry.placement.storage.cells import Cells, Extent, Mask
from registry.placement.storage.tables import NOT_REPORTED, AmountTable, TextTable
from registry.placement.taints import TaintColumns, Tolerations
from registry.schema.limits import MAX_POOL_LABEL_VALUES
from registry.schema.selectors import Requirement, Requirements

_ANY_TIME = datetime.fromtimestamp(0, UTC)  # No toleration of node rules runs out.
_NO_POOL = Pool(state="Unknown", available={}, groups=())


class PoolLabelColumns:
    """Has a row for each pool. It must agree with `matching.meets_term`."""

    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self._values = [TextTable(extent) for _ in range(MAX_POOL_LABEL_VALUES)]
        """The n-th table has the n-th value of each key."""
        self._value_counts = AmountTable(extent)
        """For the keys in `varying_labels`. 0 means that the values are unknown."""
        self._has_more = Cells(extent, np.int8)
        self._taints = TaintColumns(extent)

    def change(self, row: int, old: Pool | None, new: Pool | None) -> bool:
        """Returns whether anything here has changed."""
        old, new = old or _NO_POOL, new or _NO_POOL
        if _description(old) == _description(new):
            return False
        before, after = ({key: len(values) for key, values in pool.varying_labels.items()} for pool in (old, new))
        for position in range(max([1, *before.values(), *after.values()])):
            self._values[position].change(row, _values_at(old, position), _values_at(new, position))
        self._value_counts.change(row, before, after)
        if old.more_labels:
            self._has_more.drop(row)
        if new.more_labels:
            self._has_more.add(row, 1)
        self._taints.change(row, old.taints, new.taints)
        return True

    def remove_untolerated(self, mask: Mask, rules: NodeRules) -> None:
        effects = self._taints.effects(Tolerations(rules.tolerations), _ANY_TIME)
        for blocked in (effects.no_schedule, effects.no_execute):
            if blocked is not None:
                mask &= ~blocked

    def meets(self, term: Requirements, is_elastic: Mask) -> Mask:
        by_key: dict[str, list[Requirement]] = {}
        for requirement in term:
            by_key.setdefault(requirement.key, []).append(requirement)
        masks = [self._meets_on_key(key, tuple(requirements), is_elastic) for key, requirements in by_key.items()]
        return reduce(np.logical_and, masks) if masks else np.ones(self._extent.rows, np.bool_)

    def _meets_on_key(self, key: str, requirements: Requirements, is_elastic: Mask) -> Mask:
        """Every value must match in a pool that exists. In an elastic one, the autoscaler picks a value that does."""
        mask = self._values[0].meets_all(requirements)
        counts = self._value_counts.read_all(key)
        if self._has_more.used:
            is_named = self._values[0].column(key).cells.read() > 0
            if counts is not None:
                is_named |= counts != NOT_REPORTED
            mask &= is_named | (self._has_more.read() == 0)
        if counts is None:
            return mask
        mask &= counts != 0
        every, some = mask, mask.copy()
        for position in range(1, int(counts.max())):
            present, matching = counts > position, self._values[position].meets_all(requirements)
            every &= matching | ~present
            some |= matching & present
        return every | (some & is_elastic)


def _description(pool: Pool) -> tuple[object, ...]:
    return pool.labels, pool.varying_labels, pool.more_labels, pool.taints


def _values_at(pool: Pool, position: int) -> Mapping[str, str]:
    varying = {
        key: value
        for key, values in pool.varying_labels.items()
        if position < len(values) and (value := values[position]) is not None
    }
    return varying if position else {**pool.labels, **varying}
