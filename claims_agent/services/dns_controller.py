"""Writes the clusterset.local zone to a ConfigMap, for a CoreDNS that cannot read ServiceImports.

An admin turns this on by creating the ConfigMap. The agent never creates it.
"""

from threading import Event

import structlog

from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import KubeApi, Object
from claims_agent.kube.informer import Informer
from claims_agent.services.import_controller import AppliedImport, ImportController
from claims_agent.services.kinds import CONFIG_MAPS
from claims_agent.services.zone import ORIGIN, records_of, zone_of
from registry.schema.names import RESERVED_PREFIX

NAMESPACE = "kube-system"
NAME = "clusterset-zone"
FILE = f"db.{ORIGIN}"
SELECTORS = {"labelSelector": f"{RESERVED_PREFIX}dns-zone=true", "fieldSelector": f"metadata.name={NAME}"}

_DEBOUNCE_SECONDS = 0.5

log = structlog.get_logger()


class DnsZoneController:
    def __init__(self, context: FeatureContext, import_controller: ImportController, wake: Event) -> None:
        self._context = context
        self._import_controller = import_controller
        self._wake = wake
        self._config_map = Informer(
            context.kube,
            CONFIG_MAPS,
            _zone_in,
            wake.set,
            namespace=NAMESPACE,
            label_selector=SELECTORS["labelSelector"],
            field_selector=SELECTORS["fieldSelector"],
            optional=True,
        )
        self._rendered: dict[str, AppliedImport] = {}
        self._records: dict[str, str] = {}

    def start(self) -> None:
        self._config_map.start(self._context.workers)
        self._context.workers.repeat("DNS zone", self._step)

    def _step(self) -> None:
        applied, current = self._import_controller.applied, self._config_map.snapshot().get(f"{NAMESPACE}/{NAME}")
        if applied is not None and current is not None:
            self._records = {
                key: self._records[key] if each is self._rendered.get(key) else records_of(*each)
                for key, each in applied.items()
            }
            self._rendered = applied
            zone, left_out = zone_of(self._records)
            if zone != current:
                self._context.stop.check()
                write_zone(self._context.kube, zone)
                if left_out:
                    log.warning("the DNS zone is full", left_out=left_out[-10:], count=len(left_out))
        self._context.stop.sleep(None, self._wake)
        self._context.stop.sleep(_DEBOUNCE_SECONDS)


def write_zone(kube: KubeApi, zone: str) -> None:
    kube.patch(CONFIG_MAPS, NAME, {"data": {FILE: zone}}, NAMESPACE)


def _zone_in(config_map: Object) -> str:
    return str(config_map.get("data", {}).get(FILE, ""))
