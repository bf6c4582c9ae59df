"""Reads both sides, once or by watching. The registry is read through its Kubernetes API, like any API server."""

import threading

import structlog

from claims_agent.kube.api import KubeApi
from claims_agent.kube.errors import KubeError
from claims_agent.kube.informer import Informer
from claims_agent.workers import StopSignal, Workers
from registry.mirror.copies import DECISIONS, PROFILES, Copier, mirrored_fields
from registry.mirror.reconciler import ReconcileResult, Snapshot, reconcile
from registry.mirror.target import Target
from registry.schema.multicluster import Object

_GATHER_SECONDS = 0.1
_RESYNC_SECONDS = 30.0

log = structlog.get_logger()


class MirrorController:
    def __init__(self, registry: KubeApi, cluster: KubeApi, copier: Copier, stop: StopSignal) -> None:
        self._registry = registry
        self._cluster = cluster
        self._copier = copier
        self._stop = stop
        self._target = Target(cluster, copier, stop)
        self._changed = threading.Event()
        self._suspect_crds = True
        self._warned: set[str] = set()

    def run_once(self) -> ReconcileResult:
        copier, kinds = self._copier, (PROFILES, DECISIONS)
        profiles, decisions = (self._registry.list(kind) for kind in kinds)
        wanted = Snapshot.of(map(copier.profile, profiles), map(copier.decision, decisions))
        self._target.ensure_crds()
        held = Snapshot.of(
            *(map(mirrored_fields, self._cluster.list(kind, labelSelector=copier.selector)) for kind in kinds)
        )
        return reconcile(self._target, wanted, held, self._confirm)

    def run(self) -> None:
        """Until stopped. Whatever fails is tried again."""
        copier, notify = self._copier, self._changed.set
        watches = [
            Informer(self._registry, PROFILES, copier.profile, notify),
            Informer(self._registry, DECISIONS, copier.decision, notify),
            Informer(self._cluster, PROFILES, mirrored_fields, notify, label_selector=copier.selector),
            Informer(self._cluster, DECISIONS, mirrored_fields, notify, label_selector=copier.selector),
        ]
        workers = Workers(self._stop)
        for watch in watches:
            watch.start(workers)
        workers.repeat("mirror", lambda: self._step(watches))
        workers.wait()

    def _step(self, watches: list[Informer[Object]]) -> None:
        if self._suspect_crds:
            self._target.ensure_crds()
            self._suspect_crds = False
        if all(watch.synced.is_set() for watch in watches):
            objects = [watch.snapshot().values() for watch in watches]
            self._report(reconcile(self._target, Snapshot.of(*objects[:2]), Snapshot.of(*objects[2:]), self._confirm))
        self._stop.sleep(_RESYNC_SECONDS, self._changed)
        self._stop.sleep(_GATHER_SECONDS)

    def _report(self, outcome: ReconcileResult) -> None:
        taken = set(map(str, outcome.taken))
        for message in sorted(taken - self._warned):
            log.warning("name taken", detail=message)
        self._warned = taken
        if outcome.failures:
            self._suspect_crds = True
            raise outcome.failures[0]

    def _confirm(self) -> None:
        try:
            self._registry.request("GET", PROFILES.path(), {"limit": 1})
        except KubeError as error:
            raise KubeError(0, f"changing nothing until the registry answers: {error.message}") from None
