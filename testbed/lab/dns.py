"""A cluster's DNS: CoreDNS as a distribution installs it, and then `clusterset.local` as docs/services.md says."""

import re

import yaml

from testbed.lab import images
from testbed.lab.cluster import LabCluster
from testbed.tools import CHECKOUT

_CORE_DNS = """
{apiVersion: v1, kind: ServiceAccount, metadata: {name: coredns, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - apiGroups: ["", discovery.k8s.io]
    resources: [endpoints, endpointslices, namespaces, services]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        errors
        ready
        kubernetes cluster.local
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      containers:
        - name: coredns
          image: %(image)s
          command: [/coredns, -conf, /etc/coredns/Corefile]
          readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 2, timeoutSeconds: 10}
          volumeMounts: [{name: config-volume, mountPath: /etc/coredns}]
      volumes: [{name: config-volume, configMap: {name: coredns}}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  selector: {k8s-app: kube-dns}
  clusterIP: %(address)s
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53, protocol: TCP}]
"""
_COREFILE = "/api/v1/namespaces/kube-system/configmaps/coredns"


def install_dns(cluster: LabCluster) -> None:
    for manifest in yaml.safe_load_all(_CORE_DNS % {"image": images.COREDNS, "address": cluster.dns_address}):
        cluster.api.apply(manifest)


def add_clusterset_zone(cluster: LabCluster) -> None:
    """Follow the manual: its server block and its command are taken from the page itself."""
    page = (CHECKOUT / "docs" / "services.md").read_text()
    blocks = re.findall(r"^```\w*\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    [server_block] = [block for block in blocks if block.startswith("clusterset.local:53")]
    [mount] = [block for block in blocks if "patch deployment coredns" in block]
    corefile = cluster.api.get(_COREFILE)["data"]["Corefile"]
    if server_block not in corefile:
        cluster.api.patch(_COREFILE, {"data": {"Corefile": corefile + server_block}})
    env = {"KUBECONFIG": str(cluster.kubeconfig), "KUBECACHEDIR": str(cluster.directory / "kubectl-cache")}
    cluster.shell.run("sh", "-ec", mount, env=env)
