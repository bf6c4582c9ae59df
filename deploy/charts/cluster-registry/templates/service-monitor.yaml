{{- if (.Values.serviceMonitor).enabled }}
{{- $monitor := .Values.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "registry.name" . }}
  labels: {{ merge (include "registry.labels" . | fromYaml) ($monitor.labels | default dict) | toJson }}
spec:
  jobLabel: app.kubernetes.io/name  # The alerts expect the job cluster-registry.
  selector:
    matchLabels: {{- include "registry.labels" . | nindent 6 }}
  endpoints:
    - port: {{ include "registry.scheme" . }}
      scheme: {{ include "registry.scheme" . }}
      path: /metrics
      honorLabels: true  # Series have their own `namespace` label.
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      authorization:
        credentials:
          name: {{ required "/metrics needs a viewer's token: set serviceMonitor.secretName" $monitor.secretName | quote }}
          key: token
      {{- if .Values.tls.secretName }}
      tlsConfig:
        serverName: {{ include "registry.publicHost" . | quote }}
        {{- if .Values.tls.trustCa }}
        ca:
          configMap: {name: {{ include "registry.name" . }}, key: trust-ca.crt}
        {{- end }}
      {{- else if not .Values.tls.plainHttp }}
      tlsConfig:
        serverName: {{ include "registry.name" . }}.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote $monitor.secretName }}, key: ca.crt}
      {{- end }}
{{- end }}
