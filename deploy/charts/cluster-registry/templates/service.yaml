apiVersion: v1
kind: Service
metadata:
  name: {{ include "registry.name" . }}
  labels: {{- include "registry.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "registry.labels" . | nindent 4 }}
  ports:
    - name: {{ include "registry.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: api
