"""Moves replicas that a member cannot schedule or admit, for a placement with `failover.unschedulableSeconds`.

Delivery does the timing, and writes into `PlacementRecord.unschedulable` how many replicas each such cluster can keep.
The rest move as far as other clusters have room. The cluster then takes no more of this placement for a while, because
its report still shows the room that turned out to be unusable.
"""

from collections.abc import Iterable, Mapping

from registry.placement.eligibility import Closed
from registry.scheduling.engine_call import EngineCall, is_no_worse, placed
from registry.scheduling.records import PlacementRecord
from registry.scheduling.resize import Shares
from registry.schema.placement import PlacementAnswer

MIN_AVOID_SECONDS = 600
AVOID_FACTOR = 4
"""Times `unschedulableSeconds`, so that replicas which fit nowhere do not circle between a few clusters."""


def closed_to(clusters: Iterable[str]) -> Closed:
    return Closed("RecentlyUnschedulable", clusters=tuple(clusters))


def still_avoided(record: PlacementRecord, now: float) -> dict[str, float]:
    if record.rules.unschedulable_seconds is None:
        return {}
    return {name: until for name, until in record.avoided.items() if until > now}


def stuck_shares(record: PlacementRecord, shares: Shares) -> dict[str, int]:
    """The clusters whose share is more than they can run, each with what it can. A whole copy moves only as a whole."""
    rules = record.rules
    if rules.unschedulable_seconds is None:
        return {}
    divisible = rules.replicas is not None and rules.division != "Duplicate"
    return {
        name: keep
        for name, keep in record.unschedulable.items()
        if name in shares and keep < (shares[name] or 1) and (divisible or keep == 0)
    }


def move_unschedulable(
    call: EngineCall, record: PlacementRecord, staying: PlacementAnswer, now: float
) -> tuple[PlacementRecord, PlacementAnswer]:
    """The answer with the stuck replicas elsewhere, and the record with the clusters that they left."""
    shares: Shares = {each.cluster: each.replicas for each in staying.decisions}
    stuck = stuck_shares(record, shares)
    if not stuck:
        return record, staying
    closed = [closed_to(stuck)]
    answer = call(_lowered(shares, stuck), closed, allow_partial=True)
    if not is_no_worse(answer, staying):
        # There is room for only some of them, so the others stay where they are.
        unplaced = placed(staying.decisions) - placed(answer.decisions)
        for name, keep in sorted(stuck.items()):
            stays = min(unplaced, (shares[name] or 1) - keep)
            stuck[name], unplaced = keep + stays, unplaced - stays
        answer = call(_lowered(shares, stuck), closed)
    after = {each.cluster: each.replicas or 1 for each in answer.decisions}
    left = [name for name in stuck if after.get(name, 0) < (shares[name] or 1)]
    if not (left and is_no_worse(answer, staying)):
        return record, staying
    until = now + max(MIN_AVOID_SECONDS, AVOID_FACTOR * (record.rules.unschedulable_seconds or 0))
    return record.replace(avoided=record.avoided | dict.fromkeys(left, until)), answer


def _lowered(shares: Shares, keep: Mapping[str, int]) -> Shares:
    return {name: share and keep.get(name, share) for name, share in shares.items() if keep.get(name) != 0}
