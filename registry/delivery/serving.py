"""Whether a cluster's status shows that some part of a work runs, although the work as a whole is not available."""

from typing import Any

import orjson

_GROUPS_WITHOUT_PODS = ("", "autoscaling", "policy")


def runs_in_part(manifest_conditions: str) -> bool:
    return any(map(_runs, orjson.loads(manifest_conditions)))


def _runs(manifest: dict[str, Any]) -> bool:
    group, kind = manifest["identifier"]["group"], manifest["identifier"]["kind"]
    true = {each["type"] for each in manifest["conditions"] if each["status"] == "True"}
    if kind == "DaemonSet":
        return "Applied" in true  # One broken node keeps it unavailable, and its ready pods are not reported.
    # A custom resource may stand for pods, such as a database's.
    may_have_pods = kind in ("Pod", "ReplicationController") or not (
        group in _GROUPS_WITHOUT_PODS or group.endswith(".k8s.io")
    )
    return may_have_pods and "Available" in true
