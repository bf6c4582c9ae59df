{{- $oidc := .Values.oidc | default dict }}
{{- if $oidc.issuer }}
# The registry reads these again when they change, so a new role restarts no pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "registry.name" . }}-oidc
  labels: {{- include "registry.labels" . | nindent 4 }}
data:
  oidc-roles.yaml: {{ dict "roles" $oidc.roles | toYaml | quote }}
  {{- with $oidc.ca }}
  oidc-ca.crt: {{ quote . }}
  {{- end }}
{{- end }}
