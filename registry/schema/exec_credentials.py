"""What a kubeconfig's exec plugin is told in $KUBERNETES_EXEC_INFO, and what it prints."""

from typing import Any

from pydantic import Field

from registry.schema.base import Model

EXEC_INFO = "KUBERNETES_EXEC_INFO"
EXEC_EXTENSION = "client.authentication.k8s.io/exec"
"""The extension of a kubeconfig's cluster that is passed on to the plugin."""


class _Config(Model):
    audience: str | None = None


class _Cluster(Model):
    config: _Config | None = None


class _Spec(Model):
    cluster: _Cluster = Field(default_factory=_Cluster)


class ExecRequest(Model):
    api_version: str = "client.authentication.k8s.io/v1"
    spec: _Spec = Field(default_factory=_Spec)

    @property
    def audience(self) -> str | None:
        """From the cluster's exec extension."""
        return self.spec.cluster.config.audience if self.spec.cluster.config else None

    def reply(self, status: dict[str, Any]) -> dict[str, Any]:
        return {"apiVersion": self.api_version, "kind": "ExecCredential", "status": status}
