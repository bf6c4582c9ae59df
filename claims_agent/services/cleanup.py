"""Deletes the imports when the cluster leaves or is revoked, since nothing would keep their endpoints up to date."""

from collections.abc import Iterator, Sequence

from claims_agent.errors import KubeError
from claims_agent.kube.api import FIELD_MANAGER, KubeApi, Object, Resource, key_of
from claims_agent.services import dns_controller, kinds
from claims_agent.services.conditions import Condition
from claims_agent.services.export_status import write_conditions
from claims_agent.services.summaries import summarize_export
from claims_agent.services.zone import zone_of

_NOT_A_MEMBER = Condition(False, "Pending", "this cluster is no longer a member of a cluster set")


def clean_up(kube: KubeApi) -> None:
    """Safe to repeat, and in a cluster where the feature never ran."""
    for versions in (kinds.SERVICE_IMPORTS, [kinds.ENDPOINT_SLICES], [kinds.SERVICES]):
        for resource, each in _readable(kube, versions, labelSelector=kinds.IMPORT_LABEL):
            metadata = each["metadata"]
            kube.delete(resource, metadata["name"], metadata["namespace"], uid=metadata["uid"])
    for resource, each in _readable(kube, kinds.SERVICE_EXPORTS):
        # Only touch exports whose status we wrote: another MCS implementation may serve the rest.
        writers = {entry.get("manager") for entry in each["metadata"].get("managedFields", ())}
        if FIELD_MANAGER in writers and (export := summarize_export(each)):
            write_conditions(kube, resource, key_of(each), export, {"Ready": _NOT_A_MEMBER, "Conflict": None})
    if any(_readable(kube, [kinds.CONFIG_MAPS], dns_controller.NAMESPACE, **dns_controller.SELECTORS)):
        dns_controller.write_zone(kube, zone_of({})[0])


def _readable(
    kube: KubeApi, versions: Sequence[Resource], namespace: str | None = None, **selectors: str
) -> Iterator[tuple[Resource, Object]]:
    for resource in versions:
        try:
            yield from ((resource, each) for each in kube.list(resource, namespace, **selectors))
        except KubeError as error:
            if error.status not in (403, 404):
                raise
        else:
            return
