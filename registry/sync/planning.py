"""Compares documents with what is stored, and makes a step of each difference."""

from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import orjson

from registry.core import Core
from registry.delivery.job_pools.pools import JobPools
from registry.delivery.records import WorkRecord
from registry.delivery.redaction import redact
from registry.delivery.works import Works
from registry.fleet.dry_run import DryRun
from registry.fleet.origins import ORIGIN, OriginRecord, origin_key
from registry.fleet.preconditions import entity_tag
from registry.fleet.records import CLUSTER, ClusterRecord
from registry.fleet.transaction import Transaction
from registry.fleet.upgrades import require_upgraded
from registry.identity.callers import User
from registry.membership.importing import edited_by
from registry.scheduling.placements import Placements
from registry.scheduling.quotas import NamespaceQuotas
from registry.schema.base import quote
from registry.schema.clusters import REPORTED_FIELDS, ClusterSpec
from registry.schema.errors import Forbidden
from registry.schema.fleet_documents import FLEET_WIDE_KINDS, Document, DocumentKind, ObjectChange, SyncRequest
from registry.schema.names import DEFAULT_CLUSTER_SET
from registry.sync.clusters import spec_of_cluster, statements_in, whole_item
from registry.sync.exporting import Exporter, Stored, permissions_of
from registry.sync.redacted import canonical, with_stored_secrets
from registry.sync.steps import Step, Write, naming

ADMINS_KINDS = (*FLEET_WIDE_KINDS, "Quota")


@dataclass(frozen=True)
class Features:
    core: Core
    exporter: Exporter
    quotas: NamespaceQuotas
    placements: Placements
    works: Works
    pools: JobPools


@dataclass(frozen=True)
class _Difference:
    write: Write
    before: dict[str, Any] | None
    after: dict[str, Any]


