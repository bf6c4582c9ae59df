{{- if .Values.features.services.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claims-agent-services
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # RBAC cannot go by label, so the agent itself keeps to the objects that it made.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  # OpenShift asks for this before a slice may hold an address of its own pod or service network.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices/restricted]
    verbs: [create]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceimports]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [list, watch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports/status, serviceimports/status]
    verbs: [patch]
---
{{ include "agent.binding" (list $ "ClusterRole" "claims-agent-services") }}
{{- if .Values.features.services.dnsZone }}
---
# The agent fills it in.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clusterset-zone
  namespace: kube-system
  labels:
    cluster-registry/dns-zone: "true"
    {{- include "agent.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: claims-agent-zone
  namespace: kube-system
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [clusterset-zone]
    verbs: [list, watch, patch]
---
{{- $binding := include "agent.binding" (list $ "Role" "claims-agent-zone") | fromYaml }}
{{ merge $binding (dict "metadata" (dict "namespace" "kube-system")) | toYaml }}
{{- end }}
{{- end }}
