"""The registry adds the placement's labels to pod templates. That alone must not restart an adopted workload's pods."""

import copy

from claims_agent.kube.api import KubeApi, Object, Resource
from claims_agent.work.managed_fields import FIELD_MANAGER
from registry.schema.names import PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL
from registry.schema.work_manifests import dig

_LABELS = (PLACEMENT_LABEL, PLACEMENT_NAMESPACE_LABEL)


def deferring_pod_labels(kube: KubeApi, resource: Resource, body: Object, live: Object) -> Object:
    """Return the body to apply. The labels are held back until the template changes for another reason."""
    wanted, present = _labels(body), _labels(live)
    if PLACEMENT_LABEL not in wanted or all(wanted.get(key) == present.get(key) for key in _LABELS):
        return body
    is_job = body["kind"] == "Job"  # Its template can never change.
    if PLACEMENT_LABEL in present and not is_job:
        return body  # The work has another placement, whose reservation must count these pods.
    unchanged = copy.deepcopy(body)
    labels = {key: value for key, value in wanted.items() if key not in _LABELS}
    unchanged["spec"]["template"]["metadata"]["labels"] = labels | {k: present[k] for k in _LABELS if k in present}
    if is_job:
        return unchanged
    result = kube.apply(resource, unchanged, manager=FIELD_MANAGER, dry_run=True)
    return unchanged if dig(result, "spec", "template") == dig(live, "spec", "template") else body


def _labels(workload: Object) -> Object:
    labels = dig(workload, "spec", "template", "metadata", "labels")
    return labels if isinstance(labels, dict) else {}
