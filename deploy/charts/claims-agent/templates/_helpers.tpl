{{/* A cluster has one identity and so one release of this chart: names need no prefix. */}}
{{- define "agent.labels" -}}
app.kubernetes.io/name: claims-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The enabled features, with commas between them. */}}
{{- define "agent.features" -}}
{{- $enabled := list }}
{{- range $name, $feature := .Values.features }}
{{- if $feature.enabled }}{{ $enabled = append $enabled $name }}{{ end }}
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