class Planner:
    def __init__(self, features: Features, request: SyncRequest, user: User) -> None:
        self._features = features
        self._exporter = features.exporter
        self._origins = features.core.fleet.table(ORIGIN)
        self._request = request
        self._user = user
        self.steps: list[Step] = []
        self.warnings: list[str] = []
        self._of_other_sources: dict[str, list[str]] = {}

    def compare(self, parsed: list[tuple[Document, Any]]) -> Iterator[None]:
        """Yields after each document."""
        for document, spec in parsed:
            with naming(document.title):
                self._compare(document, spec)
            yield
        for source, (first, *others) in self._of_other_sources.items():
            which = f"{first} and {len(others)} more belong" if others else f"{first} belongs"
            remedy = "this token may not adopt that" if self._request.adopt else "--adopt takes over"
            self.warnings.append(
                f"{which} to the source {quote(source, 512)}, which prunes what it no longer names; {remedy}"
            )

    def _compare(self, document: Document, spec: Any) -> None:
        kind, key, user, source = document.kind, document.key, self._user, self._request.source
        if document.namespace:
            user.require_namespace(document.namespace)
        old = self._exporter.find(kind, key, user)
        origin = (old and self._origins.get(origin_key(kind, key))) or OriginRecord()
        if kind == "Cluster":
            difference = self._cluster_difference(key, spec, old, origin)
        else:
            difference = self._difference(document, spec, old)
        if difference and kind in ADMINS_KINDS and not user.has("admin"):
            raise Forbidden("changing this needs the role admin")

        new_origin = origin
        if kind == "Cluster" and user.has("admin"):
            # A statement that changed nothing is not worth a write, but one that is withdrawn must be forgotten.
            stated = tuple(each for each in statements_in(spec) if difference or each in origin.stated)
            new_origin = origin.replace(stated=stated)
        if old is None or (self._request.adopt and self._may_adopt(kind, key, old)):
            new_origin = new_origin.replace(source=source)
        elif origin.source and origin.source != source:
            self._of_other_sources.setdefault(origin.source, []).append(document.title)
        if difference is None and new_origin == origin:
            return
        change = ObjectChange(kind=kind, key=key, action="Update" if new_origin.source == origin.source else "Adopt")
        if difference:
            action = "Update" if old else "Create"
            change = change.replace(action=action, before=difference.before, after=difference.after)
        step = Step(change, difference.write if difference else None, needs=_needs(document, spec))
        if difference:
            step.placement = placement_of(document, spec)
        if new_origin != origin:
            step.callbacks.append(partial(self._note_origin, change, new_origin))
        self.steps.append(step)

    def _note_origin(self, change: ObjectChange, origin: OriginRecord, tx: Transaction) -> None:
        if change.action == "Create" and self._exporter.find(change.kind, change.key, self._user):
            return  # Someone else has just created it.
        # A replica of 0.1.0 would leave this record behind when it deletes the object.
        require_upgraded(tx, "a sync")
        tx.put(ORIGIN, origin_key(change.kind, change.key), origin)
        if change.action == "Adopt":
            tx.audit(self._user.actor, "adopt", self._request.source)

    def _may_adopt(self, kind: DocumentKind, key: str, record: Stored) -> bool:
        if permissions := permissions_of(record):
            return permissions.held_by(self._user)
        if kind == "Quota":
            return self._features.quotas.may_write(key, self._user)
        if kind == "Placement":
            return self._features.placements.may_write(key, self._user)
        return self._user.has("admin") and (kind, key) != ("ClusterSet", DEFAULT_CLUSTER_SET)

    def _difference(self, document: Document, spec: Any, old: Stored | None) -> _Difference | None:
        features, namespace, name, user = self._features, document.namespace, document.metadata.name, self._user
        wanted, if_match = _as_stored(document, spec), None
        present = before = self._exporter.spec(old, user) if old else None
        if isinstance(old, WorkRecord) and before:
            # For a caller who may not write the work this stays redacted, so no guess at a Secret can be tested.
            present = self._exporter.spec(old, user, secrets=True)
            wanted, if_match = with_stored_secrets(wanted, before, present), entity_tag(old.edited)
        if canonical(present) == canonical(wanted):
            return None
        writer = user if old else _creator(document, user)
        write: Write
        match document.kind:
            case "ClusterSet":
                write = partial(features.core.cluster_sets.put, name, spec, writer, None)
            case "Quota":
                write = partial(features.quotas.put, namespace, spec, writer, None)
            case "Placement":
                write = partial(features.placements.put, namespace, name, spec, writer, None)
            case "JobPool":
                write = partial(features.pools.put, namespace, name, spec, writer, None)
            case _:
                spec = document.replace(spec=wanted).parse_spec() if old else spec
                write = partial(features.works.put, namespace, name, spec, writer, if_match)
                wanted = orjson.loads(redact(orjson.dumps(wanted), namespace))
        return _Difference(write, before, wanted)

    def _cluster_difference(
        self, name: str, spec: ClusterSpec, old: Stored | None, origin: OriginRecord
    ) -> _Difference | None:
        core, user, stated = self._features.core, self._user, origin.stated

        def decide(tx: Transaction) -> None:
            require_upgraded(tx, "a sync")
            # From the record as it is now, since a drain may have begun meanwhile.
            item = whole_item(name, spec, tx.get(CLUSTER, name), stated)
            core.importer.stage(tx, "spec", item, user, "sync")

        def write(dry_run: DryRun) -> Awaitable[None]:
            return dry_run.write(decide)

        if not isinstance(old, ClusterRecord):
            source = whole_item(name, spec, None, ()).source
            return _Difference(write, None, {"source": source} | spec.model_dump(mode="json", exclude_unset=True))
        if old.source == "Agent" and spec.model_fields_set & REPORTED_FIELDS:
            self.warnings.append(f"Cluster {name} has an agent, so its claims and capacity in the document are ignored")
        new = edited_by(old, "spec", whole_item(name, spec, old, stated), core.fleet.clock.now())
        if new == old:
            return None
        if old.source == "Agent" and spec.id is None and origin.source is None:
            self.warnings.append(
                f"Cluster {name} joined by itself, as id {quote(old.id, 253)}; if it is the one meant, give that id"
            )
        before, after = (spec_of_cluster(each, with_drain=True) for each in (old, new))
        if user.namespaces is not None:  # These two tell of other namespaces.
            before = {field: value for field, value in before.items() if field not in ("nodePools", "quotaRoom")}
            after = {field: value for field, value in after.items() if field not in ("nodePools", "quotaRoom")}
        return _Difference(write, before, after)


def _as_stored(document: Document, spec: Any) -> dict[str, Any]:
    """What an export would give after this spec was written."""
    if document.kind == "Placement":
        return document.spec
    if document.kind in ADMINS_KINDS:
        return dict(spec.model_dump(mode="json", exclude_defaults=True))
    return dict(orjson.loads(spec.model_dump_json(exclude_unset=True)))


def _creator(document: Document, user: User) -> User:
    """The caller, with no more permissions than the document asks for."""
    if document.metadata.rights == "Team":
        user = replace(user, role="scheduler")
    if (sets := document.metadata.cluster_sets) is not None:
        user = replace(user, cluster_sets=frozenset(filter(user.sees_set, sets)))
    return user


def placement_of(document: Document, spec: Any) -> str | None:
    return f"{document.namespace}/{spec.placement}" if document.kind in ("Work", "JobPool") else None


def _needs(document: Document, spec: Any) -> list[str]:
    namespace = document.namespace
    match document.kind:
        case "Cluster":
            return [f"ClusterSet {spec.cluster_set}"] if spec.cluster_set else []
        case "Quota":
            return [f"ClusterSet {name}" for name in spec.cluster_sets or ()]
        case "Placement":
            return [f"Placement {term.placement}" for term in (*spec.affinity, *spec.anti_affinity)]
        case "Work":
            works = (name if "/" in name else f"{namespace}/{name}" for name in spec.depends_on)
            return [f"Placement {placement_of(document, spec)}", *(f"Work {key}" for key in works)]
        case "JobPool":
            return [f"Placement {placement_of(document, spec)}"]
    return []
