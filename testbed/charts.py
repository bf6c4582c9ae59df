"""Installing the Helm charts into a real API server."""

import json
import subprocess
from pathlib import Path

from testbed.http import checked
from testbed.kube import KubeCluster
from testbed.kube_api import Object
from testbed.processes import Argument, run
from testbed.tools import CHECKOUT, binary

CHARTS = CHECKOUT / "deploy" / "charts"
NAMESPACE = "fleet"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
IMAGE = {"image": {"repository": "example.invalid/cluster-registry"}}


def helm(
    kube: KubeCluster, *arguments: Argument, stdin: str = "", check: bool = True
) -> subprocess.CompletedProcess[str]:
    env = {f"HELM_{part}_HOME": str(kube.directory / "helm") for part in ("CACHE", "CONFIG", "DATA")}
    return run(binary("helm"), f"--kubeconfig={kube.kubeconfig}", *arguments, stdin=stdin, check=check, env=env)


def install_chart(kube: KubeCluster, chart: str, values: Object, namespace: str = NAMESPACE) -> Object:
    """Install or upgrade a chart, and give its pod, as admitted under the restricted Pod Security level."""
    kube.api.add_namespace(namespace, RESTRICTED)
    options = ("--install", f"--namespace={namespace}", "--reset-values", "--values=-")
    helm(kube, "upgrade", chart, CHARTS / chart, *options, stdin=json.dumps(IMAGE | values))
    template = kube.api.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{chart}")["spec"]["template"]
    pod = {"metadata": template["metadata"] | {"name": chart}, "spec": template["spec"]}
    reply = kube.api.http.post(f"/api/v1/namespaces/{namespace}/pods", json=pod, params={"dryRun": "All"})
    return dict(checked(reply).json())


def install_agent_chart(kube: KubeCluster, registry_url: str, values: Object | None = None) -> Path:
    """Install the agent's chart, and give a kubeconfig for its ServiceAccount. Run the agent in `NAMESPACE`."""
    pod = install_chart(kube, "claims-agent", {"registryUrl": registry_url} | (values or {}))
    return kube.service_account_kubeconfig(NAMESPACE, pod["spec"]["serviceAccountName"])
