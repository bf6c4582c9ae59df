{{- if not (or .Values.profiles.enabled .Values.secrets.argocdNamespace .Values.secrets.secretreaderNamespace) }}
{{- fail "there is nothing to mirror: set profiles.enabled, or a namespace under secrets" }}
{{- end }}
{{- with .Values.privateCa }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-private-ca
  labels: {{- include "mirror.labels" $ | nindent 4 }}
data:
  ca.crt: {{ quote . }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "mirror.labels" . | nindent 4 }}
spec:
  # Mirrors elect no leader, so two of one name must not run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "mirror.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mirror.labels" . | nindent 8 }}
      annotations:
        checksum/private-ca: {{ sha256sum .Values.privateCa | quote }}
    spec:
      serviceAccountName: {{ quote .Release.Name }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: mirror
          image: {{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [cluster-registry, mirror]
          args:
            - {{ required "set registryUrl to the registry's URL" .Values.registryUrl | printf "--registry=%s" | quote }}
            - --token-file=/etc/mirror/token
            - {{ .Values.name | default .Release.Name | printf "--name=%v" | quote }}
            - {{ printf "--token-ttl=%v" .Values.secrets.tokenTtl | quote }}
            {{- if .Values.privateCa }}
            - --ca-file=/etc/mirror/ca.crt
            {{- end }}
            {{- if not .Values.profiles.enabled }}
            - --secrets-only
            {{- end }}
            {{- with .Values.profiles.namespace }}
            - {{ printf "--profile-namespace=%v" . | quote }}
            {{- end }}
            {{- with .Values.secrets.argocdNamespace }}
            - {{ printf "--argocd-secrets=%v" . | quote }}
            {{- end }}
            {{- with .Values.secrets.secretreaderNamespace }}
            - {{ printf "--token-secrets=%v" . | quote }}
            {{- end }}
          env: {{ toJson .Values.extraEnv }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # The last line says why it exited; this shows it in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/mirror, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The Kubernetes client passes the registry's CAs to OpenSSL in a temporary file.
        - {name: tmp, emptyDir: {}}
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ required "set token.secretName to a Secret that holds a viewer token" .Values.token.secretName | quote }}
                  items: [{key: {{ quote .Values.token.secretKey }}, path: token}]
              {{- if .Values.privateCa }}
              - configMap:
                  name: {{ .Release.Name }}-private-ca
              {{- end }}
