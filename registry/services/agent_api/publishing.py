"""Receives publications: signed, numbered batches of changes to a member's exports and endpoint slices.

A member can change only its own exports, only in sequence, and only within its quota. A large publication takes several
transactions. If it is interrupted, its sequence number is used up, and the agent reads the inventory (a digest of each
stored item) to find what to send again.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from registry.core import Core
from registry.fleet.records import ClusterRecord
from registry.fleet.transaction import Transaction
from registry.identity.callers import Agent
from registry.schema import jose
from registry.schema import service_exchange as exchange
from registry.schema.base import timestamp
from registry.schema.errors import Conflict, Forbidden, Invalid
from registry.schema.limits import KIB
from registry.schema.service_exchange import Export, Inventory, Publication, PublicationReceipt, Slice
from registry.services.indexes import ServiceIndexes
from registry.services.reconciler import ITEM_COST, ServiceReconciler, take_batch
from registry.services.records import (
    EXPORT,
    PUBLISHER,
    SLICE,
    ExportRecord,
    PublisherRecord,
    SliceRecord,
    parent_key,
    published_key,
    stored_key,
)
from registry.services.validation import validation_errors

MAX_EXPORTS = 2_000
MAX_SLICES = 5_000
MAX_ENDPOINTS = 50_000
MAX_EXPORTERS = 500
BACKDATING_SECONDS = 600
"""How much older than its first publication an export can be. Its age is self-reported, and decides conflicts."""

_INLINE_BYTES = 32 * KIB


class Edit(NamedTuple):
    key: str
    """As the member publishes it, without its set or cluster name."""
    is_export: bool
    item: Export | Slice | None


def _edits_of(publication: Publication, errors: dict[str, str]) -> list[Edit]:
    """Removals come first, since they free quota, and exports before their slices. An invalid slice is removed."""
    edits = [
        Edit(key, True, export)
        for key, export in publication.exports.items()
        if key.count("/") == 1 and key not in errors
    ]
    edits += [
        Edit(key, False, None if key in errors else slice_)
        for key, slice_ in publication.slices.items()
        if key.count("/") == 2
    ]
    return sorted(edits, key=lambda edit: edit.item is not None)


class Publishing:
    def __init__(self, core: Core, indexes: ServiceIndexes, reconciler: ServiceReconciler) -> None:
        self._core = core
        self._indexes = indexes
        self._reconciler = reconciler

    async def inventory(self, agent: Agent) -> Inventory:
        await self._core.fleet.follower.catch_up()
        return await self._core.fair_queue.run(agent.actor, partial(self._build_inventory, agent))

    async def accept(self, agent: Agent, message: str) -> PublicationReceipt:
        key = jose.import_public_key(self._core.agent_tokens.credentials[agent.name].public_key)

        def read() -> tuple[Publication, dict[str, str]]:
            publication = jose.verify(message, key, exchange.PUBLICATION_TYPE, Publication)
            return publication, validation_errors(publication)

        publication, errors = read() if len(message) <= _INLINE_BYTES else await asyncio.to_thread(read)
        edits, refused, is_first = _edits_of(publication, errors), dict(errors), True
        while True:
            done, receipt = await self._core.fleet.write(partial(self._store, agent, publication, edits, is_first))
            edits, refused, is_first = edits[done:], refused | receipt.refused, False
            if not edits:
                return receipt.replace(refused=refused)

    def _build_inventory(self, agent: Agent) -> Inventory:
        indexes = self._indexes
        sequence = self._last_sequence(agent)
        digests = {published_key(key): indexes.exports[key].digest for key in indexes.exports_of.get(agent.name, ())}
        digests |= {published_key(key): indexes.slices[key].digest for key in indexes.slices_of.get(agent.name, ())}
        return Inventory(sequence=sequence, digests=digests)

    def _last_sequence(self, agent: Agent) -> int:
        publisher = self._indexes.publishers.get(agent.name)
        if publisher and not publisher.belongs_to(self._core.cluster_index.clusters.get(agent.name)):
            raise Conflict("the exports of this name's last holder are being removed; try again", code="NameInUse")
        return publisher.sequence if publisher and (publisher.epoch, publisher.run) == (agent.epoch, agent.run) else 0

    def _store(
        self, agent: Agent, publication: Publication, edits: Sequence[Edit], is_first: bool, tx: Transaction
    ) -> tuple[int, PublicationReceipt]:
        """Apply one transaction's worth of the edits. Returns how many that was, and a receipt."""
        cluster = self._record_sequence(tx, agent, publication, is_first)
        edits, refused = take_batch(edits, partial(self._cost_of, cluster)), {}
        for edit in edits:
            tx.apply_staged()
            if refusal := self._apply(tx, cluster, edit):
                refused[edit.key] = refusal
        self._reconciler.reconcile(tx, [stored_key(cluster, edit.key) for edit in edits if edit.is_export])
        return len(edits), PublicationReceipt(revision=tx.revision, refused=refused)

    def _cost_of(self, cluster: ClusterRecord, edit: Edit) -> int:
        key, item = stored_key(cluster, edit.key), edit.item
        if isinstance(item, Export):
            return self._reconciler.cost_of_merge(key) + len(item.ports)
        if isinstance(item, Slice):
            return ITEM_COST + len(item.ports) + len(item.endpoints)
        return self._reconciler.cost_of_withdrawal(key) if edit.is_export else ITEM_COST

    def _apply(self, tx: Transaction, cluster: ClusterRecord, edit: Edit) -> str | None:
        """Returns the reason if the edit is refused."""
        key, item = stored_key(cluster, edit.key), edit.item
        if isinstance(item, Export):
            return self._put_export(tx, cluster, key, item)
        if edit.is_export:
            self._reconciler.withdraw(tx, key)
            return None
        refusal = self._put_slice(tx, cluster, key, item) if item else None
        if refusal or not item:
            tx.delete(SLICE, key)
        return refusal

    def _record_sequence(
        self, tx: Transaction, agent: Agent, publication: Publication, is_first: bool
    ) -> ClusterRecord:
        """Check that the publication is the next from this member's current agent, and store its number."""
        credential = self._core.reporting.require_current(agent)
        cluster = self._core.cluster_index.clusters[agent.name]
        if cluster.membership != "Member":
            raise Forbidden("this needs the access token of an approved cluster")
        if publication.id != cluster.id:
            raise Invalid(f"id: cluster {cluster.name} has the id {cluster.id}, which is fixed", code="IdFixed")
        if (publication.epoch, publication.run) != (credential.epoch, credential.run):
            raise Conflict(f"the publication is from epoch {publication.epoch}, not this one", code="EpochSuperseded")
        # Each publication is a delta on the one before, so a gap is as wrong as a replay.
        if publication.sequence != (last := self._last_sequence(agent)) + (1 if is_first else 0):
            raise Conflict(f"publication {publication.sequence} does not follow {last}", code="StalePublication")
        publisher = PublisherRecord(
            cluster_id=cluster.id,
            cluster_set=cluster.cluster_set,
            epoch=publication.epoch,
            run=publication.run,
            sequence=publication.sequence,
        )
        tx.put(PUBLISHER, cluster.name, publisher)
        return cluster

    def _put_export(self, tx: Transaction, cluster: ClusterRecord, key: str, export: Export) -> str | None:
        """Returns the reason if the export is refused."""
        old, service = self._indexes.exports.get(key), self._indexes.services.get(parent_key(key))
        if not old and len(self._indexes.exports_of.get(cluster.name, ())) >= MAX_EXPORTS:
            return f"a cluster may have at most {MAX_EXPORTS} exports"
        if not old and service and len(service.exports) >= MAX_EXPORTERS:
            return f"at most {MAX_EXPORTERS} clusters may export one service"
        if old and old.export.created_at == export.created_at:
            since, arrival = old.since, old.arrival
        else:
            clamped = min(max(export.created_at.timestamp(), tx.now - BACKDATING_SECONDS), tx.now)
            since, arrival = timestamp(clamped), tx.revision + 1
        record = ExportRecord(
            cluster=cluster.name,
            cluster_id=cluster.id,
            export=export,
            digest=exchange.digest_of(export),
            since=since,
            arrival=arrival,
        )
        tx.put(EXPORT, key, record)
        return None

    def _put_slice(self, tx: Transaction, cluster: ClusterRecord, key: str, slice_: Slice) -> str | None:
        """Returns the reason if the slice is refused."""
        old = self._indexes.slices.get(key)
        if parent_key(key) not in self._indexes.exports:
            return "its service is not exported"
        if not old and len(self._indexes.slices_of.get(cluster.name, ())) >= MAX_SLICES:
            return f"a cluster may publish at most {MAX_SLICES} slices"
        growth = len(slice_.endpoints) - (len(old.slice.endpoints) if old else 0)
        if self._indexes.endpoints_of[cluster.name] + growth > MAX_ENDPOINTS:
            return f"a cluster may publish at most {MAX_ENDPOINTS} endpoints"
        digest, ready = exchange.digest_of(slice_), sum(endpoint.ready for endpoint in slice_.endpoints)
        tx.put(SLICE, key, SliceRecord(cluster=cluster.name, slice=slice_, digest=digest, ready_endpoints=ready))
        return None
