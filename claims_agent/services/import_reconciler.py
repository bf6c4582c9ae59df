"""Brings one service's ServiceImport, derived Service and EndpointSlices in line with its plan."""

from collections.abc import Callable

from claims_agent.features import FeatureContext
from claims_agent.kube.api import Object
from claims_agent.kube.errors import KubeError
from claims_agent.services import kinds, manifests
from claims_agent.services.conditions import Condition, merge_conditions
from claims_agent.services.manifests import DesiredImport
from claims_agent.services.owned import OwnedObjects


class ImportReconciler:
    def __init__(self, context: FeatureContext, on_change: Callable[[], object]) -> None:
        self._imports = OwnedObjects(context, kinds.SERVICE_IMPORTS, on_change)
        self._services = OwnedObjects(context, [kinds.SERVICES], on_change)
        self._slices = OwnedObjects(context, [kinds.ENDPOINT_SLICES], on_change)
        self.owned = (self._imports, self._slices, self._services)

    def remove(self, key: str) -> None:
        for owned in self.owned:
            owned.prune(key)

    def ips_of(self, plan: DesiredImport) -> list[str] | None:
        """None if the service has no ServiceImport of the agent's."""
        live = self._imports.get(plan.service.namespace, plan.service.name)
        return None if live is None else live["spec"].get("ips", [])

    def install(self, key: str, plan: DesiredImport) -> None:
        """Does all that it can. What the API server refuses is put in the import's status, and then raised."""
        service = plan.service
        live = self._imports.claim(service.namespace, service.name)
        refusals: list[KubeError] = []

        def attempt(write: Callable[..., object], *arguments: object) -> None:
            try:
                write(*arguments)
            except KubeError as error:
                if not error.status:
                    raise
                refusals.append(error)

        if service.type == "Headless":
            self._services.prune(key)
        else:
            attempt(self._derive, key, plan, live["spec"].get("ips", []) if live else [])
        derived = self._services.get(service.namespace, plan.derived_name)
        slices = [manifests.endpoint_slice(plan, source, derived is not None) for source in plan.sources]
        for each in slices:
            attempt(self._slices.put, each)
        self._slices.prune(key, keep={each["metadata"]["name"] for each in slices})
        live = self._imports.put(_replacing_metadata(manifests.service_import(plan, derived), live))
        self._report(live, plan, _readiness(plan, derived, refusals))
        if refusals:
            raise refusals[0]

    def _derive(self, key: str, plan: DesiredImport, old_ips: list[str]) -> None:
        """Leaves no Service if this cluster has none of the families."""
        families, wanted = plan.service.ip_families, manifests.derived_service(plan)
        live = self._services.get(plan.service.namespace, plan.derived_name)
        if live and live["spec"].get("ipFamilies", [None])[0] in families:
            self._services.put(wanted)
            return
        self._services.prune(key)  # A Service's first family cannot be changed.
        # An import keeps its IP, if it can, when its Service was deleted.
        choices: list[Object] = [
            {"clusterIP": ip} for ip in old_ips[:1] if ("IPv6" if ":" in ip else "IPv4") in families
        ]
        for choice in (*choices, *({"ipFamilies": [family]} for family in families)):
            try:
                self._services.put(wanted | {"spec": wanted["spec"] | choice})
            except KubeError as error:
                if error.status != 422 or not any(f"spec.{name}" in error.message for name in choice):
                    raise
            else:
                return

    def _report(self, live: Object, plan: DesiredImport, readiness: Condition) -> None:
        old = live.get("status", {}).get("conditions", [])
        status = {
            "clusters": [{"cluster": each.cluster_id} for each in plan.service.exports],
            "conditions": merge_conditions(old, {"Ready": readiness}, live["metadata"]["generation"]),
        }
        self._imports.patch(live, {"status": status}, status=True)


def _readiness(plan: DesiredImport, derived: Object | None, refusals: list[KubeError]) -> Condition:
    if refusals:
        return Condition(False, "Pending", str(refusals[0]))
    if plan.service.type != "Headless" and derived is None:
        return Condition(False, "IPFamilyNotSupported", f"this cluster has no {' or '.join(plan.service.ip_families)}")
    return Condition(True, "Ready")


def _replacing_metadata(wanted: Object, live: Object | None) -> Object:
    """An import has the exported labels and annotations and no others."""
    metadata = wanted["metadata"]
    held = live["metadata"] if live else {}
    maps = {name: dict.fromkeys(held.get(name, ())) | metadata[name] for name in ("labels", "annotations")}
    return wanted | {"metadata": metadata | maps}
