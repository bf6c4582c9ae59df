"""The Kubernetes kinds, labels and annotations of multi-cluster services."""

from claims_agent.kube.api import Resource
from registry.schema.names import RESERVED_PREFIX

_VERSIONS = ("multicluster.x-k8s.io/v1beta1", "multicluster.x-k8s.io/v1alpha1")

SERVICE_EXPORTS = [Resource(version, "serviceexports", "ServiceExport") for version in _VERSIONS]
SERVICE_IMPORTS = [Resource(version, "serviceimports", "ServiceImport") for version in _VERSIONS]
SERVICES = Resource("v1", "services", "Service")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "endpointslices", "EndpointSlice")
CONFIG_MAPS = Resource("v1", "configmaps", "ConfigMap")

IMPORT_LABEL = RESERVED_PREFIX + "import"
"""Marks an object as made by the agent. Its value is the name of the service."""
ADDRESSING_ANNOTATION = RESERVED_PREFIX + "addressing"

LOCAL_SERVICE_LABEL = "kubernetes.io/service-name"
SERVICE_NAME_LABEL = "multicluster.kubernetes.io/service-name"
SOURCE_CLUSTER_LABEL = "multicluster.kubernetes.io/source-cluster"
SLICE_MANAGER_LABEL = "endpointslice.kubernetes.io/managed-by"
SLICE_MANAGER = "claims-agent.cluster-registry"
