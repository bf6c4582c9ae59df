"""The claims-agent command."""

import logging
import signal
import sys
import threading
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import orjson
import structlog
import typer

from claims_agent import exec_plugin, features
from claims_agent.agent import Agent
from claims_agent.errors import AgentError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.errors import KubeError
from claims_agent.kube.transport import Transport, load_configuration
from claims_agent.membership.admission import explain
from claims_agent.membership.commands import Commands
from claims_agent.probes import serve_probes
from claims_agent.settings import (
    DEFAULT_KEY_DAYS,
    DEFAULT_NAMESPACE,
    RunSettings,
    Settings,
    parse_address,
    parse_features,
    parse_url,
    read_ca,
)
from claims_agent.workers import Stop
from registry.client.agent import is_membership_lost
from registry.client.errors import RegistryError
from registry.schema.names import check_dns_label
from registry.schema.trust import JoinTokenText

ValueT = TypeVar("ValueT")

app = typer.Typer(
    help="Keeps a Kubernetes cluster's identity, claims and capacity in a cluster registry.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _flag(name: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    variable = "CLAIMS_AGENT_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help, metavar=metavar, **more)


Registry = Annotated[str | None, _flag("registry", "The registry. Default: the one that the cluster joined.", "URL")]
Kubeconfig = Annotated[Path | None, _flag("kubeconfig", "Default: $KUBECONFIG, the pod's, or ~/.kube/config.", "FILE")]
Context = Annotated[str | None, _flag("context", "The kubeconfig's context. Default: its current one.", "NAME")]
Namespace = Annotated[str, _flag("namespace", "Holds the agent's Secret and Lease.", "NAME")]
CaFile = Annotated[str | None, _flag("ca-file", "A further CA to trust, such as an intercepting proxy's.", "FILE")]


@app.command()
def run(
    registry: Registry = None,
    join_token: Annotated[str | None, _flag("join-token", "Needed only to join.", "TOKEN")] = None,
    join_token_file: Annotated[Path | None, _flag("join-token-file", "Holds the join token.", "FILE")] = None,
    name: Annotated[str | None, _flag("name", "The name to join under. Default: the cluster's id.", "NAME")] = None,
    enable: Annotated[str, _flag("enable", "Features, from: work, services.", "LIST")] = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
    ca_file: CaFile = None,
    health_listen: Annotated[str | None, _flag("health-listen", "Serve /healthz and /readyz.", "HOST:PORT")] = None,
    key_days: Annotated[float, _flag("key-days", "Rotate the key at this age.", "DAYS")] = DEFAULT_KEY_DAYS,
    log_level: Annotated[LogLevel, _flag("log-level", "The least severe events to log.")] = LogLevel.INFO,
) -> None:
    """Join a registry, and keep it up to date."""
    _log_as_json(log_level)
    if join_token and join_token_file:
        raise AgentError("give --join-token or --join-token-file, not both")
    if not key_days > 0:
        raise AgentError("--key-days: must be above 0")
    settings = RunSettings(
        **vars(_settings(registry, namespace, ca_file)),
        join_token=_parsed("join-token", JoinTokenText.parse, join_token),
        join_token_file=join_token_file,
        name=_parsed("name", check_dns_label, name),
        features=_parsed("enable", parse_features, enable) or (),
        key_days=key_days,
    )
    for feature in settings.features:
        features.check_installed(feature)
    stop = Stop()
    agent = Agent(settings, _connect(kubeconfig, context), stop)
    if address := _parsed("health-listen", parse_address, health_listen):
        serve_probes(address, lambda: agent.phase)
    for number in (signal.SIGTERM, signal.SIGINT):
        # On another thread, since the interrupted one may hold the signal's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    agent.run()


@app.command()
def leave(
    local: Annotated[
        bool, _flag("local", "Forget the key and id without telling the registry, as on a clone.")
    ] = False,
    registry: Registry = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
    ca_file: CaFile = None,
) -> None:
    """Leave the registry. A running agent stops; workloads stay."""
    commands = Commands(_settings(registry, namespace, ca_file), _connect(kubeconfig, context))
    print(commands.forget() if local else commands.leave())


@app.command()
def rotate_key(
    registry: Registry = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
    ca_file: CaFile = None,
) -> None:
    """Replace the cluster's key now. A running agent carries on."""
    print(Commands(_settings(registry, namespace, ca_file), _connect(kubeconfig, context)).rotate_key())


@app.command()
def credential(
    audience: Annotated[str | None, _flag("audience", "Default: from the cluster's exec extension.", "TEXT")] = None,
    registry: Registry = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
    ca_file: CaFile = None,
) -> None:
    """Print this cluster's identity token, as a kubeconfig exec plugin."""
    request = exec_plugin.read_request()
    audience = request.audience(audience)
    exec_plugin.avoid_calling_itself(kubeconfig)
    commands = Commands(_settings(registry, namespace, ca_file), _connect(kubeconfig, context))
    print(orjson.dumps(request.reply(commands.credential(audience))).decode())


def _settings(registry: str | None, namespace: str, ca_file: str | None) -> Settings:
    return Settings(
        namespace=_parsed("namespace", check_dns_label, namespace) or DEFAULT_NAMESPACE,
        registry=_parsed("registry", parse_url, registry),
        extra_ca=_parsed("ca-file", read_ca, ca_file),
    )


def _parsed(flag: str, parse: Callable[[str], ValueT], text: str | None) -> ValueT | None:
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise AgentError(f"--{flag}: {error}") from None


def _connect(kubeconfig: Path | None, context: str | None) -> KubeApi:
    return KubeApi(Transport(lambda: load_configuration(kubeconfig, context)))


def _log_as_json(level: LogLevel) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def main() -> None:
    _log_as_json(LogLevel.WARNING)
    try:
        app(prog_name="claims-agent")
    except (AgentError, KubeError, RegistryError) as error:
        cause = explain(error) if isinstance(error, RegistryError) and is_membership_lost(error) else error
        sys.exit("error: " + "".join(each if each.isprintable() else " " for each in str(cause)))
