"""Lists the pods of a workload's present version, so that a new version is never blamed for the old one's pods.

Only the workload's own namespace is read. Pods come a page at a time and are not kept, so memory does not grow with
their number.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from claims_agent.errors import KubeError
from claims_agent.kube.api import PODS, KubeApi, Object, Resource
from claims_agent.work.health.status import entries, number
from registry.schema.selectors import StructuredSelector, requirements_of
from registry.schema.work_manifests import dig, group_kind

MAX_PODS = 2000
"""No more of one workload's pods are read."""

_REPLICA_SETS = Resource("apps/v1", "replicasets", "ReplicaSet")
_REVISION = "deployment.kubernetes.io/revision"
_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
_DIRECT_OWNERS = {
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("apps", "ReplicaSet"),
    ("", "ReplicationController"),
    ("batch", "Job"),
}


def selector_of(live: Object) -> str:
    """The label selector of a workload's pods, or nothing for an object that runs none."""
    if isinstance(scale_selector := dig(live, "status", "selector"), str):
        return scale_selector
    selector = dig(live, "spec", "selector")
    # A Service or a PodDisruptionBudget has a selector too, but the pods are not its own.
    if not isinstance(selector, dict) or (
        number(live, "spec", "replicas") is None and not dig(live, "spec", "template")
    ):
        return ""
    structured = selector if selector.keys() <= {"matchLabels", "matchExpressions"} else {"matchLabels": selector}
    try:
        return ",".join(map(str, requirements_of(StructuredSelector.model_validate(structured))))
    except ValueError:
        return ""


class PresentPods:
    """Iterating raises `KubeError`."""

    def __init__(self, kube: KubeApi, live: Object) -> None:
        self._kube = kube
        self._live = live
        self._kind = group_kind(live)
        self._namespace = live["metadata"].get("namespace")
        # With no namespace, a list would span the cluster.
        self.selector = selector_of(live) if self._namespace else ""

    def __iter__(self) -> Iterator[Object]:
        if self._kind == ("", "Pod"):
            yield self._live
        elif self.selector:
            pods = islice(self._kube.list(PODS, self._namespace, labelSelector=self.selector), MAX_PODS)
            yield from (pod for pod in pods if "deletionTimestamp" not in pod["metadata"] and self._is_present(pod))

    @property
    def knows_version(self) -> bool:
        """False for a custom kind with no pod template, whose old pods cannot be told from its new ones."""
        return self._kind == ("", "Pod") or bool(self._template_containers)

    @cached_property
    def replica_set(self) -> Object | None:
        """A Deployment's newest ReplicaSet, if the agent may read it."""
        if self._kind == ("apps", "Deployment") and self.selector:
            with suppress(KubeError):
                for each in self._kube.list(_REPLICA_SETS, self._namespace, labelSelector=self.selector):
                    if _owns(self._live, each) and _annotation(each, _REVISION) == _annotation(self._live, _REVISION):
                        return _REPLICA_SETS.new("") | each  # The items of a list have no kind.
        return None

    @property
    def _template_containers(self) -> list[Object]:
        return entries(self._live, "spec", "template", "spec", "containers")

    def _is_present(self, pod: Object) -> bool:
        live, labels = self._live, pod["metadata"].get("labels") or {}
        if self.replica_set:
            return _owns(self.replica_set, pod)
        if self._kind not in _DIRECT_OWNERS:
            return all(_runs(pod, wanted) for wanted in self._template_containers)
        versions = {
            "StatefulSet": (labels.get("controller-revision-hash"), dig(live, "status", "updateRevision")),
            "DaemonSet": (labels.get("pod-template-generation"), _annotation(live, _TEMPLATE_GENERATION)),
        }
        has, present = versions.get(live["kind"], (None, None))
        return _owns(live, pod) and (has == present or dig(live, "spec", "updateStrategy", "type") == "OnDelete")


def _annotation(live: Object, key: str) -> object:
    return dig(live, "metadata", "annotations", key)


def _owns(owner: Object, owned: Object) -> bool:
    return any(each.get("uid") == owner["metadata"]["uid"] for each in entries(owned, "metadata", "ownerReferences"))


def _runs(pod: Object, wanted: Object) -> bool:
    """Whether the pod has this container of a template. Admission may have added variables, and other containers."""
    literals = [each for each in entries(wanted, "env") if each.get("value")]
    return any(
        all(
            container.get(field) == wanted[field] for field in ("name", "image", "command", "args") if wanted.get(field)
        )
        and all(each in entries(container, "env") for each in literals)
        for container in entries(pod, "spec", "containers")
    )
