{{/* A cluster has one identity and so one release of this chart: names need no prefix. */}}
{{- define "agent.labels" -}}
app.kubernetes.io/name: claims-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The enabled features, with commas between them. */}}
{{- define "agent.features" -}}
{{- $enabled := list }}
{{- range $name, $feature := .Values.features }}
{{- if $feature.enabled }}{{ $enabled = append $enabled (kebabcase $name) }}{{ end }}
{{- end }}
{{- join "," $enabled }}
{{- end }}

{{/* Binds a role to the agent: include "agent.binding" (list $ "ClusterRole" "claims-agent") */}}
{{- define "agent.binding" -}}
{{- $root := index . 0 }}{{ $kind := index . 1 }}{{ $name := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  labels: {{- include "agent.labels" $root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: claims-agent
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}

{{/* Not empty when the agent is to have every right. The text "false" must not count as true. */}}
{{- define "agent.adminWorks" -}}
{{- if eq (toString .Values.features.work.adminWorks) "true" }}true{{ end }}
{{- end }}

{{/* To Kubernetes, an empty list of names means every name. */}}
{{- define "agent.serviceAccounts" -}}
{{- $names := .Values.features.work.serviceAccounts }}
{{- if not (and $names (kindIs "slice" $names)) }}
{{- fail "features.work.serviceAccounts must be a list of at least one name, such as {default}" }}
{{- end }}
{{- toJson $names }}
{{- end }}
