# A made-up fleet to try queries on: cluster-registry clusters import docs/examples/fleet.yaml
- name: geneva-1
  labels: {env: prod, topology.kubernetes.io/region: europe}
  resources: {available: {cpu: "120", memory: 480Gi}}
- name: chicago-1
  labels: {env: prod, topology.kubernetes.io/region: america}
  resources: {available: {cpu: "80", memory: 320Gi}}
- name: tokyo-1
  labels: {env: prod, topology.kubernetes.io/region: asia}
  resources: {available: {cpu: 500m, memory: 64Gi}}
- name: lab-1
  labels: {env: test, topology.kubernetes.io/region: europe}
  resources: {available: {cpu: "16", memory: 64Gi}}
