"""One reconcile: write the profiles, then the decisions that refer to them, and prune only if no write failed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import key_of
from registry.mirror.manifests import DECISIONS, PROFILES
from registry.mirror.target import NameTaken, Target
from registry.schema.multicluster import CLUSTER_SET_LABELS, DECISION_KEY_LABEL, Object

T = TypeVar("T")

_WRITERS = 8

log = structlog.get_logger()


@dataclass(frozen=True)
class Snapshot:
    """Profiles by `namespace/name`, and each decision's slices by its namespace and key."""

    profiles: dict[str, Object]
    decisions: dict[tuple[str, str], list[Object]]

    @classmethod
    def of(cls, profiles: Iterable[Object], slices: Iterable[Object]) -> "Snapshot":
        decisions = defaultdict(list)
        for each in sorted(slices, key=lambda each: (len(key_of(each)), key_of(each))):  # So that -9 precedes -10.
            metadata = each["metadata"]
            decisions[metadata["namespace"], metadata["labels"].get(DECISION_KEY_LABEL, "")].append(each)
        return cls({key_of(each): each for each in profiles}, dict(decisions))


@dataclass
class ReconcileResult:
    failures: list[KubeError] = field(default_factory=list)
    taken: list[NameTaken] = field(default_factory=list)

    def attempt(self, action: Callable[[T], object], items: Iterable[T]) -> None:
        """Run `action` on the items in parallel, and record failures. One failure does not block the others."""

        def run(item: T) -> None:
            if self.failures and self.failures[-1].status in (0, 401):  # The rest would fail too.
                return
            try:
                action(item)
            except KubeError as error:
                self.failures.append(error)
            except NameTaken as error:
                self.taken.append(error)

        with ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(run, items))


class TakenNames:
    """Warns once of each name that is someone else's, for as long as it stays so."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def warn_of_new(self, result: ReconcileResult) -> None:
        taken = set(map(str, result.taken))
        for message in sorted(taken - self._warned):
            log.warning("name taken", detail=message)
        self._warned = taken


def reconcile(
    target: Target, desired: Snapshot, current: Snapshot, check_registry: Callable[[], object]
) -> ReconcileResult:
    """Make the cluster match `desired`.

    `check_registry` is called before any write, and raises if the registry is unavailable: the cached state may then be
    stale.
    """
    profiles = [each for key, each in desired.profiles.items() if current.profiles.get(key) != each]
    decisions = [slices for key, slices in desired.decisions.items() if current.decisions.get(key) != slices]
    stale_profiles = [each for key, each in current.profiles.items() if key not in desired.profiles]
    stale_slices = [
        each for key, slices in current.decisions.items() if key not in desired.decisions for each in slices
    ]
    result = ReconcileResult()
    if not (profiles or decisions or stale_profiles or stale_slices):
        return result
    check_registry()
    namespaces = _missing_namespaces(profiles, decisions, current)
    result.attempt(lambda name: target.ensure_namespace(name, is_cluster_set=namespaces[name]), namespaces)
    result.attempt(partial(target.put, PROFILES), profiles)
    result.attempt(target.put_decision, decisions)
    for resource, stale in ((DECISIONS, stale_slices), (PROFILES, stale_profiles)):
        if not result.failures:
            result.attempt(partial(target.remove, resource), stale)
    return result


def _missing_namespaces(profiles: list[Object], decisions: list[list[Object]], current: Snapshot) -> dict[str, bool]:
    """Return the namespaces that have no copy of the kind yet, and whether each stands for a cluster set."""
    with_decisions = {namespace for namespace, _ in current.decisions}
    for_decisions = {slices[0]["metadata"]["namespace"] for slices in decisions} - with_decisions
    with_profiles = {each["metadata"]["namespace"] for each in current.profiles.values()}
    return dict.fromkeys(for_decisions, False) | {
        metadata["namespace"]: metadata["labels"].get(CLUSTER_SET_LABELS[0]) == metadata["namespace"]
        for metadata in (each["metadata"] for each in profiles)
        if metadata["namespace"] not in with_profiles
    }
