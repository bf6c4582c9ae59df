"""Decides which services need attention: those that changed, drifted, failed, or gained or lost their namespace.

It does nothing until the registry's listing and all of the cluster's are complete, so ignorance never removes anything.
"""

import time
from collections.abc import Callable, Mapping
from threading import Event
from typing import Any, NamedTuple

import structlog

from claims_agent.features import FeatureContext
from claims_agent.kube.api import NAMESPACES, Object
from claims_agent.kube.errors import KubeError
from claims_agent.kube.informer import Informer
from claims_agent.services.export_controller import ExportController
from claims_agent.services.exports import DesiredExport
from claims_agent.services.import_cache import ImportCache, ImportedService
from claims_agent.services.import_reconciler import ImportReconciler
from claims_agent.services.manifests import DesiredImport, Source
from claims_agent.services.owned import changed_keys

_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 5.0
_PASS_SECONDS = 0.5

log = structlog.get_logger()


class AppliedImport(NamedTuple):
    plan: DesiredImport
    ips: list[str]


class ImportController:
    def __init__(
        self,
        context: FeatureContext,
        follower: ImportCache,
        exporter: ExportController,
        due: Event,
        on_change: Callable[[], None],
    ) -> None:
        self.installed: dict[str, AppliedImport] | None = None
        """By `namespace/name`. Replaced, never changed; None until every service has had its turn."""
        self._context = context
        self._follower = follower
        self._exporter = exporter
        self._due = due
        self._on_change = on_change
        self._installer = ImportReconciler(context, due.set)
        self._namespaces = Informer(context.kube, NAMESPACES, _is_active, due.set)
        self._mirrors: list[Informer[Any]] = [self._namespaces, *(owned.mirror for owned in self._installer.owned)]
        self._wanted: dict[str, tuple[ImportedService, DesiredExport | None]] = {}
        self._installed: dict[str, AppliedImport] = {}
        self._dirty: set[str] = set()
        self._in_doubt: set[str] = set()
        self._failures: dict[str, str] = {}
        self._retry_at = 0.0

    def start(self) -> None:
        for mirror in self._mirrors:
            mirror.start(self._context.workers)
        self._context.workers.repeat("imports", self._step)

    def _step(self) -> None:
        shared, offers = self._follower.shared, self._exporter.offers
        if shared is not None and offers is not None and all(mirror.synced.is_set() for mirror in self._mirrors):
            self._find_dirty(shared, offers)
            self._reconcile()
        self._context.stop.sleep(_RETRY_SECONDS if self._failures else None, self._due)
        self._context.stop.sleep(_GATHER_SECONDS)

    def _find_dirty(self, shared: Mapping[str, ImportedService], offers: Mapping[str, DesiredExport]) -> None:
        namespaces = self._namespaces.snapshot()
        wanted = {key: (each, offers.get(key)) for key, each in shared.items() if key.partition("/")[0] in namespaces}
        self._dirty |= changed_keys(self._wanted, wanted) | self._in_doubt
        self._wanted = wanted
        for owned in self._installer.owned:
            self._dirty |= owned.refresh()
        if time.monotonic() >= self._retry_at:
            self._dirty |= self._failures.keys()
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        # An import that was deleted and made again would have another IP.
        missing = (key for key in self._dirty if key not in shared or shared[key].service is None)
        self._in_doubt = set(filter(self._follower.may_return, missing))
        self._dirty -= self._in_doubt

    def _reconcile(self) -> None:
        """Services in use come first, so that their endpoints do not wait for a long run of new imports."""
        installed, deadline = self._installed, time.monotonic() + _PASS_SECONDS
        for key in sorted(self._dirty, key=lambda key: (key not in installed, key)):
            is_new = key not in installed
            plan = self._plan(*self._wanted[key]) if key in self._wanted else None
            self._carry_out(key, plan)
            if plan and (ips := self._installer.ips_of(plan)) is not None:
                installed[key] = AppliedImport(plan, ips)
            else:
                installed.pop(key, None)
            self._dirty.remove(key)
            if is_new and time.monotonic() > deadline:
                self._due.set()
                break
        if self.installed is not None or not self._dirty:
            self.installed = dict(installed)
            self._on_change()

    def _carry_out(self, key: str, plan: DesiredImport | None) -> None:
        """One service's refusal does not hold up the rest."""
        try:
            if plan:
                self._installer.install(key, plan)
            else:
                self._installer.remove(key)
        except KubeError as error:
            if not error.status:
                raise
            if self._failures.get(key) != str(error):
                log.warning("could not import a service", service=key, error=str(error))
            self._failures[key] = str(error)
        else:
            self._failures.pop(key, None)

    def _plan(self, shared: ImportedService, offer: DesiredExport | None) -> DesiredImport | None:
        if shared.service is None:
            return None
        me = self._context.member
        exporters = {each.cluster: each for each in shared.service.exports}
        sources = [
            Source(exporter.cluster_id, name, slice_, is_local=False)
            for (cluster, name), slice_ in shared.slices.items()
            if (exporter := exporters.get(cluster)) and not exporter.expired
        ]
        if offer and me.name in exporters:
            sources += [Source(me.id, name, slice_, is_local=True) for name, slice_ in offer.slices.items()]
        return DesiredImport(shared.service, sources)


def _is_active(namespace: Object) -> bool | None:
    return None if "deletionTimestamp" in namespace["metadata"] else True
