{{- if .Values.tls.trustCa }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "registry.name" . }}
  labels: {{- include "registry.labels" . | nindent 4 }}
data:
  trust-ca.crt: {{ quote .Values.tls.trustCa }}
{{- end }}
