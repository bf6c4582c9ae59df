"""Queues a service for `ImportReconciler` when it changes, drifts or fails, or its namespace appears or goes.

Nothing is reconciled until the import cache and all informers have synced, so missing data never causes a deletion.
"""

import time
from collections.abc import Callable, Mapping
from threading import Event
from typing import Any, NamedTuple

import structlog

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import NAMESPACES, Object
from claims_agent.kube.informer import Informer
from claims_agent.services.export_controller import ExportController
from claims_agent.services.exports import DesiredExport
from claims_agent.services.import_cache import ImportCache, ImportedService
from claims_agent.services.import_reconciler import ImportReconciler
from claims_agent.services.manifests import DesiredImport, Source
from claims_agent.services.owned import changed_keys
from claims_agent.workqueue import WorkQueue

_DEBOUNCE_SECONDS = 0.05
_RETRY_SECONDS = 5.0
_PASS_SECONDS = 0.5

log = structlog.get_logger()


class AppliedImport(NamedTuple):
    desired: DesiredImport
    ips: list[str]


class ImportController:
    def __init__(
        self,
        context: FeatureContext,
        import_cache: ImportCache,
        export_controller: ExportController,
        wake: Event,
        on_change: Callable[[], None],
    ) -> None:
        self.applied: dict[str, AppliedImport] | None = None
        """By `namespace/name`; None until each service has been reconciled once. Replaced, never mutated."""
        self._context = context
        self._import_cache = import_cache
        self._export_controller = export_controller
        self._wake = wake
        self._on_change = on_change
        self._reconciler = ImportReconciler(context, wake.set)
        self._namespaces = Informer(context.kube, NAMESPACES, _is_active, wake.set)
        self._informers: list[Informer[Any]] = [self._namespaces, *(owned.informer for owned in self._reconciler.owned)]
        self._wanted: dict[str, tuple[ImportedService, DesiredExport | None]] = {}
        self._applied: dict[str, AppliedImport] = {}
        self._queue = WorkQueue(wake)
        self._awaiting_recovery: set[str] = set()
        self._failures: dict[str, str] = {}

    def start(self) -> None:
        for informer in self._informers:
            informer.start(self._context.workers)
        self._context.workers.repeat("imports", self._step)

    def _step(self) -> None:
        imported, desired = self._import_cache.imported, self._export_controller.desired
        if (
            imported is not None
            and desired is not None
            and all(informer.has_synced.is_set() for informer in self._informers)
        ):
            self._enqueue_changes(imported, desired)
            self._reconcile(self._ready_keys(imported))
        self._queue.wait(self._context.stop)
        self._context.stop.sleep(_DEBOUNCE_SECONDS)

    def _enqueue_changes(self, imported: Mapping[str, ImportedService], desired: Mapping[str, DesiredExport]) -> None:
        namespaces = self._namespaces.snapshot()
        wanted = {
            key: (each, desired.get(key)) for key, each in imported.items() if key.partition("/")[0] in namespaces
        }
        changed = changed_keys(self._wanted, wanted) | self._awaiting_recovery
        self._wanted = wanted
        for owned in self._reconciler.owned:
            changed |= owned.refresh()
        for key in changed:
            self._queue.add(key)

    def _ready_keys(self, imported: Mapping[str, ImportedService]) -> list[str]:
        """While a restored registry recovers, the imports that it lacks wait: recreating one would change its IP."""
        ready = self._queue.ready()
        missing = (key for key in ready if key not in imported or imported[key].service is None)
        self._awaiting_recovery = set(filter(self._import_cache.may_return, missing))
        for key in self._awaiting_recovery:
            self._queue.remove(key)
        return [key for key in ready if key not in self._awaiting_recovery]

    def _reconcile(self, keys: list[str]) -> None:
        """Existing imports go first, so that a long run of new ones cannot delay their endpoints."""
        applied, deadline = self._applied, time.monotonic() + _PASS_SECONDS
        for key in sorted(keys, key=lambda key: (key not in applied, key)):
            is_new = key not in applied
            desired = self._desired_import(*self._wanted[key]) if key in self._wanted else None
            self._reconcile_service(key, desired)
            if desired and (ips := self._reconciler.ips_of(desired)) is not None:
                applied[key] = AppliedImport(desired, ips)
            else:
                applied.pop(key, None)
            if key in self._failures:
                self._queue.requeue_after(key, _RETRY_SECONDS)
            else:
                self._queue.remove(key)
            if is_new and time.monotonic() > deadline:
                self._wake.set()
                break
        if self.applied is not None or not self._queue.ready():
            self.applied = dict(applied)
            self._on_change()

    def _reconcile_service(self, key: str, desired: DesiredImport | None) -> None:
        """Reconcile one service. An error response is recorded for a retry, and does not block the other services."""
        try:
            if desired:
                self._reconciler.reconcile(key, desired)
            else:
                self._reconciler.remove(key)
        except KubeError as error:
            if not error.status:
                raise
            if self._failures.get(key) != str(error):
                log.warning("could not import a service", service=key, error=str(error))
            self._failures[key] = str(error)
        else:
            self._failures.pop(key, None)

    def _desired_import(self, imported: ImportedService, desired_export: DesiredExport | None) -> DesiredImport | None:
        if imported.service is None:
            return None
        me = self._context.member
        exporters = {each.cluster: each for each in imported.service.exports}
        sources = [
            Source(export.cluster_id, name, slice_, is_local=False)
            for (cluster, name), slice_ in imported.slices.items()
            if (export := exporters.get(cluster)) and not export.expired
        ]
        if desired_export and me.name in exporters:
            sources += [Source(me.id, name, slice_, is_local=True) for name, slice_ in desired_export.slices.items()]
        return DesiredImport(imported.service, sources)


def _is_active(namespace: Object) -> bool | None:
    return None if "deletionTimestamp" in namespace["metadata"] else True
