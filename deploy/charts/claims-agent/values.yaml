image:
  repository: ""  # Required: where you pushed the image built from the Dockerfile.
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

registryUrl: ""  # Required.
clusterName: ""  # By default the cluster's id.

# Needed only to join. Name a Secret of your own, or give the token with `--set-file joinToken.value=FILE`.
joinToken:
  secretName: ""
  secretKey: token
  value: ""

# Each feature brings its own RBAC rules and CRDs.
features:
  work:
    enabled: false
    # An admin's work may hold any object, so true gives the agent every right. False admits only teams' works.
    adminWorks: false
    serviceAccounts: [default]  # Without adminWorks, those that the agent may impersonate.
  workloadIdentity:
    enabled: false  # Publish the ServiceAccount keys, so that pods can get identity tokens.
  services:
    enabled: false
    dnsZone: false  # Keep clusterset.local in the ConfigMap kube-system/clusterset-zone, for CoreDNS before 1.12.2.
  gateway:
    enabled: false
    # A caller may do only what this cluster's RBAC grants. Each entry here binds a ClusterRole.
    roles: {}  # In the whole cluster, to every token of a role: {viewer: view, admin: cluster-admin}.
    namespaces: {}  # In one namespace, to every token that is limited to it, whatever its role: {shop: edit}.
    # The names of the only tokens that may pass. Left empty, the agent's account may impersonate anyone.
    users: []

# For traffic to the registry. A proxy URL with a password belongs in a Secret: set HTTPS_PROXY in extraEnv.
proxy:
  url: ""
  noProxy: ""  # Hosts, domains and networks: a list, or text with commas.
# In PEM, a further CA to trust, such as the proxy's: `--set-file privateCa=FILE`.
privateCa: ""

# Creates the CRDs that the cluster lacks. They outlive `helm uninstall`.
crds:
  install: true

# One replica leads and the others stand by.
replicas: 1
listenAddress: 0.0.0.0  # For the probes and /metrics. "::" where pods have IPv6 addresses.
healthPort: 8081

# Has the Prometheus Operator scrape /metrics. The cluster must have its CRDs.
podMonitor:
  enabled: false
  labels: {}  # Those that your Prometheus selects PodMonitors by.
  interval: 30s
prometheusRule:
  enabled: false  # The alerts of files/alerts.yaml.
  labels: {}

resources:
  requests:
    cpu: 20m
    memory: 128Mi

# Set the ids to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault

extraArgs: []
extraEnv: []
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
