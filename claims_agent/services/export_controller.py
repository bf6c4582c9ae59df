"""Watches ServiceExports, Services and EndpointSlices, and computes what the cluster should publish for each export.

An export is rebuilt only when its inputs change. `publisher.py` sends the result to the registry.
"""

from collections import defaultdict
from collections.abc import Callable
from threading import Event

from pydantic import ValidationError

from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import NODES
from claims_agent.kube.informer import Informer
from claims_agent.services import kinds, summaries
from claims_agent.services.conditions import Condition
from claims_agent.services.exports import NODE_ADDRESS_TYPES, DesiredExport, ExportInputs, build_export
from registry.schema.base import describe_invalid

_DEBOUNCE_SECONDS = 0.05


class ExportController:
    def __init__(self, context: FeatureContext, on_change: Callable[[], None]) -> None:
        self.desired: dict[str, DesiredExport] | None = None
        """By `namespace/name`; None until the informers have synced. Replaced whole, so other threads need no lock."""
        self.local: dict[str, tuple[summaries.LocalExport, DesiredExport]] = {}
        """The same, each with the ServiceExport that it was made from."""
        self._context = context
        self._on_change = on_change
        self._wake = Event()
        self._inputs: dict[str, ExportInputs] = {}
        kube, wake = context.kube, self._wake.set
        self.exports = Informer(kube, kinds.SERVICE_EXPORTS, summaries.summarize_export, wake)
        # What was imported is never exported again.
        self._services = Informer(
            kube, kinds.SERVICES, summaries.summarize_service, wake, label_selector=f"!{kinds.IMPORT_LABEL}"
        )
        own_slices = f"{kinds.LOCAL_SERVICE_LABEL},!{kinds.SOURCE_CLUSTER_LABEL}"
        self._slices = Informer(kube, kinds.ENDPOINT_SLICES, summaries.summarize_slice, wake, label_selector=own_slices)
        self._nodes: Informer[summaries.ReadyNode] | None = None

    def start(self) -> None:
        for informer in (self.exports, self._services, self._slices):
            informer.start(self._context.workers)
        self._context.workers.repeat("exports", self._step)

    def _step(self) -> None:
        if all(informer.has_synced.is_set() for informer in (self.exports, self._services, self._slices)):
            self._refresh(self.exports.snapshot())
        self._context.stop.sleep(None, self._wake)
        self._context.stop.sleep(_DEBOUNCE_SECONDS)

    def _refresh(self, exports: dict[str, summaries.LocalExport]) -> None:
        by_node = {key for key, export in exports.items() if export.addressing in NODE_ADDRESS_TYPES}
        nodes = self._ready_nodes() if by_node else {}
        if nodes is None:
            return
        services, slices = self._services.snapshot(), defaultdict(list)
        for each in self._slices.snapshot().values():
            if each.service in exports:
                slices[each.service].append(each)
        inputs = {
            key: ExportInputs(
                each.created_at,
                each.spec,
                each.addressing,
                services.get(key),
                slices[key],
                nodes if key in by_node else {},
            )
            for key, each in exports.items()
        }
        local = {key: (export, self._build(key, inputs[key])) for key, export in exports.items()}
        if self.desired is None or local != self.local:
            self.local, self.desired = local, {key: desired for key, (_, desired) in local.items()}
            self._on_change()
        self._inputs = inputs

    def _build(self, key: str, inputs: ExportInputs) -> DesiredExport:
        if inputs == self._inputs.get(key):
            return self.local[key][1]
        try:
            return build_export(key, inputs)
        except ValidationError as error:  # A value that only a later Kubernetes version has.
            return DesiredExport(key, Condition(False, "InvalidServiceType", describe_invalid(error)))

    def _ready_nodes(self) -> dict[str, summaries.ReadyNode] | None:
        """Return the ready nodes, or None until listed. Their informer starts when an export first needs it."""
        if self._nodes is None:
            self._nodes = Informer(self._context.kube, NODES, summaries.summarize_node, self._wake.set)
            self._nodes.start(self._context.workers)
        return self._nodes.snapshot() if self._nodes.has_synced.is_set() else None
