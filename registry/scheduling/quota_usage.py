"""Namespace quotas as they are stored, and what each namespace has reserved against them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from registry.fleet.view import Kind, Record, Table
from registry.placement.capacity.demand import needs_of
from registry.scheduling.records import PlacementRecord
from registry.schema.quantities import parse_quantity, parse_resources
from registry.schema.quotas import resource_of


class QuotaRecord(Record):
    namespace: str
    hard: dict[str, str]
    cluster_sets: tuple[str, ...] | None = None

    def covers(self, cluster_set: str) -> bool:
        return self.cluster_sets is None or cluster_set in self.cluster_sets


QUOTA = Kind("NamespaceQuota", QuotaRecord)


class QuotaUsage:
    """Running totals in milli-units. With a `base`, it holds only a what-if's differences from that."""

    def __init__(self, quotas: Table[QuotaRecord], base: "QuotaUsage | None" = None) -> None:
        self.quotas = quotas
        self._base = base
        self._totals: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        """By namespace, cluster set and resource."""
        self.released: set[str] = set()
        """Namespaces whose quota may leave more than before. The controller empties it."""
        self._replaced: dict[str, QuotaRecord | None] = {}

    def quota_of(self, namespace: str) -> QuotaRecord | None:
        if namespace in self._replaced:
            return self._replaced[namespace]
        return self._base.quota_of(namespace) if self._base else self.quotas.get(namespace)

    def replace_quota(self, namespace: str, quota: QuotaRecord | None) -> None:
        """For a what-if."""
        self._replaced[namespace] = quota
        self.released.add(namespace)

    def add(self, namespace: str, cluster_set: str, amounts: Mapping[str, int], times: int) -> None:
        totals = self._totals[namespace][cluster_set]
        for resource, amount in amounts.items():
            totals[resource] += amount * times
        if not any(totals.values()):
            del self._totals[namespace][cluster_set]
            if not self._totals[namespace]:
                del self._totals[namespace]
        if times < 0 and self.quota_of(namespace):
            self.released.add(namespace)

    def replace(self, old: PlacementRecord | None, new: PlacementRecord | None) -> None:
        before, after = reserved_by(old), reserved_by(new)
        if (record := new or old) and before != after:
            for by_set, sign in ((before, -1), (after, 1)):
                for cluster_set, amounts in by_set.items():
                    self.add(record.namespace, cluster_set, amounts, sign)

    def used(self, quota: QuotaRecord) -> Counter[str]:
        used = self._base.used(quota) if self._base else Counter()
        used.update(total_in(self._totals.get(quota.namespace, {}), quota.cluster_sets))
        return used

    def left(self, quota: QuotaRecord) -> dict[str, int]:
        """For each resource that the quota names. It is 0 where the quota was lowered below what is in use."""
        used = self.used(quota)
        hard = {resource_of(key): parse_quantity(text) for key, text in quota.hard.items()}
        return {resource: max(limit - used[resource], 0) for resource, limit in hard.items()}


def reserved_by(record: PlacementRecord | None) -> dict[str, Counter[str]]:
    """All that a placement reserves, by cluster set."""
    if record is None or not record.reserving:
        return {}
    shares: defaultdict[str, list[int]] = defaultdict(list)
    for decision in record.status.decisions:
        shares[record.set_of[decision.cluster]].append(decision.replicas or 0)
    overhead = record.sized_with.overhead if record.sized_with else {}
    return {name: quota_demand(record.sized_for, overhead, each) for name, each in shares.items()}


def quota_demand(requests: Mapping[str, str], overhead: Mapping[str, str], shares: Collection[int]) -> Counter[str]:
    """What these shares count for against a quota: every replica, and the overhead once on each cluster."""
    replicas = sum(shares)
    demand = Counter({name: need * replicas for name, need in needs_of(parse_resources(requests)).items()})
    if any((once := parse_resources(overhead)).values()):
        demand.update({name: amount * len(shares) for name, amount in needs_of(once).items()})
    return demand


def total_in(by_set: Mapping[str, Counter[str]], cluster_sets: Collection[str] | None) -> Counter[str]:
    total: Counter[str] = Counter()
    for name, amounts in by_set.items():
        if cluster_sets is None or name in cluster_sets:
            total.update(amounts)
    return total
