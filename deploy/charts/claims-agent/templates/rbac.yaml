apiVersion: v1
kind: ServiceAccount
metadata:
  name: claims-agent
  labels: {{- include "agent.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claims-agent
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # What else decides how much room the cluster has. The agent goes on without any of these.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # Its UID is the default cluster id.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Kubernetes cannot limit `create` by name.
  - apiGroups: [about.k8s.io, cluster.open-cluster-management.io]
    resources: [clusterproperties, clusterclaims]
    verbs: [list, watch, create]
  - apiGroups: [about.k8s.io, cluster.open-cluster-management.io]
    resources: [clusterproperties, clusterclaims]
    resourceNames:
      - id.k8s.io
      - cluster.clusterset.k8s.io
      - clusterset.k8s.io
      - attestation.cluster-registry
      - jwks.attestation.cluster-registry
      - issuer.attestation.cluster-registry
    verbs: [patch, delete]
  {{- if has "workload-identity" (include "agent.features" . | splitList ",") }}
  - nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks]
    verbs: [get]
  {{- end }}
---
{{ include "agent.binding" (list $ "ClusterRole" "claims-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claims-agent
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [claims-agent-state]
    verbs: [get, list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [claims-agent]
    verbs: [get, update]
---
{{ include "agent.binding" (list $ "Role" "claims-agent") }}
