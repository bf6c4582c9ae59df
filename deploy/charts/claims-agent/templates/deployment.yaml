apiVersion: apps/v1
kind: Deployment
metadata:
  name: claims-agent
  labels: {{- include "agent.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "agent.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "agent.labels" . | nindent 8 }}
      annotations: {{- merge (dict "checksum/private-ca" (sha256sum .Values.privateCa)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: claims-agent
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: agent
          image: {{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [claims-agent, run]
          args:
            - --join-token-file=/etc/claims-agent/join-token
            - --health-listen={{ .Values.listenAddress }}:{{ .Values.healthPort }}
            {{- with .Values.clusterName }}
            - {{ printf "--name=%v" . | quote }}
            {{- end }}
            {{- with include "agent.features" . }}
            - --enable={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Variables, so that they also hold for `kubectl exec ... -- claims-agent leave`.
          env:
            - name: CLAIMS_AGENT_REGISTRY
              value: {{ required "set registryUrl to the registry's public URL" .Values.registryUrl | quote }}
            - name: CLAIMS_AGENT_NAMESPACE
              value: {{ quote .Release.Namespace }}
            {{- if .Values.privateCa }}
            - name: CLAIMS_AGENT_CA_FILE
              value: /etc/claims-agent/ca.crt
            {{- end }}
            {{- with .Values.proxy.url }}
            - name: HTTPS_PROXY
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.proxy.noProxy }}
            - name: NO_PROXY
              value: {{ join "," . | quote }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - name: health
              containerPort: {{ .Values.healthPort }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # The agent's last line says why it exited; this shows it in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/claims-agent, readOnly: true}
      volumes:
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ .Values.joinToken.secretName | default "claims-agent-join-token" | quote }}
                  items: [{key: {{ quote .Values.joinToken.secretKey }}, path: join-token}]
                  optional: true  # A member needs no token.
              {{- if .Values.privateCa }}
              - configMap:
                  name: claims-agent-private-ca
              {{- end }}
