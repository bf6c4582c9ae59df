{{- if .Values.joinToken.value }}
{{- if .Values.joinToken.secretName }}{{ fail "give joinToken.value or joinToken.secretName, not both" }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: claims-agent-join-token
  labels: {{- include "agent.labels" . | nindent 4 }}
data:
  {{ quote .Values.joinToken.secretKey }}: {{ b64enc .Values.joinToken.value }}
{{- end }}
{{- if .Values.privateCa }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: claims-agent-private-ca
  labels: {{- include "agent.labels" . | nindent 4 }}
data:
  ca.crt: {{ quote .Values.privateCa }}
{{- end }}
