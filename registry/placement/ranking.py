"""The rank step: orders the eligible clusters, best first.

They are compared by fallback tier, being in `current`, needing no new node, fewer PreferNoSchedule taints, a higher
`prefer` score, more room, and last a hash of the name and the query's `key`.
Row numbers never matter, so all processes agree.
"""

from collections import Counter
from functools import partial
from math import prod

import numpy as np

from registry.placement.capacity.fit import Rooms
from registry.placement.eligibility import NOT_CURRENT, Eligible, free_amounts
from registry.placement.index.columns import FleetColumns, FleetReader, stable_hash
from registry.placement.numbers import claim_number
from registry.placement.references import References
from registry.placement.storage.cells import Ints, Mask
from registry.schema.placement import PlacementQuery, Preference
from registry.schema.selectors import requirements_of

_FEW = 200
_TIE_BITS = 20
_TOO_CLOSE = 1e-9  # Far above the rounding error of a score.
_ODD_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def rank(
    fleet: FleetReader, query: PlacementQuery, references: References, eligible: Eligible, top: int | None = None
) -> Ints:
    """Positions in `eligible`, best first: all of them, or only the `top`."""
    precedence = _precedence(fleet, query, references, eligible)
    rows = eligible.rows
    if top is None or top >= len(rows):
        return _sort(precedence, eligible.room.of_all(), _tie_breaks(fleet, rows, query.key))[:top]
    leading = _top_with_ties(precedence, eligible.room, top)
    room = eligible.room.of(leading)
    if precedence is None and len(room) <= _FEW and len(set(room.tolist())) == len(room):
        order: Ints = (~room).argsort()
    else:
        ties = _tie_breaks(fleet, rows[leading], query.key)
        order = _sort(None if precedence is None else precedence[leading], room, ties)
    order = order[:top]
    return leading[order]


def _top_with_ties(precedence: Ints | None, room: Rooms, top: int) -> Ints:
    """The positions that could be among the `top`, depending on the tie-break."""
    if precedence is None:
        return room.roomiest(top)
    last = np.sort(precedence)[top - 1]  # Quicker than partitioning, with so few distinct values.
    ahead, level = (precedence < last).nonzero()[0], (precedence == last).nonzero()[0]
    return np.concatenate([ahead, room.roomiest(top - len(ahead), level)])


def _tie_breaks(fleet: FleetReader, rows: Ints, key: str) -> Ints:
    """Mix each name's hash with the key. Every step is reversible, so distinct hashes stay distinct."""
    mixed = fleet.name_hashes(rows).view(np.uint64)
    mixed ^= np.uint64(stable_hash(key))
    mixed *= _ODD_MULTIPLIERS[0]
    mixed ^= mixed >> np.uint64(32)
    mixed *= _ODD_MULTIPLIERS[1]
    return mixed


def _sort(precedence: Ints | None, room: Ints, ties: Ints) -> Ints:
    if len(room) > _FEW:
        # Sorting one packed number is many times quicker. The tie-break is cut short, so check that it sufficed.
        shortfall = room.max() - room
        position_bits, room_bits = len(room).bit_length(), int(shortfall.max()).bit_length()
        rank_bits = room_bits + (0 if precedence is None else int(precedence.max()).bit_length())
        if rank_bits + position_bits + _TIE_BITS <= 64:
            keys = shortfall if precedence is None else precedence.astype(np.uint64) << room_bits | shortfall
            keys <<= 64 - rank_bits
            keys |= ties >> (rank_bits + position_bits) << position_bits
            keys |= np.arange(len(room), dtype=np.uint64)
            keys.sort()
            if (keys[1:] ^ keys[:-1]).min() >> position_bits:
                order: Ints = (keys & ((1 << position_bits) - 1)).view(np.intp)
                return order
    return np.lexsort((ties, ~room) if precedence is None else (ties, ~room, precedence))


def _precedence(fleet: FleetReader, query: PlacementQuery, references: References, eligible: Eligible) -> Ints | None:
    """Everything that outranks room, as one number. Lower is better."""
    is_new = None if eligible.current is None else eligible.current == NOT_CURRENT
    score = _score_order(fleet, query, references, eligible.rows) if query.prefer and len(eligible.rows) else None
    precedence = None
    for part in (eligible.tier, is_new, eligible.room.must_grow, eligible.discouraged, score):
        if part is not None:
            precedence = (
                part.astype(np.int64) if precedence is None else precedence * (int(part.max(initial=0)) + 1) + part
            )
    return precedence


def _score_order(fleet: FleetReader, query: PlacementQuery, references: References, rows: Ints) -> Ints:
    """Numbers from 0 that order the rows as their exact scores do, highest score first."""
    points = np.zeros(len(rows), np.int64)
    scaled: Counter[tuple[str | None, str | None, str | None]] = Counter()
    for preference in query.prefer:
        if preference.label_selector is None and preference.claim_selector is None:
            scaled[preference.resource, preference.claim, preference.score] += preference.weight
        else:
            points += preference.weight * fleet.compute(partial(_matches, preference))[rows]
    terms: list[tuple[int, Ints, int]] = [(1, points, 1)]
    for (resource, claim, score), weight in scaled.items():
        if resource is not None:
            amounts = np.maximum(free_amounts(fleet, resource, rows), 0)
        elif claim is not None:
            codes, values = fleet.value_codes("claims", claim)
            distinct, position = np.unique(codes[rows], return_inverse=True)
            amounts = _above_least([claim_number(values[code]) for code in distinct.tolist()])[position]
        else:
            amounts = _above_least(list(map(references.scores.get(score or "", {}).get, fleet.names_of(rows))))
        if weight and amounts.any():
            terms.append((weight, amounts, int(amounts.max())))
    return points.max() - points if len(terms) == 1 else _order_of_sums(terms)


def _above_least(numbers: list[int | None]) -> Ints:
    """How far each is above the least, and 0 for None. If all are equal they are also the greatest, and get 1."""
    known = [number for number in numbers if number is not None]
    least = min(known, default=0)
    if least == max(known, default=0):
        least -= 1
    return np.array([0 if number is None else number - least for number in numbers], object)  # Beyond 64 bits.


def _matches(preference: Preference, fleet: FleetColumns) -> Mask:
    table = fleet.labels if preference.claim_selector is None else fleet.claims
    return table.meets_all(requirements_of(preference.label_selector or preference.claim_selector))


def _order_of_sums(terms: list[tuple[int, Ints, int]]) -> Ints:
    """Each term is weight x amount / divisor. Floats order the sums, and integers those that are too close to call."""
    rough = np.sum([amounts.astype(np.float64) * (-weight / divisor) for weight, amounts, divisor in terms], axis=0)
    order = rough.argsort()
    is_apart = np.diff(rough[order]) > _TOO_CLOSE
    differs = np.any([np.diff(amounts[order]) != 0 for _, amounts, _ in terms], axis=0)
    run = np.concatenate([[0], is_apart.cumsum()])
    places = run.searchsorted(run)  # Where each run of close sums starts.
    doubtful = np.flatnonzero(np.isin(run, run[1:][differs & ~is_apart]))
    if len(doubtful):
        common = prod(divisor for _, _, divisor in terms)
        exact = sum(
            amounts[order[doubtful]].astype(object) * (-weight * common // divisor)
            for weight, amounts, divisor in terms
        )
        ascending = sorted(values := np.asarray(exact).tolist())
        first_place = dict(zip(reversed(ascending), reversed(doubtful.tolist()), strict=True))
        places[doubtful] = [first_place[value] for value in values]
    result = np.empty_like(places)
    result[order] = places
    return result
