image:
  repository: ""  # Required: where you pushed the image built from the Dockerfile.
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The URL at which agents and users reach the registry. By default the Service's, which works inside this cluster only.
publicUrl: ""
leaseSeconds: 40
# Pods, and processes in each. More than one pod needs PostgreSQL.
replicas: 1
workers: 1
listenAddress: 0.0.0.0  # "::" where pods have IPv6 addresses.
port: 8443
# Where pods reach each other for the gateway: one port for each worker, from this one on. A NetworkPolicy must allow them.
peerPort: 8444

# A Secret that holds a postgresql:// URL. Without one, the registry keeps SQLite on a volume.
database:
  secretName: ""
  secretKey: url

# A Secret that holds the sealing key. Required with PostgreSQL; with SQLite the default is a file on the volume.
sealingKey:
  secretName: ""
  secretKey: key
  nextSecretKey: next  # Where that Secret holds the new key during a rotation.

# Scheduled backups, to a PersistentVolumeClaim of yours. With several pods it must be ReadWriteMany.
backup:
  existingClaim: ""
  intervalSeconds: 21600
  keep: 28

# The volume for SQLite. It outlives `helm uninstall`.
persistence:
  size: 5Gi
  storageClass: ""
  existingClaim: ""

# By default the registry serves HTTPS with a certificate from its own CA.
tls:
  secretName: ""  # A kubernetes.io/tls Secret with your own certificate.
  plainHttp: false  # For use behind a proxy that terminates TLS.
  trustCa: ""  # In PEM, the private CA of that certificate or proxy, which agents are told to trust.
  trustedProxies: []  # With plainHttp, the addresses or networks whose X-Forwarded-For to believe.

# Sign-in through an OpenID Connect issuer.
oidc:
  issuer: ""
  audience: ""  # The client id.
  roles: []  # Such as {group: platform, role: admin}, or {user: ..., role: viewer}.
  usernameClaim: sub
  groupsClaim: groups
  scopes: []  # By default profile, email and groups, as far as the issuer offers them.
  ca: ""  # In PEM, if the issuer's certificate is from a private CA.
  clientSecret:
    secretName: ""
    secretKey: client-secret

# The audiences that workloads may get identity tokens for; a last * stands for any text. By default all.
workloadAudiences: []

service:
  type: ClusterIP
  port: 443
  annotations: {}

# For the host in publicUrl. Use it with tls.plainHttp, or annotate it for a backend that speaks HTTPS.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecretName: ""

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  secretName: ""  # Holds a viewer's token as `token` and, with the registry's own certificate, its `ca.crt`.
  interval: ""
  labels: {}
prometheusRule:
  enabled: false  # The alerts of files/alerts.yaml.
  labels: {}

# A ConfigMap with files/dashboard.json, for the sidecar that loads Grafana's dashboards.
dashboard:
  enabled: false
  labels: {}  # Those that the sidecar looks for. By default grafana_dashboard: "1".

metricsMaxObjects: 1000  # How many of each kind /metrics names. With 0 there are only totals.
eventRetentionDays: 30

# The registry never calls Kubernetes. An account is for a sidecar, or for a cloud's identity.
serviceAccount:
  create: false
  name: ""  # By default the release's if it is created, and otherwise the namespace's default.
  annotations: {}
  automountToken: false

# The memory fits one worker with 10,000 clusters and the most that one caller can add (docs/limits.md).
resources:
  requests:
    cpu: 250m
    memory: 1536Mi

# Set the ids to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each mount would open the key and the admin token to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
sidecars: []
initContainers: []  # One with `restartPolicy: Always` is a sidecar that starts first, as a SQL proxy should.
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
