apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "mirror.labels" . | nindent 4 }}
{{- if .Values.profiles.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "mirror.rbacMetadata" . | nindent 2 }}
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles, clusterprofiles/status, placementdecisions]
    verbs: [get, list, watch, create, update, delete]
  # Only to create the namespaces and CRDs that the cluster lacks, and to upgrade the CRDs of an earlier mirror.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusterprofiles.multicluster.x-k8s.io, placementdecisions.multicluster.x-k8s.io]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "mirror.rbacMetadata" . | nindent 2 }}
{{ include "mirror.binding" (list . "ClusterRole") }}
{{- end }}
{{- range list .Values.secrets.argocdNamespace .Values.secrets.secretreaderNamespace | compact | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "mirror.rbacMetadata" $ | nindent 2 }}
  namespace: {{ quote . }}
rules:
  # RBAC cannot go by label, so the mirror itself keeps to the Secrets that it made.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "mirror.rbacMetadata" $ | nindent 2 }}
  namespace: {{ quote . }}
{{ include "mirror.binding" (list $ "Role") }}
{{- end }}
