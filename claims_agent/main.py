"""The claims-agent command."""

import logging
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar

import orjson
import structlog
import typer

from claims_agent import exec_plugin, flags
from claims_agent.agent import Agent
from claims_agent.errors import AgentError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.errors import KubeError
from claims_agent.membership.commands import Commands
from claims_agent.membership.registration import explain
from claims_agent.probes import serve_probes
from claims_agent.settings import DEFAULT_KEY_DAYS, DEFAULT_NAMESPACE, RunSettings, Settings
from claims_agent.workers import StopSignal
from registry.client.agent import is_membership_lost
from registry.client.errors import RegistryError
from registry.schema.names import check_dns_label
from registry.schema.trust import JoinTokenText

PROGRAM = "claims-agent"
FAILED = 1
MISUSED = 2

ValueT = TypeVar("ValueT")

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class LogLevel(StrEnum):
    DEBUG = "debug"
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


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("cluster-registry"))
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Keeps a Kubernetes cluster's identity, claims and capacity in a cluster registry."""


@app.command()
def run(
    registry: Registry = None,
    join_token: Annotated[str | None, _flag("join-token", "Needed only to join.", "TOKEN")] = None,
    join_token_file: Annotated[str | None, _flag("join-token-file", "Holds it; - is standard input.", "FILE")] = None,
    name: Annotated[str | None, _flag("name", "The name to join under. Default: the cluster's id.", "NAME")] = None,
    enable: Annotated[str, _flag("enable", "Features, from: work, services.", "LIST")] = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = DEFAULT_NAMESPACE,
    ca_file: CaFile = None,
    health_listen: Annotated[str | None, _flag("health-listen", "Serve /healthz and /readyz.", "HOST:PORT")] = None,
    key_days: Annotated[float, _flag("key-days", "Rotate the key at this age.", "DAYS")] = DEFAULT_KEY_DAYS,
    log_level: Annotated[LogLevel, _flag("log-level", "The least to log.", case_sensitive=False)] = LogLevel.INFO,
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
        join_token_file=_parsed("join-token-file", flags.parse_token_path, join_token_file),
        name=_parsed("name", check_dns_label, name),
        features=_parsed("enable", flags.parse_features, enable) or (),
        key_days=key_days,
    ).with_pipe_read()
    stop = StopSignal()
    agent = Agent(settings, KubeApi.connect(kubeconfig, context), stop)
    if address := _parsed("health-listen", flags.parse_address, health_listen):
        serve_probes(address, lambda: agent.phase)
    stop.set_on_signals()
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
    commands = Commands(_settings(registry, namespace, ca_file), KubeApi.connect(kubeconfig, context))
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
    print(Commands(_settings(registry, namespace, ca_file), KubeApi.connect(kubeconfig, context)).rotate_key())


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
    commands = Commands(_settings(registry, namespace, ca_file), KubeApi.connect(kubeconfig, context))
    print(orjson.dumps(request.reply(commands.credential(audience))).decode())


def _settings(registry: str | None, namespace: str, ca_file: str | None) -> Settings:
    return Settings(
        namespace=_parsed("namespace", check_dns_label, namespace) or DEFAULT_NAMESPACE,
        registry=_parsed("registry", flags.parse_url, registry),
        extra_ca=_parsed("ca-file", flags.read_ca, ca_file),
    )


def _parsed(flag: str, parse: Callable[[str], ValueT], text: str | None) -> ValueT | None:
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise AgentError(f"--{flag}: {error}") from None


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


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line and give its exit code. Each failure that a user can cause is one line on stderr."""
    _log_as_json(LogLevel.WARNING)
    try:
        return app(list(arguments) or ["--help"], prog_name=PROGRAM, standalone_mode=False) or 0
    except typer.Abort:
        return _fail("aborted")
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        return _fail(f"{error.format_message()} (see '{context.command_path if context else PROGRAM} --help')", MISUSED)
    except RegistryError as error:
        return _fail(explain(error) if is_membership_lost(error) else error)
    except (AgentError, KubeError, OSError) as error:
        return _fail(error)


def _fail(cause: object, code: int = FAILED) -> int:
    print("error:", "".join(each if each.isprintable() else " " for each in str(cause)), file=sys.stderr)
    return code


def main() -> None:
    sys.exit(run_command(sys.argv[1:]))
