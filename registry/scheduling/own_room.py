"""A placement's room on the clusters that it holds, when "its share plus what is free" cannot be left to the engine.

That is so in a rebalance, which forgets the shares, and after `requests` change, when the shares are of another size.
The engine is then shown those clusters with what the placement has taken given back.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from registry.placement.capacity.totals import UNLIMITED, needs_of
from registry.placement.index.columns import FleetColumns
from registry.scheduling.records import PlacementRecord
from registry.scheduling.reservations import Amounts, Reservations
from registry.scheduling.vacating import fit_once_vacated, times_in
from registry.schema.quantities import MAX_MILLI, parse_resources

Shares = dict[str, int | None]


class _Room(NamedTuple):
    replicas: int
    free: Amounts


class OwnRoom:
    def __init__(self, columns: FleetColumns, ledger: Reservations) -> None:
        self._columns = columns
        self._reservations = ledger

    @contextmanager
    def opened(self, record: PlacementRecord, *, afresh: bool) -> Iterator[Shares]:
        """Gives the shares to pass as `current`: none if `afresh`, and otherwise as much of each as still fits."""
        rules = record.rules
        shares = {name: share for name, share in record.shares.items() if name in self._columns.row_of}
        requests = parse_resources(rules.requests)
        resized = requests != parse_resources(record.sized_for) or (rules.reserves and not record.reserving)
        if not (requests and shares and (afresh or resized)):
            yield {} if afresh else shares
            return
        needs = needs_of(requests)
        rooms = self._resized(record, shares, requests) if resized else self._with_shares(shares, requests)
        kept = {} if afresh else {name: min(share or 1, rooms[name].replicas) for name, share in shares.items()}
        if rules.replicas is None:
            # Such a placement may hold the whole fleet, and needs only to fit once: most clusters can stay as they are.
            rooms = {name: rooms[name] for name, fit in self._fits(shares, requests).items() if afresh and not fit}
        real = [self._columns.facts[self._columns.row_of[name]] for name in rooms]
        try:
            for facts in real:
                room, keeps = rooms[facts.name], kept.get(facts.name, 0)
                free = _plus(room.free, needs, -keeps)
                self._columns.set_reserved(facts.name, {})
                self._columns.put(replace(facts, available=free, node_room=[(room.replicas - keeps, needs)]))
            yield {name: share for name, share in kept.items() if share}
        finally:
            for facts in real:
                self._columns.put(facts)
                self._reservations.publish(facts.name)

    def _with_shares(self, shares: Shares, requests: Amounts) -> dict[str, _Room]:
        needs = needs_of(requests)
        return {
            name: _Room(min(fit + (share := shares[name] or 1), UNLIMITED), _plus(self._free(name, {}), needs, share))
            for name, fit in self._fits(shares, requests).items()
        }

    def _resized(self, record: PlacementRecord, shares: Shares, requests: Amounts) -> dict[str, _Room]:
        old, needs = needs_of(parse_resources(record.sized_for)), needs_of(requests)
        smaller = all(need <= old.get(name, 0) for name, need in needs.items())
        stays = smaller and (record.reserving or not record.rules.reserves)
        rooms = {}
        with self._reservations.supposing([(record, None)]):
            for name, fit in self._fits(shares, requests).items():
                used = self._reservations.usage(record.key, name)
                free = self._free(name, used)
                if used:
                    nodes = self._columns.facts[self._columns.row_of[name]].node_room
                    reserved = self._reservations.excess(name)
                    on_nodes = UNLIMITED if nodes is None else fit_once_vacated(nodes, used, reserved, needs)
                    fit = max(fit, min(times_in(free, needs), on_nodes))
                rooms[name] = _Room(max(fit, (shares[name] or 1) if stays else 0), free)
        return rooms

    def _fits(self, shares: Shares, requests: Amounts) -> dict[str, int]:
        fits = self._columns.room.fit(np.array(self._columns.rows_of(shares)), requests)
        return dict(zip(shares, fits.tolist(), strict=True))

    def _free(self, cluster: str, given_back: Amounts) -> Amounts:
        available = self._columns.facts[self._columns.row_of[cluster]].available
        return _plus(_plus(available, given_back, 1), self._reservations.excess(cluster), -1)


def _plus(amounts: Mapping[str, int], more: Mapping[str, int], times: int) -> Amounts:
    return {name: min(max(amount + more.get(name, 0) * times, 0), MAX_MILLI) for name, amount in amounts.items()}
