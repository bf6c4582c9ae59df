"""Builds the other tools' objects, and converts them."""

import json
from dataclasses import dataclass

from registry.schema.documents import load_documents

API_VERSIONS = {
    "cluster.open-cluster-management.io/v1beta1": "Placement ManagedClusterSet ManagedClusterSetBinding ManagedCluster",
    "work.open-cluster-management.io/v1alpha1": "ManifestWorkReplicaSet",
    "policy.karmada.io/v1alpha1": "PropagationPolicy ClusterPropagationPolicy OverridePolicy ClusterOverridePolicy",
    "placement.kubernetes-fleet.io/v1": "ClusterResourcePlacement ResourceOverride ClusterStagedUpdateStrategy",
}
DEPLOYMENTS = [{"apiVersion": "apps/v1", "kind": "Deployment"}]


def policy(kind, name="web", **spec):
    [api_version] = [version for version, kinds in API_VERSIONS.items() if kind in kinds.split()]
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def labelled(**labels):
    return {"labelSelector": {"matchLabels": labels}}


def whole_namespace(name):
    return [{"group": "", "version": "v1", "kind": "Namespace", "name": name}]


@dataclass
class Converted:
    text: str
    notes: list[str]

    def specs(self, kind):
        return {each["metadata"]["name"]: each["spec"] for each in load_documents(self.text) if each["kind"] == kind}

    def names(self, field):
        return any(f"{field}: " in note for note in self.notes)


def convert(command, *objects, flags=()):
    result = command("convert", "-f", "-", "-n", "shop", *flags, stdin=json.dumps(objects))
    notes = [line.removeprefix("warning: ") for line in result.err.splitlines()]
    assert notes == [line[2:] for line in result.out.splitlines() if line.startswith("# ")]
    return Converted(result.out, notes)
