"""The plugin's side of the kubeconfig exec protocol, for `claims-agent credential`.

The other side, which runs a plugin named in the agent's own kubeconfig, is `kube/exec_credentials.py`.
"""

import os
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from claims_agent.errors import AgentError
from registry.schema.base import Model, describe_invalid

_NESTED = "CLAIMS_AGENT_INSIDE_CREDENTIAL"


class _Config(Model):
    audience: str | None = None


class _Cluster(Model):
    config: _Config | None = None


class _Spec(Model):
    cluster: _Cluster = Field(default_factory=_Cluster)


class ExecRequest(Model):
    api_version: str = "client.authentication.k8s.io/v1"
    spec: _Spec = Field(default_factory=_Spec)

    def audience(self, given: str | None) -> str:
        config = self.spec.cluster.config
        if audience := given or (config and config.audience):
            return audience
        raise AgentError("no audience: give --audience, or `audience` in the cluster's exec extension")

    def reply(self, status: dict[str, Any]) -> dict[str, Any]:
        return {"apiVersion": self.api_version, "kind": "ExecCredential", "status": status}


def read_request() -> ExecRequest:
    try:
        return ExecRequest.model_validate_json(os.environ.get("KUBERNETES_EXEC_INFO") or "{}")
    except ValidationError as error:
        raise AgentError(f"cannot read KUBERNETES_EXEC_INFO: {describe_invalid(error)}") from None


def avoid_calling_itself(kubeconfig: Path | None) -> None:
    """Guard against recursion.

    The plugin inherits its caller's $KUBECONFIG, which is for the other cluster. Reading the member's key through that
    kubeconfig would run this plugin again.
    """
    if os.environ.get(_NESTED):
        raise AgentError("the plugin's own kubeconfig runs the plugin: give it this cluster's in --kubeconfig")
    os.environ[_NESTED] = "1"
    if kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
        os.environ.pop("KUBECONFIG", None)
