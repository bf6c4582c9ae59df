image:
  repository: ""  # Required: where you pushed the image built from the Dockerfile.
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

registryUrl: ""  # Required.
# A Secret of your own that holds a viewer token. The mirror takes up a new token once the old one is refused.
token:
  secretName: ""  # Required.
  secretKey: token
# In PEM, the CAs to trust instead of the system's: `--set-file privateCa=ca.crt`.
privateCa: ""

# Marks what this mirror owns, so no other mirror in the cluster may have it. By default the release's name.
name: ""

# ClusterProfiles and PlacementDecisions.
profiles:
  enabled: true
  namespace: ""  # Put every profile here, not in its cluster set's namespace.

# The namespaces to keep Secrets for the gateway in. They must exist. The mirror may read and write every Secret there.
secrets:
  argocdNamespace: ""
  secretreaderNamespace: ""
  tokenTtl: 1h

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

extraEnv: []
nodeSelector: {}
tolerations: []
