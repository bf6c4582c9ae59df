"""The plugin's side of the kubeconfig exec protocol, for `claims-agent credential`.

The other side, which runs a plugin named in the agent's own kubeconfig, is `kube/exec_credentials.py`.
"""

import os
from pathlib import Path

from pydantic import ValidationError

from claims_agent.errors import AgentError
from registry.schema.base import describe_invalid
from registry.schema.exec_credentials import EXEC_INFO, ExecRequest

_NESTED = "CLAIMS_AGENT_INSIDE_CREDENTIAL"


def read_request() -> ExecRequest:
    try:
        return ExecRequest.model_validate_json(os.environ.get(EXEC_INFO) or "{}")
    except ValidationError as error:
        raise AgentError(f"cannot read {EXEC_INFO}: {describe_invalid(error)}") from None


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
