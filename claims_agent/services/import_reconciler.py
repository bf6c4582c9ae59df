"""Makes one service's ServiceImport, derived Service and EndpointSlices match its `DesiredImport`."""

from collections.abc import Callable

from claims_agent.errors import KubeError
from claims_agent.feature_context import FeatureContext
from claims_agent.kube.api import Object
from claims_agent.services import kinds, manifests
from claims_agent.services.conditions import Condition, merge_conditions
from claims_agent.services.manifests import DesiredImport
from claims_agent.services.owned import OwnedObjects

_TRIES_FOR_OLD_IP = 3
_IP_RELEASE_SECONDS = 0.5


class ImportReconciler:
    def __init__(self, context: FeatureContext, on_change: Callable[[], object]) -> None:
        self._stop = context.stop
        self._imports = OwnedObjects(context, kinds.SERVICE_IMPORTS, on_change)
        self._services = OwnedObjects(context, [kinds.SERVICES], on_change)
        self._slices = OwnedObjects(context, [kinds.ENDPOINT_SLICES], on_change)
        self.owned = (self._imports, self._slices, self._services)
        self._crd_has_slice_field = True

    def remove(self, key: str) -> None:
        for owned in self.owned:
            owned.prune(key)

    def ips_of(self, desired: DesiredImport) -> list[str] | None:
        """Return the import's IPs, or None if the agent has no ServiceImport for the service."""
        live = self._imports.get(desired.service.namespace, desired.service.name)
        return None if live is None else live["spec"].get("ips", [])

    def reconcile(self, key: str, desired: DesiredImport) -> None:
        """Write every object that can be written. The first error goes in the import's status, and is then raised."""
        service = desired.service
        live = self._imports.get_or_fetch(service.namespace, service.name)
        errors: list[KubeError] = []

        def attempt(write: Callable[..., object], *arguments: object) -> None:
            try:
                write(*arguments)
            except KubeError as error:
                if not error.status:
                    raise
                errors.append(error)

        if service.type == "Headless":
            self._services.prune(key)
        else:
            attempt(self._ensure_derived_service, key, desired, live["spec"].get("ips", []) if live else [])
        derived = self._services.get(service.namespace, desired.derived_name)
        wanted = _replacing_metadata(manifests.service_import(desired, derived), live)
        if live is None:  # The slices name it as their owner. Otherwise it changes last, once they can serve it.
            attempt(self._imports.put, wanted)
            live = self._imports.get(service.namespace, service.name)
        owner = live and self._imports.reference_to(live)
        slices = [manifests.endpoint_slice(desired, source, derived is not None, owner) for source in desired.sources]
        for each in slices:
            attempt(self._slices.put, each)
        self._slices.prune(key, keep={each["metadata"]["name"] for each in slices})
        if live:
            self._write_status(self._imports.put(wanted), desired, _readiness(desired, derived, errors))
        if errors:
            raise errors[0]

    def _ensure_derived_service(self, key: str, desired: DesiredImport, old_ips: list[str]) -> None:
        """Write the Service that gives the import its IP, if this cluster supports one of its IP families."""
        families, wanted = desired.service.ip_families, manifests.derived_service(desired)
        live = self._services.get(desired.service.namespace, desired.derived_name)
        if live and live["spec"].get("ipFamilies", [None])[0] in families:
            self._services.put(wanted)
            return
        self._services.prune(key)  # A Service's first family cannot be changed.
        # If the Service was deleted, try to get its old IP back. The API server frees an IP only after it has
        # announced the deletion, so the first try can come too early.
        usable = [ip for ip in old_ips[:1] if ("IPv6" if ":" in ip else "IPv4") in families]
        choices: list[Object] = [{"clusterIP": ip} for ip in usable] * _TRIES_FOR_OLD_IP
        choices += [{"ipFamilies": [family]} for family in families]
        for choice in choices:
            try:
                self._services.put(wanted | {"spec": wanted["spec"] | choice})
            except KubeError as error:
                if error.status != 422 or not any(f"spec.{name}" in error.message for name in choice):
                    raise
                if "clusterIP" in choice:
                    self._stop.sleep(_IP_RELEASE_SECONDS)
            else:
                return

    def _write_status(self, live: Object, desired: DesiredImport, readiness: Condition) -> None:
        old = live.get("status", {}).get("conditions", [])
        status: Object = {
            "clusters": [{"cluster": each.cluster_id} for each in desired.service.exports],
            "conditions": merge_conditions(old, {"Ready": readiness}, live["metadata"]["generation"]),
        }
        if self._crd_has_slice_field:
            status["endpointSliceObjects"] = "Present"
        written = self._imports.patch(live, {"status": status}, status=True)
        # An older CRD drops the field, and every later reconcile would send it again.
        self._crd_has_slice_field = "endpointSliceObjects" in written.get("status", {})


def _readiness(desired: DesiredImport, derived: Object | None, errors: list[KubeError]) -> Condition:
    if errors:
        return Condition(False, "Pending", str(errors[0]))
    if desired.service.type != "Headless" and derived is None:
        return Condition(
            False, "IPFamilyNotSupported", f"this cluster has no {' or '.join(desired.service.ip_families)}"
        )
    return Condition(True, "Ready")


def _replacing_metadata(wanted: Object, live: Object | None) -> Object:
    """Extend the patch to remove every label and annotation that was not exported."""
    metadata = wanted["metadata"]
    current = live["metadata"] if live else {}
    maps = {name: dict.fromkeys(current.get(name, ())) | metadata[name] for name in ("labels", "annotations")}
    return wanted | {"metadata": metadata | maps}
