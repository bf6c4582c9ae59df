"""Writes the conditions Valid, Ready (the registry has it) and Conflict to each ServiceExport."""

from threading import Event

import structlog

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import KubeApi, Resource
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
        export_controller: ExportController,
        publisher: Publisher,
        import_cache: ImportCache,
        wake: Event,
    ) -> None:
        self._context = context
        self._export_controller = export_controller
        self._publisher = publisher
        self._import_cache = import_cache
        self._wake = wake
        self._written: dict[str, tuple[str, dict[str, Condition | None]]] = {}
        """For each export, the resourceVersion last handled and the conditions written to it."""

    def start(self) -> None:
        self._context.workers.repeat("export status", self._step)

    def _step(self) -> None:
        published, imported = self._publisher.published, self._import_cache.imported
        resource = self._export_controller.exports.resource
        failed = False
        if published is not None and imported is not None and resource:
            local = self._export_controller.local
            self._written = {key: written for key, written in self._written.items() if key in local}
            for key, (export, desired_export) in local.items():
                conflict = self._conflict(imported.get(key)) if desired_export.export else None
                updates = {
                    "Valid": desired_export.validity,
                    "Ready": _readiness(desired_export, published),
                    "Conflict": conflict,
                }
                failed |= not self._write_status(resource, key, export, updates)
        self._context.stop.sleep(_RETRY_SECONDS if failed else None, self._wake)

    def _write_status(
        self, resource: Resource, key: str, export: LocalExport, updates: dict[str, Condition | None]
    ) -> bool:
        if self._written.get(key) != (export.resource_version, updates):
            self._context.stop.check()
            try:
                write_conditions(self._context.kube, resource, key, export, updates)
            except KubeError as error:
                if not error.status:
                    raise
                log.warning("could not write an export's status", export=key, error=str(error))
                return False
            self._written[key] = (export.resource_version, updates)
        return True

    def _conflict(self, imported: ImportedService | None) -> Condition | None:
        service = imported.service if imported else None
        if not service or all(each.cluster != self._context.member.name for each in service.exports):
            return None
        if not service.conflicts:
            return Condition(False, "NoConflicts")
        reasons, messages = zip(*((each.reason, each.message) for each in service.conflicts), strict=True)
        return Condition(True, ",".join(reasons), "; ".join(messages))


def _readiness(desired_export: DesiredExport, published: PublishedState) -> Condition:
    if not desired_export.export:
        return Condition(False, "Failed", desired_export.validity.message)
    for key, (_, digest) in desired_export.items.items():
        if (refused := published.refused.get(key)) and refused.digest == digest:
            what = "this version of the export" if key == desired_export.key else f"the slice {key.rpartition('/')[2]}"
            return Condition(False, "Failed", f"the registry refused {what}: {refused.reason}")
    if published.accepted.get(desired_export.key) != desired_export.items[desired_export.key][1]:
        return Condition(False, "Pending", "the registry does not have it yet")
    return Condition(True, "Exported")


def write_conditions(
    kube: KubeApi, resource: Resource, key: str, export: LocalExport, updates: dict[str, Condition | None]
) -> None:
    conditions = merge_conditions(export.conditions, updates, export.generation)
    if conditions == export.conditions:
        return
    namespace, name = key.split("/")
    patch = {"metadata": {"resourceVersion": export.resource_version}, "status": {"conditions": conditions}}
    try:
        kube.patch(resource, name, patch, namespace, status=True)
    except KubeError as error:
        if error.status not in (404, 409):  # Deleted or changed: the informer will trigger another pass.
            raise
