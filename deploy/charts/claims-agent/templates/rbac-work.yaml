{{- if .Values.features.work.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claims-agent-work
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
{{- if include "agent.adminWorks" . }}
  # An admin's work may hold any object, RBAC included.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
  # Granting a role takes every right that the role holds.
  - nonResourceURLs: ["*"]
    verbs: ["*"]
{{- else }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [appliedworks, appliedworks/status]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: {{ include "agent.serviceAccounts" . }}
    verbs: [impersonate]
  # To notice changes at once. Other kinds, Secrets among them, are looked at every two minutes.
  - apiGroups: ["", apps, batch]
    resources: [configmaps, services, deployments, statefulsets, daemonsets, replicasets, jobs, cronjobs]
    verbs: [list, watch]
  # To say why an object is not available. Without these, the status has less detail.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
{{- end }}
---
{{ include "agent.binding" (list $ "ClusterRole" "claims-agent-work") }}
{{- end }}
