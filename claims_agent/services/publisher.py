"""Sends the registry the difference between the cluster's desired exports and what the registry already has.

The two are compared by digest. The registry's digests are fetched again after an error, after a restore, and every ten
minutes.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from threading import Event
from typing import NamedTuple

import structlog

from claims_agent.feature_context import FeatureContext
from claims_agent.services.export_controller import ExportController
from claims_agent.services.exports import DesiredExport
from registry.client.agent_connection import read_reply
from registry.schema import service_exchange as exchange
from registry.schema.limits import KIB
from registry.schema.service_exchange import Export, Slice

_BATCH_BYTES = 128 * KIB
"""No endpoint takes less than 64 bytes, so this also keeps a batch under the limit on endpoints."""
_RESYNC_SECONDS = 600.0
_RETRY_REFUSED_SECONDS = 60.0

log = structlog.get_logger()

Batch = dict[str, Export | Slice | None]


class Rejection(NamedTuple):
    digest: str
    reason: str


class PublishedState(NamedTuple):
    """By key: the digest of each item that the registry has accepted, and each item that it has rejected."""

    accepted: Mapping[str, str]
    refused: Mapping[str, Rejection]


class Publisher:
    def __init__(
        self, context: FeatureContext, export_controller: ExportController, wake: Event, on_change: Callable[[], None]
    ) -> None:
        self.published: PublishedState | None = None
        """None until the registry first responds. Replaced whole, so other threads need no lock."""
        self._context = context
        self._export_controller = export_controller
        self._wake = wake
        self._on_change = on_change
        self._sequence = 0
        self._resync_at = 0.0
        self._retry: set[str] = set()

    def start(self) -> None:
        self._context.workers.repeat("publish exports", self._step)

    def resync(self) -> None:
        self._resync_at = 0
        self._wake.set()

    def _step(self) -> None:
        try:
            if self.published is None or time.monotonic() >= self._resync_at:
                self.published = self._fetch_published()
            if (desired := self._export_controller.desired) is not None:
                self._publish_changes(self.published, desired)
        except Exception:
            self._resync_at = 0
            raise
        finally:
            self._on_change()
        self._context.stop.sleep(max(0.0, self._resync_at - time.monotonic()), self._wake)

    def _fetch_published(self) -> PublishedState:
        self._resync_at = time.monotonic() + _RESYNC_SECONDS
        inventory = read_reply(self._context.call("GET", exchange.EXPORTS_PATH), exchange.Inventory)
        refused = self.published.refused if self.published else {}
        self._sequence, self._retry = inventory.sequence, set(refused)  # They may fit the limits by now.
        return PublishedState(inventory.digests, refused)

    def _publish_changes(self, published: PublishedState, desired: Mapping[str, DesiredExport]) -> None:
        wanted = {key: entry for desired_export in desired.values() for key, entry in desired_export.items.items()}
        digests = {key: digest for key, (_, digest) in wanted.items()}
        refused = {key: each for key, each in published.refused.items() if each.digest == digests.get(key)}
        self.published = published = PublishedState(published.accepted, refused)
        unsent = {key for key, digest in digests.items() if digest != published.accepted.get(key)}
        due = unsent - (refused.keys() - self._retry)
        # Resend a rejected slice along with its export, whose absence may have been the cause.
        due |= {key for key in unsent if exchange.service_of(key) in due}
        changes: Batch = dict.fromkeys(published.accepted.keys() - wanted.keys())
        changes |= {key: wanted[key][0] for key in sorted(due)}
        for batch in _batches(changes):
            self.published = published = self._publish(published, batch, digests)
        # Even with no change, tell the registry that this epoch maintains the exports.
        if published.accepted and not self._sequence:
            self._publish(published, {}, digests)
        self._retry = set()

    def _publish(self, published: PublishedState, batch: Batch, digests: Mapping[str, str]) -> PublishedState:
        context = self._context
        publication = exchange.Publication(
            id=context.member.id,
            run=context.run,
            epoch=context.epoch,
            sequence=self._sequence + 1,
            exports={key: item for key, item in batch.items() if _is_export(key) and not isinstance(item, Slice)},
            slices={key: item for key, item in batch.items() if not (_is_export(key) or isinstance(item, Export))},
        )
        request = exchange.PublicationRequest(publication=context.sign(publication, exchange.PUBLICATION_TYPE))
        receipt = read_reply(context.call("POST", exchange.EXPORTS_PATH, request), exchange.PublicationReceipt)
        self._sequence += 1
        log.info("published", exports=len(publication.exports), slices=len(publication.slices))
        accepted = dict(published.accepted)
        refused = {key: each for key, each in published.refused.items() if key not in batch}
        for key, item in batch.items():
            if key in receipt.refused:
                log.warning("the registry refused an export", key=key, why=receipt.refused[key])
                refused[key] = Rejection(digests[key], receipt.refused[key])
                self._resync_at = min(self._resync_at, time.monotonic() + _RETRY_REFUSED_SECONDS)
            elif item:
                accepted[key] = digests[key]
            if item is None or (key in refused and not _is_export(key)):
                accepted.pop(key, None)
        return PublishedState(accepted, refused)


def _is_export(key: str) -> bool:
    return key == exchange.service_of(key)


def _batches(changes: Batch) -> Iterator[Batch]:
    batch: Batch = {}
    size = 0
    for key, item in changes.items():
        item_size = len(item.encode()) if item else 0
        if batch and (len(batch) == exchange.MAX_PUBLICATION_ITEMS or size + item_size > _BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[key] = item
        size += item_size
    if batch:
        yield batch
