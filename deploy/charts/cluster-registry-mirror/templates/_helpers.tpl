{{- define "mirror.labels" -}}
app.kubernetes.io/name: cluster-registry-mirror
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of a role or binding, whose name must differ from that of a release in another namespace. */}}
{{- define "mirror.rbacMetadata" -}}
name: {{ printf "cluster-registry-mirror:%s:%s" .Release.Namespace .Release.Name | quote }}
labels: {{- include "mirror.labels" . | nindent 2 }}
{{- end }}

{{/* Binds the role of that name to the mirror: include "mirror.binding" (list $ "Role") */}}
{{- define "mirror.binding" -}}
{{- $root := index . 0 -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ (include "mirror.rbacMetadata" $root | fromYaml).name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $root.Release.Name | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
