apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ClusterProfile
metadata:
  labels:
    x-k8s.io/cluster-manager: fleet
  name: profile-north
  namespace: inventory
spec:
  clusterManager:
    name: fleet
status:
  accessProviders:
  - cluster:
      certificate-authority-data: Y2E=
      server: https://north.example.com
    name: oidc
  conditions:
  - lastTransitionTime: "2026-03-04T11:00:00Z"
    message: ""
    reason: ProbeFailed
    status: "False"
    type: ControlPlaneHealthy
  properties:
  - name: cluster.clusterset.k8s.io
    value: north
  - name: clusterset.k8s.io
    value: inventory
  - name: Not a claim name
    value: x
  - name: location
    value: Oslo
  version:
    kubernetes: 1.34.1
