{{- /* `helm upgrade --reuse-values` from 0.1.0 has no defaults for the values that were added since. */}}
{{- $gateway := .Values.features.gateway | default dict }}
{{- if $gateway.enabled }}
{{- $roles := list "viewer" "scheduler" "admin" }}
{{- if and $gateway.users (not (kindIs "slice" $gateway.users)) }}
{{- fail "features.gateway.users must be a list of tokens' names, such as {alice,ci}" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: claims-agent-gateway
  labels: {{- include "agent.labels" . | nindent 4 }}
rules:
{{- if $gateway.users }}
  - apiGroups: [""]
    resources: [users]
    verbs: [impersonate]
    resourceNames:
      {{- range $gateway.users }}
      - {{ printf "cluster-registry:%v" . | quote }}
      {{- end }}
  - apiGroups: [""]
    resources: [groups]
    verbs: [impersonate]
    resourceNames:
      {{- range $roles }}
      - cluster-registry:role:{{ . }}
      {{- end }}
      {{- range $namespace, $_ := $gateway.namespaces }}
      - {{ printf "cluster-registry:namespace:%s" $namespace | quote }}
      {{- end }}
{{- else }}
  # RBAC cannot name a prefix. The agent itself takes only names that start with "cluster-registry:".
  - apiGroups: [""]
    resources: [users, groups]
    verbs: [impersonate]
{{- end }}
---
{{ include "agent.binding" (list $ "ClusterRole" "claims-agent-gateway") }}
{{- range $role, $clusterRole := $gateway.roles }}
{{- if not (has $role $roles) }}
{{- fail (printf "features.gateway.roles: %s is not one of %s" $role (join ", " $roles)) }}
{{- end }}
{{- if $clusterRole }}
---
{{ include "agent.gatewayBinding" (list $ "" (printf "role:%s" $role) $clusterRole) }}
{{- end }}
{{- end }}
{{- range $namespace, $clusterRole := $gateway.namespaces }}
{{- if $clusterRole }}
---
{{ include "agent.gatewayBinding" (list $ $namespace (printf "namespace:%s" $namespace) $clusterRole) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The name holds the ClusterRole's, because a binding's roleRef cannot be changed. */}}
{{- define "agent.gatewayBinding" -}}
{{- $root := index . 0 }}{{ $namespace := index . 1 }}{{ $group := index . 2 }}{{ $clusterRole := index . 3 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ printf "cluster-registry:%s:%v" $group $clusterRole | quote }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "agent.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $clusterRole }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ printf "cluster-registry:%s" $group | quote }}
{{- end }}
