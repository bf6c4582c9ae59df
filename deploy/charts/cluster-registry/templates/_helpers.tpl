{{- define "registry.name" -}}
{{ ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "registry.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "registry.scheme" -}}
{{ ternary "http" "https" .Values.tls.plainHttp }}
{{- end }}

{{- define "registry.publicUrl" -}}
{{- $url := printf "%s://%s.%s.svc" (include "registry.scheme" .) (include "registry.name" .) .Release.Namespace }}
{{- if or .Values.tls.plainHttp (ne (int .Values.service.port) 443) }}{{ $url = printf "%s:%d" $url (int .Values.service.port) }}{{ end }}
{{- .Values.publicUrl | default $url }}
{{- end }}

{{- define "registry.publicHost" -}}
{{ (include "registry.publicUrl" . | urlParse).hostname }}
{{- end }}

{{- define "registry.serviceAccountName" -}}
{{- $account := .Values.serviceAccount | default dict }}
{{- if $account.name }}{{ $account.name }}{{ else if $account.create }}{{ include "registry.name" . }}{{ end }}
{{- end }}

{{- define "registry.checkValues" -}}
{{- $oidc := .Values.oidc | default dict }}
{{- if and (or $oidc.issuer $oidc.audience $oidc.roles) (not (and $oidc.issuer $oidc.audience $oidc.roles)) }}
{{- fail "oidc.issuer, oidc.audience and oidc.roles go together" }}
{{- end }}
{{- if and (.Values.ingress).enabled (not (regexMatch "^https://[^/]+/?$" .Values.publicUrl)) }}
{{- fail "an Ingress takes its host from publicUrl: set it to an https URL with no path" }}
{{- end }}
{{- if and .Values.tls.trustedProxies (not .Values.tls.plainHttp) }}
{{- fail "tls.trustedProxies needs tls.plainHttp" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.database.secretName) }}
{{- fail "more than one replica needs PostgreSQL: set database.secretName" }}
{{- end }}
{{- if and .Values.database.secretName (not .Values.sealingKey.secretName) }}
{{- fail "with PostgreSQL no volume keeps the sealing key: set sealingKey.secretName" }}
{{- end }}
{{- if and .Values.tls.plainHttp .Values.tls.secretName }}
{{- fail "tls.plainHttp and tls.secretName exclude each other" }}
{{- end }}
{{- end }}
