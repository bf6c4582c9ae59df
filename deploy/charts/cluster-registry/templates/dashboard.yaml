{{- if (.Values.dashboard).enabled }}
{{- $labels := .Values.dashboard.labels | default (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "registry.name" . }}-dashboard
  labels:
    {{- range $key, $value := merge (include "registry.labels" . | fromYaml) $labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
data:
  cluster-registry.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
