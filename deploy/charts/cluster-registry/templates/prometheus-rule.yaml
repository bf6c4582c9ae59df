{{- if (.Values.prometheusRule).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "registry.name" . }}
  labels: {{ merge (include "registry.labels" . | fromYaml) (.Values.prometheusRule.labels | default dict) | toJson }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
