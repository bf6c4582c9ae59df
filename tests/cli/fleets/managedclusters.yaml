apiVersion: v1
items:
- apiVersion: cluster.open-cluster-management.io/v1
  kind: ManagedCluster
  metadata:
    creationTimestamp: "2026-03-02T09:14:07Z"
    labels:
      cluster.open-cluster-management.io/clusterset: retail
      env: prod
    name: ocm-east
    resourceVersion: "88213"
  spec:
    hubAcceptsClient: true
    leaseDurationSeconds: 60
    managedClusterClientConfigs:
    - caBundle: Y2E=
      url: https://east.example.com:6443
    taints:
    - effect: NoSelectIfNew
      key: upgrading
      timeAdded: "2026-03-04T10:00:00Z"
      value: until next Friday
    - effect: PreferNoSelect
      key: costly
      timeAdded: null
  status:
    allocatable:
      cpu: 22500m
      memory: 93018532Ki
      pods: "750"
    capacity:
      cpu: "24"
    clusterClaims:
    - name: id.k8s.io
      value: 5b1f0c52-8a3e-4d07-9a55-0c1d2e3f4a5b
    - name: region.open-cluster-management.io
      value: us-east-1
    conditions: []
    version:
      kubernetes: v1.33.4+a1b2c3d
- apiVersion: cluster.open-cluster-management.io/v1
  kind: ManagedCluster
  metadata:
    name: ocm-new
  spec:
    hubAcceptsClient: false
    taints:
    - effect: NoSelect
      key: cluster.open-cluster-management.io/unreachable
      timeAdded: "2026-03-04T11:00:00Z"
kind: List
metadata:
  resourceVersion: ""
