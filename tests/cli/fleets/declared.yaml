items:
  - name: geneva-1
    labels:
      env: prod
      topology.kubernetes.io/region: geneva
    annotations:
      owner: Zoë
    resources:
      allocatable: {cpu: "16", memory: 64Gi}
      available: {cpu: 11500m, memory: 48Gi}
  - name: chicago-2
    labels:
      env: prod
      topology.kubernetes.io/region: chicago
    resources:
      allocatable: {cpu: "8", memory: 32Gi}
      available: {cpu: "6", memory: 16Gi}
  - name: paris-1
    labels:
      env: prod
      topology.kubernetes.io/region: paris
    taints:
      - {key: maintenance, effect: NoSchedule}
    resources:
      available: {cpu: "4", memory: 8Gi}
  - name: lab-1
    labels:
      env: dev
