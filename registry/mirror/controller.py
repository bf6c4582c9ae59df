"""The mirror controller: reads the registry and the target cluster, once or with informers, and reconciles them.

The registry is read through its Kubernetes-compatible API, like any API server. This is the only package in `registry`
that uses the agent's Kubernetes layer.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.api import KubeApi, Resource
from claims_agent.kube.informer import Informer
from claims_agent.kube.kubeconfig import configuration_of
from claims_agent.kube.transport import Transport
from claims_agent.workers import StopSignal, Workers
from registry.mirror.manifests import DECISIONS, PROFILES, Copier, mirrored_fields, versions_of
from registry.mirror.reconciler import ReconcileResult, Snapshot, TakenNames, reconcile
from registry.mirror.secret_controller import SecretController
from registry.mirror.secret_manifests import SecretFormat
from registry.mirror.target import Target
from registry.schema.base import and_more
from registry.schema.errors import Conflict, Unavailable
from registry.schema.multicluster import Object

_DEBOUNCE_SECONDS = 0.1
_RESYNC_SECONDS = 30.0


class MirrorController:
    def __init__(self, registry: KubeApi, cluster: KubeApi, copier: Copier, stop: StopSignal) -> None:
        self._registry = registry
        self._cluster = cluster
        self._copier = copier
        self._stop = stop
        self._target = Target(cluster, copier, stop)
        self._changed = threading.Event()
        self._check_crds = True
        self._taken = TakenNames()

    def run_once(self) -> ReconcileResult:
        copier = self._copier
        profiles, decisions = self._registry.list(PROFILES), self._registry.list(DECISIONS)
        desired = Snapshot.of(map(copier.profile, profiles), map(copier.decision, decisions))
        self._target.ensure_crds()
        current = Snapshot.of(self._list_copies(PROFILES), self._list_copies(DECISIONS))
        return reconcile(self._target, desired, current, self._check_registry)

    def start(self, workers: Workers) -> None:
        """Reconcile on every change, and periodically, until stopped. Failures are retried."""
        copier, notify = self._copier, self._changed.set
        informers = [
            Informer(self._registry, PROFILES, copier.profile, notify),
            Informer(self._registry, DECISIONS, copier.decision, notify),
            Informer(self._cluster, versions_of(PROFILES), mirrored_fields, notify, label_selector=copier.selector),
            Informer(self._cluster, versions_of(DECISIONS), mirrored_fields, notify, label_selector=copier.selector),
        ]
        for informer in informers:
            informer.start(workers)
        workers.repeat("mirror", lambda: self._step(informers))

    def _list_copies(self, kind: Resource) -> Iterator[Object]:
        return map(mirrored_fields, self._cluster.list(self._target.served(kind), labelSelector=self._copier.selector))

    def _step(self, informers: list[Informer[Object]]) -> None:
        if self._check_crds:
            self._target.ensure_crds()
            self._check_crds = False
        if all(informer.has_synced.is_set() for informer in informers):
            profiles, decisions, *copies = (informer.snapshot().values() for informer in informers)
            desired, current = Snapshot.of(profiles, decisions), Snapshot.of(*copies)
            self._report(reconcile(self._target, desired, current, self._before_writing))
        self._stop.sleep(_RESYNC_SECONDS, self._changed)
        self._stop.sleep(_DEBOUNCE_SECONDS)

    def _report(self, result: ReconcileResult) -> None:
        self._taken.warn_of_new(result)
        if result.failures:
            self._check_crds = True
            raise result.failures[0]

    def _before_writing(self) -> None:
        self._check_registry()
        self._check_crds = True  # Stays set if a CRD is gone, so that the next pass creates it.
        self._target.discover()
        self._check_crds = False

    def _check_registry(self) -> None:
        try:
            self._registry.request("GET", PROFILES.path(), {"limit": 1})
        except KubeError as error:
            raise KubeError(0, f"changing nothing until the registry answers: {error.message}") from None


@dataclass(frozen=True)
class Mirrored:
    """What a mirror keeps."""

    copier: Copier | None
    secrets: Sequence[SecretFormat]
    token_seconds: int


def run_mirror(
    registry: Callable[[], Object], kubeconfig: Path | None, context: str | None, mirrored: Mirrored, *, once: bool
) -> None:
    """Reconcile once, or until a signal. `registry` returns the registry's kubeconfig, and is called again on a 401."""
    stop = StopSignal()
    try:
        cluster = KubeApi.connect(kubeconfig, context)
        source = KubeApi(Transport(lambda: configuration_of(registry())))
        controllers: list[MirrorController | SecretController] = [
            SecretController(source, cluster, each, mirrored.token_seconds, stop) for each in mirrored.secrets
        ]
        if mirrored.copier:
            controllers.append(MirrorController(source, cluster, mirrored.copier, stop))
        if not once:
            stop.set_on_signals()
            workers = Workers(stop)
            for controller in controllers:
                controller.start(workers)
            workers.wait()
            return
        results = [controller.run_once() for controller in controllers]
    except (AgentError, KubeError) as error:
        raise Unavailable(str(error)) from None
    finally:
        stop.set()
    if problems := [problem for result in results for problem in (*result.failures, *result.taken)]:
        raise Conflict(f"{problems[0]}{and_more(len(problems))}")
