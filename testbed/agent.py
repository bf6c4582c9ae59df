"""`claims-agent run` from this checkout, as a child process."""

import itertools
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.processes import Argument, Process, checkout_env, run

COMMAND = (sys.executable, "-m", "claims_agent")

_numbers = itertools.count(1)


class AgentProcess(Process):
    """`start` does not wait for the join: ask the registry. The log goes beside the kubeconfig."""

    def __init__(
        self,
        registry_url: str,
        kubeconfig: Path,
        *,
        join_token: str | None = None,
        name: str | None = None,
        enable: Sequence[str] = (),
        flags: Sequence[Argument] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.kubeconfig = kubeconfig
        command = [*COMMAND, "run", f"--registry={registry_url}", f"--kubeconfig={kubeconfig}", *flags]
        if name:
            command.append(f"--name={name}")
        if enable:
            command.append(f"--enable={','.join(enable)}")
        secret = {"CLAIMS_AGENT_JOIN_TOKEN": join_token} if join_token else {}
        log = kubeconfig.with_name(f"agent-{next(_numbers)}.log")
        super().__init__(command, log, env=checkout_env() | secret | dict(env or {}))

    def leave(self, *, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `claims-agent leave` in this agent's cluster."""
        return run(*COMMAND, "leave", f"--kubeconfig={self.kubeconfig}", check=check, env=self.env)
