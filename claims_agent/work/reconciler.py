"""One order carried out once. An object that fails is reported, and the rest proceed."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import structlog

from claims_agent.features import FeatureContext
from claims_agent.kube.api import Object, Resource
from claims_agent.kube.errors import KubeError
from claims_agent.kube.install import ensure_namespace
from claims_agent.work import conditions
from claims_agent.work.applied_work import AppliedResource, AppliedWork, AppliedWorkStore
from claims_agent.work.apply import Applier, ApplyCache
from claims_agent.work.discovery import Discovery
from claims_agent.work.findings import failure, is_passing
from claims_agent.work.impersonation import impersonate_team
from registry.schema.errors import NotFound, Refusal
from registry.schema.work_manifests import check_team_manifest, dig, group_kind, is_secret
from registry.schema.work_protocol import Finding, ObjectOutcome, Order, Outcome, WantedObject, no

# What others depend on is applied first and removed last. Other kinds follow, in the work's own order.
_STAGES = (
    ("Namespace", "CustomResourceDefinition"),
    ("ServiceAccount", "Secret", "ConfigMap", "PriorityClass", "ClusterRole", "Role", "ResourceQuota", "LimitRange"),
    ("ClusterRoleBinding", "RoleBinding"),
)
_NEW_KIND_SECONDS = 5.0
_NEW_KIND_POLL_SECONDS = 0.1

log = structlog.get_logger()


def _stage(kind: str) -> int:
    return next((number for number, kinds in enumerate(_STAGES) if kind in kinds), len(_STAGES))


@dataclass
class _Item:
    wanted: WantedObject
    entry: AppliedResource
    resource: Resource | None = None
    found: Object | None = None
    problem: Finding | None = None


class WorkReconciler:
    def __init__(
        self,
        context: FeatureContext,
        discovery: Discovery,
        inventories: AppliedWorkStore,
        order: Order,
        memory: ApplyCache,
    ) -> None:
        self._context = context
        self._discovery = discovery
        self._inventories = inventories
        self._order = order
        self._memory = memory
        self._new_kinds_by = 0.0
        self.resources: set[Resource] = set()
        """The kinds of the objects that the work has."""

    def carry_out(self) -> Outcome:
        """Raises only while the API server is away."""
        order = self._order
        if order.problem:
            return conditions.of_work(order, [], no("OverrideFailed", order.problem))
        try:
            inventory = self._inventories.read(order.key)
            return self._apply(inventory) if order.action == "Apply" else self._remove(inventory)
        except (KubeError, Refusal) as error:
            return conditions.of_work(order, [], self._judged(error))

    def _hands(self) -> Applier:
        context, order = self._context, self._order
        kube = context.kube if order.privileged else impersonate_team(context.kube, order.namespace, context.namespace)
        return Applier(kube, order.key, self._inventories, self._memory)

    def _remove(self, inventory: AppliedWork) -> Outcome:
        order, problem = self._order, None
        if order.issued_at < inventory.issued_at:
            log.warning("ignored an order to remove that is older than the work", work=order.key)
        elif inventory.stored:
            if inventory.entries:
                problem = self._release(self._hands(), inventory, inventory.entries.values())
            (self._inventories.save if problem else self._inventories.delete)(inventory)
        return conditions.of_work(order, [], problem)

    def _apply(self, inventory: AppliedWork) -> Outcome:
        order, hands = self._order, self._hands()
        seen_before = order.written_at <= inventory.written_at
        outdated = order.written_at < inventory.written_at
        inventory.issued_at = max(inventory.issued_at, order.issued_at)
        inventory.written_at = max(inventory.written_at, order.written_at)
        items = [_Item(wanted, _entry(ordinal, wanted)) for ordinal, wanted in enumerate(order.objects)]
        ordered = sorted(items, key=lambda item: _stage(item.entry.kind))
        # Kinds that the work itself defines can be looked up only once their definitions are in.
        first = [item for item in ordered if _stage(item.entry.kind) == 0]
        for batch in filter(None, (first, ordered[len(first) :])):
            for item in batch:
                self._enter(hands, item, inventory)
            self._inventories.save(inventory)
            for item in batch:
                self._put(hands, item, inventory, seen_before)
        # A spec from a restored registry does not know of what was added since, and so is no order to delete that.
        unwanted = [] if outdated else _unwanted(inventory, items)
        problem = self._release(hands, inventory, unwanted)
        self._inventories.save(inventory)
        scaled = next((item.found for item in items if item.wanted.scaled), None)
        return conditions.of_work(order, [self._outcome(item) for item in items], problem, scaled)

    def _enter(self, hands: Applier, item: _Item, inventory: AppliedWork) -> None:
        try:
            resource = self._find(item.wanted.manifest)
            if not self._order.privileged:
                check_team_manifest(item.wanted.manifest, self._order.namespace, namespaced=resource.namespaced)
            namespace = (item.entry.namespace or self._order.namespace) if resource.namespaced else ""
            entry = item.entry.replace(resource=resource.plural, namespace=namespace)
            still_foreign = entry.address in self._memory.foreign and hands.kube.get(resource, entry.name, namespace)
        except (KubeError, Refusal) as error:
            item.problem = self._judged(error)
            return
        known = inventory.entries.get(entry.address)
        item.resource, item.entry = resource, entry.replace(uid=known.uid) if known else entry
        if not still_foreign:
            inventory.entries[entry.address] = item.entry

    def _disown(self, entry: AppliedResource, inventory: AppliedWork) -> None:
        inventory.entries.pop(entry.address, None)
        self._memory.foreign.add(entry.address)

    def _find(self, manifest: Object) -> Resource:
        while not (resource := self._discovery.find(manifest["apiVersion"], manifest["kind"])):
            if time.monotonic() >= self._new_kinds_by:
                raise NotFound(
                    f"the cluster does not serve {manifest['kind']} in {manifest['apiVersion']}", code="KindNotServed"
                )
            self._context.stop.sleep(_NEW_KIND_POLL_SECONDS)
        return resource

    def _put(self, hands: Applier, item: _Item, inventory: AppliedWork, seen_before: bool) -> None:
        self._context.stop.check()
        if item.resource is None:
            return
        entry, manifest = item.entry, item.wanted.manifest
        # A Job that cleans up after itself would otherwise run for ever.
        ran = seen_before and bool(entry.uid) and dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
        try:
            try:
                item.found = hands.apply(item.resource, entry, item.wanted, may_create=not ran)
            except KubeError as error:
                if not (error.status == 404 and self._order.privileged and entry.namespace):
                    raise
                ensure_namespace(hands.kube, entry.namespace)
                item.found = hands.apply(item.resource, entry, item.wanted, may_create=not ran)
        except (KubeError, Refusal) as error:
            item.problem = self._judged(error, secret=is_secret(manifest))
            if isinstance(error, Refusal):
                self._disown(entry, inventory)
            return
        self.resources.add(item.resource)
        if item.found and not hands.owns(item.found, entry):
            self._disown(entry, inventory)
            return
        self._memory.foreign.discard(entry.address)
        if item.found and item.found["metadata"]["uid"] != entry.uid:
            inventory.entries[entry.address] = entry.replace(uid=item.found["metadata"]["uid"])
            if entry.kind == "CustomResourceDefinition":
                self._new_kinds_by = time.monotonic() + _NEW_KIND_SECONDS

    def _release(self, hands: Applier, inventory: AppliedWork, entries: Iterable[AppliedResource]) -> Finding | None:
        """Gives the first problem, if any. An object that could not be let go of stays in the inventory."""
        orphan, problem = self._order.action == "Orphan", None
        for entry in sorted(entries, key=lambda each: (_stage(each.kind), each.ordinal), reverse=True):
            self._context.stop.check()
            try:
                if resource := self._discovery.find_in_any_version(entry.group, entry.version, entry.kind):
                    hands.release(resource, entry, orphan=orphan, own_kube=self._context.kube)
            except KubeError as error:
                cause = self._judged(error, secret=entry.kind == "Secret").message
                # Orphaning is the way out for a work that has lost its rights, and an entry with no uid was refused.
                if not orphan and (entry.uid or error.status != 403):
                    problem = problem or no("RemovalFailed", f"{entry.kind} {entry.name}: {cause}")
                    continue
            del inventory.entries[entry.address]
        return problem

    def _judged(self, error: KubeError | Refusal, *, secret: bool = False) -> Finding:
        if isinstance(error, KubeError) and is_passing(error):
            raise error
        return failure(error, privileged=self._order.privileged, secret=secret)

    def _outcome(self, item: _Item) -> ObjectOutcome:
        return conditions.of_object(item.entry, item.wanted, item.found, item.problem, self._memory, time.monotonic())


def _entry(ordinal: int, wanted: WantedObject) -> AppliedResource:
    (group, kind), metadata = group_kind(wanted.manifest), wanted.manifest["metadata"]
    version, namespace = wanted.manifest["apiVersion"].rpartition("/")[2], metadata.get("namespace") or ""
    return AppliedResource(
        ordinal=ordinal, group=group, version=version, kind=kind, namespace=namespace, name=metadata["name"]
    )


def _unwanted(inventory: AppliedWork, items: list[_Item]) -> list[AppliedResource]:
    """An object whose kind could not be looked up is still wanted, whichever scope it has."""
    wanted = {item.entry.address for item in items}
    wanted |= {item.entry.replace(namespace="").address for item in items if item.resource is None}
    return [entry for address, entry in inventory.entries.items() if address not in wanted]
