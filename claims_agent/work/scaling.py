"""Decides a workload's replicas when both the work and an autoscaler have a say.

The autoscaler's count stands, with one exception: when the cluster's share grows, the workload is raised to it, since
another cluster is about to give those replicas up. What must outlast a restart of the agent is kept in annotations.
"""

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work.managed_fields import is_kubectl, is_ours, managers_of, we_manage
from claims_agent.work.ownership import AUTOSCALER_ANNOTATION, GROWING_ANNOTATION, SHARE_ANNOTATION
from registry.schema.work_manifests import dig, group_kind, scale_target
from registry.schema.work_protocol import WantedObject

REPLICAS_POINTER = "/spec/replicas"

_REPLICAS = ("f:spec", "f:replicas")
_AUTOSCALERS = (
    Resource("autoscaling/v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
    Resource("keda.sh/v1alpha1", "scaledobjects", "ScaledObject"),
)


def settle_replicas(kube: KubeApi, body: Object, live: Object | None, wanted: WantedObject, *, is_new: bool) -> None:
    """Set the replicas in `body`, or leave them out. `is_new` says that this desired state was not seen before."""
    annotations, share = body["metadata"]["annotations"], wanted.share
    if share is not None:
        annotations[SHARE_ANNOTATION] = str(share)
    if live is None or dig(body, "spec", "replicas") is None:
        return
    if REPLICAS_POINTER not in wanted.ignore_fields:
        if not (autoscaler := _autoscaler_of(kube, live)):
            return
        annotations[AUTOSCALER_ANNOTATION] = autoscaler
    count, before = dig(live, "spec", "replicas"), _annotation(live, SHARE_ANNOTATION)
    if share is not None and type(count) is int:
        grew = share > int(before) if before.isdecimal() else is_new  # 0.1.0 recorded no share.
        # An autoscaler's maximum may be below the share, which is then never reached.
        target = share if grew else min(share, count)
        if (grew or _annotation(live, GROWING_ANNOTATION)) and (dig(live, "status", "readyReplicas") or 0) < target:
            annotations[GROWING_ANNOTATION] = "true"
        if (grew and count < share) or (share == 0 and before != "0"):
            return
    if count is not None and we_manage(live, _REPLICAS):
        body["spec"]["replicas"] = count  # Leaving out a field that only we manage would reset it.
    else:
        del body["spec"]["replicas"]


def growth_patch(live: Object, share: int | None) -> Object | None:
    """For a workload that must stay on its old version: a grown share is still taken. Shrinking can wait."""
    count, before = dig(live, "spec", "replicas"), _annotation(live, SHARE_ANNOTATION)
    if share is None or type(count) is not int or share <= max(count, int(before) if before.isdecimal() else 0):
        return None
    metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "annotations": {SHARE_ANNOTATION: str(share)}}
    return {"metadata": metadata, "spec": {"replicas": share}}


def holding_share(autoscaler: WantedObject, workload: Object) -> WantedObject:
    """Raise the minimum of the workload's autoscaler to a grown share, until that share is ready.

    The new pods get no traffic until then, so the autoscaler would remove them at once.
    """
    manifest, share = autoscaler.manifest, _annotation(workload, SHARE_ANNOTATION)
    if not (
        _annotation(workload, GROWING_ANNOTATION)
        and share.isdecimal()
        and scale_target(manifest) == (workload["kind"], workload["metadata"]["name"])
        and manifest["metadata"].get("namespace") == workload["metadata"].get("namespace")
    ):
        return autoscaler
    spec = manifest["spec"]
    if group_kind(manifest) == ("autoscaling", "HorizontalPodAutoscaler"):
        field, maximum = "minReplicas", spec.get("maxReplicas")
    elif group_kind(manifest) == ("keda.sh", "ScaledObject"):
        field, maximum = "minReplicaCount", spec.get("maxReplicaCount", int(share))
    else:
        return autoscaler
    if type(maximum) is not int or type(minimum := spec.get(field, 0)) is not int:
        return autoscaler
    return autoscaler.replace(manifest=manifest | {"spec": spec | {field: max(minimum, min(int(share), maximum))}})


def _autoscaler_of(kube: KubeApi, live: Object) -> str:
    """Name whatever scales this object from outside the work, if anything does."""
    managers = managers_of(live, _REPLICAS)
    others = [entry for entry in managers if not is_ours(entry)]
    for entry in others:
        if entry.get("subresource") == "scale" and not is_kubectl(entry):
            return str(entry["manager"])
    if managers and not others:
        return ""
    # Scaling to zero leaves the field with no manager, so go by what was seen before.
    if not managers and (known := _annotation(live, AUTOSCALER_ANNOTATION)):
        return known
    for resource in _AUTOSCALERS:
        try:
            for each in kube.list(resource, live["metadata"].get("namespace")):
                if scale_target(resource.new("", spec=each.get("spec"))) == (live["kind"], live["metadata"]["name"]):
                    return f"{resource.kind} {each['metadata']['name']}"
        except KubeError as error:
            if error.status not in (403, 404):
                raise
    return ""


def _annotation(live: Object, key: str) -> str:
    return dig(live, "metadata", "annotations", key) or ""
