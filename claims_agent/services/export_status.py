"""Tells each ServiceExport whether it is valid, whether the registry has it, and whether it is in conflict."""

from threading import Event

import structlog

from claims_agent.features import FeatureContext
from claims_agent.kube.api import KubeApi, Resource
from claims_agent.kube.errors import KubeError
from claims_agent.services.conditions import Condition, merge_conditions
from claims_agent.services.export_controller import ExportController
from claims_agent.services.exports import DesiredExport
from claims_agent.services.import_cache import ImportCache, ImportedService
from claims_agent.services.publisher import PublishedState, Publisher
from claims_agent.services.summaries import LocalExport

_RETRY_SECONDS = 5.0

log = structlog.get_logger()


class ExportStatusController:
    def __init__(
        self,
        context: FeatureContext,
        exporter: ExportController,
        publisher: Publisher,
        follower: ImportCache,
        due: Event,
    ) -> None:
        self._context = context
        self._exporter = exporter
        self._publisher = publisher
        self._follower = follower
        self._due = due
        self._told: dict[str, tuple[str, dict[str, Condition | None]]] = {}
        """The version of each export that was last looked at, and what it was told."""

    def start(self) -> None:
        self._context.workers.repeat("export status", self._step)

    def _step(self) -> None:
        ledger, shared, resource = self._publisher.ledger, self._follower.shared, self._exporter.exports.resource
        failed = False
        if ledger is not None and shared is not None and resource:
            local = self._exporter.local
            self._told = {key: told for key, told in self._told.items() if key in local}
            for key, (export, offer) in local.items():
                conflict = self._conflict(shared.get(key)) if offer.export else None
                verdicts = {"Valid": offer.validity, "Ready": _readiness(offer, ledger), "Conflict": conflict}
                failed |= not self._tell(resource, key, export, verdicts)
        self._context.stop.sleep(_RETRY_SECONDS if failed else None, self._due)

    def _tell(self, resource: Resource, key: str, export: LocalExport, verdicts: dict[str, Condition | None]) -> bool:
        if self._told.get(key) != (export.resource_version, verdicts):
            self._context.stop.check()
            try:
                write_conditions(self._context.kube, resource, key, export, verdicts)
            except KubeError as error:
                if not error.status:
                    raise
                log.warning("could not write an export's status", export=key, error=str(error))
                return False
            self._told[key] = (export.resource_version, verdicts)
        return True

    def _conflict(self, shared: ImportedService | None) -> Condition | None:
        service = shared.service if shared else None
        if not service or all(each.cluster != self._context.member.name for each in service.exports):
            return None
        if not service.conflicts:
            return Condition(False, "NoConflicts")
        reasons, messages = zip(*((each.reason, each.message) for each in service.conflicts), strict=True)
        return Condition(True, ",".join(reasons), "; ".join(messages))


def _readiness(offer: DesiredExport, ledger: PublishedState) -> Condition:
    if not offer.export:
        return Condition(False, "Failed", offer.validity.message)
    for key, (_, digest) in offer.items.items():
        if (refused := ledger.refused.get(key)) and refused.digest == digest:
            what = "this version of the export" if key == offer.key else f"the slice {key.rpartition('/')[2]}"
            return Condition(False, "Failed", f"the registry refused {what}: {refused.why}")
    if ledger.held.get(offer.key) != offer.items[offer.key][1]:
        return Condition(False, "Pending", "the registry does not have it yet")
    return Condition(True, "Exported")


def write_conditions(
    kube: KubeApi, resource: Resource, key: str, export: LocalExport, verdicts: dict[str, Condition | None]
) -> None:
    conditions = merge_conditions(export.conditions, verdicts, export.generation)
    if conditions == export.conditions:
        return
    namespace, name = key.split("/")
    patch = {"metadata": {"resourceVersion": export.resource_version}, "status": {"conditions": conditions}}
    try:
        kube.patch(resource, name, patch, namespace, status=True)
    except KubeError as error:
        if error.status not in (404, 409):  # It has gone or changed, which the watch is about to say.
            raise
