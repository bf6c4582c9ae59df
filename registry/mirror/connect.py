"""A mirror between two real ends. This package alone in `registry` uses the agent's Kubernetes layer."""

from collections.abc import Callable
from pathlib import Path

from claims_agent.errors import AgentError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.errors import KubeError
from claims_agent.kube.kubeconfig import configuration_of
from claims_agent.kube.transport import Transport
from claims_agent.workers import StopSignal
from registry.mirror.controller import MirrorController
from registry.mirror.copies import Copier
from registry.schema.errors import Conflict, Unavailable
from registry.schema.multicluster import Object


def run_mirror(
    registry: Callable[[], Object], kubeconfig: Path | None, context: str | None, copier: Copier, *, once: bool
) -> None:
    """Make one pass, or run until a signal. `registry` gives its kubeconfig, again whenever the token is refused."""
    stop = StopSignal()
    try:
        cluster = KubeApi.connect(kubeconfig, context)
        runner = MirrorController(KubeApi(Transport(lambda: configuration_of(registry()))), cluster, copier, stop)
        if not once:
            stop.set_on_signals()
            runner.run()
            return
        outcome = runner.run_once()
    except (AgentError, KubeError) as error:
        raise Unavailable(str(error)) from None
    finally:
        stop.set()
    if problems := [*outcome.failures, *outcome.taken]:
        raise Conflict(f"{problems[0]}" + (f" (and {len(problems) - 1} more)" if problems[1:] else ""))
