{{- include "registry.checkValues" . }}
{{- $scheme := include "registry.scheme" . | upper }}
{{- /* `helm upgrade --reuse-values` from 0.1.0 has no defaults for the values that were added since. */}}
{{- $backup := .Values.backup | default dict }}
{{- $oidc := .Values.oidc | default dict }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "registry.name" . }}
  labels: {{- include "registry.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ if .Values.database.secretName }}RollingUpdate{{ else }}Recreate{{ end }}
  selector:
    matchLabels: {{- include "registry.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "registry.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/trust-ca" (sha256sum .Values.tls.trustCa)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      # The registry never calls Kubernetes, and service links would pass for its CLUSTER_REGISTRY_* settings.
      automountServiceAccountToken: {{ (.Values.serviceAccount).automountToken | default false }}
      enableServiceLinks: false
      {{- with include "registry.serviceAccountName" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "registry.labels" . | nindent 14 }}
      {{- with .Values.initContainers }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
        - name: registry
          image: {{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [cluster-registry, serve]
          args:
            - --data-dir=/data
            - --listen={{ .Values.listenAddress }}:{{ .Values.port }}
            - {{ printf "--public-url=%s" (include "registry.publicUrl" .) | quote }}
            - --lease-seconds={{ .Values.leaseSeconds }}
            - --workers={{ .Values.workers }}
            {{- if .Values.database.secretName }}
            - --database-url-file=/etc/cluster-registry/database-url
            {{- with .Values.peerPort }}
            - --peer-listen=:{{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.sealingKey.secretName }}
            - --sealing-key-file=/etc/cluster-registry/sealing.key
            {{- end }}
            {{- if $backup.existingClaim }}
            - --backup-dir=/backups
            {{- if hasKey $backup "intervalSeconds" }}
            - --backup-interval-seconds={{ int $backup.intervalSeconds }}
            {{- end }}
            {{- if hasKey $backup "keep" }}
            - --backup-keep={{ int $backup.keep }}
            {{- end }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert-file=/etc/cluster-registry/tls.crt
            - --tls-key-file=/etc/cluster-registry/tls.key
            {{- else if not .Values.tls.plainHttp }}
            - --tls-name={{ include "registry.name" . }}.{{ .Release.Namespace }}.svc
            {{- end }}
            {{- if .Values.tls.trustCa }}
            - --trust-ca-file=/etc/cluster-registry/trust-ca.crt
            {{- end }}
            {{- if .Values.tls.plainHttp }}
            - --plain-http
            {{- end }}
            {{- with .Values.tls.trustedProxies }}
            - {{ printf "--trusted-proxies=%s" (join "," .) | quote }}
            {{- end }}
            {{- /* Agents then see the Ingress's certificate, not the registry's. */}}
            {{- if and (.Values.ingress).enabled (.Values.ingress).tlsSecretName (not .Values.tls.trustCa) }}
            - --trust-system-roots
            {{- end }}
            {{- if $oidc.issuer }}
            - {{ printf "--oidc-issuer=%s" $oidc.issuer | quote }}
            {{- /* Some issuers' client ids are all digits, which a values file reads as a rounded number. */}}
            {{- if kindIs "float64" $oidc.audience }}{{ fail "put oidc.audience in quotes" }}{{ end }}
            - {{ printf "--oidc-audience=%v" $oidc.audience | quote }}
            - --oidc-roles-file=/etc/cluster-registry/oidc-roles.yaml
            {{- with $oidc.usernameClaim }}
            - {{ printf "--oidc-username-claim=%s" . | quote }}
            {{- end }}
            {{- with $oidc.groupsClaim }}
            - {{ printf "--oidc-groups-claim=%s" . | quote }}
            {{- end }}
            {{- range $oidc.scopes }}
            - {{ printf "--oidc-scope=%s" . | quote }}
            {{- end }}
            {{- if $oidc.ca }}
            - --oidc-ca-file=/etc/cluster-registry/oidc-ca.crt
            {{- end }}
            {{- if ($oidc.clientSecret).secretName }}
            - --oidc-client-secret-file=/etc/cluster-registry/oidc-client-secret
            {{- end }}
            {{- end }}
            {{- range .Values.workloadAudiences }}
            - {{ printf "--workload-audience=%s" . | quote }}
            {{- end }}
            {{- if hasKey .Values "metricsMaxObjects" }}
            - --metrics-max-objects={{ int .Values.metricsMaxObjects }}
            {{- end }}
            {{- if hasKey .Values "eventRetentionDays" }}
            - --event-retention-days={{ .Values.eventRetentionDays }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.extraEnv }}
          ports:
            - name: api
              containerPort: {{ .Values.port }}
          # Migrating and loading a large fleet may take minutes.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $backup.existingClaim }}
            - {name: backups, mountPath: /backups}
            {{- end }}
            - {name: settings, mountPath: /etc/cluster-registry, readOnly: true}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range .Values.sidecars }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        - name: data
          {{- if .Values.database.secretName }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "registry.name" .) }}
          {{- end }}
        {{- with $backup.existingClaim }}
        - name: backups
          persistentVolumeClaim:
            claimName: {{ quote . }}
        {{- end }}
        - name: tmp
          emptyDir: {}
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              {{- with .Values.database.secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: {{ quote $.Values.database.secretKey }}, path: database-url}]
              {{- end }}
              {{- with .Values.sealingKey.secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: {{ quote $.Values.sealingKey.secretKey }}, path: sealing.key}]
              - secret:
                  name: {{ quote . }}
                  optional: true
                  items: [{key: {{ $.Values.sealingKey.nextSecretKey | default "next" | quote }}, path: sealing.key.next}]
              {{- end }}
              {{- with .Values.tls.secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
              {{- if .Values.tls.trustCa }}
              - configMap:
                  name: {{ include "registry.name" . }}
              {{- end }}
              {{- if $oidc.issuer }}
              - configMap:
                  name: {{ include "registry.name" . }}-oidc
              {{- with ($oidc.clientSecret).secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: {{ $oidc.clientSecret.secretKey | default "client-secret" | quote }}, path: oidc-client-secret}]
              {{- end }}
              {{- end }}
