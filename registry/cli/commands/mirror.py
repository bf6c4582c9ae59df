"""`mirror`: keep ClusterProfiles and PlacementDecisions in a cluster."""

import signal
import threading
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.files import blame
from registry.cli.kube_access import kubeconfig_of, with_token_read
from registry.client.errors import RegistryError
from registry.schema.errors import Conflict, Unavailable
from registry.schema.names import check_dns_label

if TYPE_CHECKING:
    from claims_agent.kube.api import KubeApi


def register(app: typer.Typer) -> None:
    app.command()(mirror)


def _flag(name: str, metavar: str | None, meaning: str) -> Any:
    variable = "CLUSTER_REGISTRY_MIRROR_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", metavar=metavar, help=meaning, envvar=variable)


@with_connection_flags
def mirror(
    flags: dict[str, Any],
    kubeconfig: Annotated[
        Path | None,
        _flag("kubeconfig", "FILE", "The cluster to write to. Default: $KUBECONFIG, the pod's own, ~/.kube."),
    ] = None,
    kube_context: Annotated[str | None, _flag("kube-context", "NAME", "A context of that kubeconfig.")] = None,
    name: Annotated[
        str | None, _flag("name", "NAME", "Marks what this mirror owns. Default: a hash of the registry's URL.")
    ] = None,
    profile_namespace: Annotated[
        str | None, _flag("profile-namespace", "NAME", "Put every profile here, not in its cluster set's namespace.")
    ] = None,
    once: Annotated[bool, _flag("once", None, "Make one pass and exit.")] = False,
) -> None:
    """Keep the ClusterProfiles and PlacementDecisions that this token sees in a cluster, until stopped."""
    # These load the Kubernetes client, which most commands do without.
    from claims_agent.errors import AgentError
    from claims_agent.kube.api import KubeApi
    from claims_agent.kube.errors import KubeError
    from claims_agent.kube.transport import Transport, load_configuration
    from claims_agent.workers import Stop
    from registry.mirror.copies import Copier
    from registry.mirror.runner import MirrorRunner
    from registry.web.logs import configure_logging

    for flag, value in (("--name", name), ("--profile-namespace", profile_namespace)):
        if value is not None:
            with blame(flag):
                check_dns_label(value)
    connection = with_token_read(Connection.resolve(flags))
    _check_token(connection, patient=not once)
    copier = Copier(name or sha256(connection.url.rstrip("/").encode()).hexdigest()[:12], profile_namespace)
    stop = Stop()
    try:
        cluster = KubeApi(Transport(lambda: load_configuration(kubeconfig, kube_context)))
        runner = MirrorRunner(_as_api_server(connection), cluster, copier, stop)
        configure_logging()
        if not once:
            for number in (signal.SIGTERM, signal.SIGINT):
                # On another thread, since the interrupted one may hold the signal's lock.
                signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
            runner.run()
            return
        outcome = runner.run_once()
    except (AgentError, KubeError) as error:
        raise Unavailable(str(error)) from None
    finally:
        stop.set()
    if problems := [*outcome.failures, *outcome.taken]:
        raise Conflict(f"{problems[0]}" + (f" (and {len(problems) - 1} more)" if problems[1:] else ""))


def _check_token(connection: Connection, *, patient: bool) -> None:
    """A wrong token is told at once. A registry that is away may be waited for."""
    try:
        with connection.client() as client:
            client.whoami()
    except RegistryError as error:
        if not (patient and error.transient) or "CERTIFICATE_VERIFY_FAILED" in error.detail:
            raise


def _as_api_server(connection: Connection) -> "KubeApi":
    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config_from_dict

    from claims_agent.kube.api import KubeApi
    from claims_agent.kube.transport import Transport

    def load() -> Configuration:
        configuration = Configuration()
        load_kube_config_from_dict(kubeconfig_of(connection), None, configuration, persist_config=False)
        return configuration

    return KubeApi(Transport(load))
