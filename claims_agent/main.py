"""The claims-agent command."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.metadata import version
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import orjson
import structlog
import typer

from claims_agent import exec_plugin
from claims_agent.agent import Agent
from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.api import KubeApi
from claims_agent.membership.commands import Commands
from claims_agent.membership.registration import explain
from claims_agent.probes import serve_probes
from claims_agent.settings import Flag, LogLevel, RunSettings, Settings
from claims_agent.workers import StopSignal
from registry.client.agent import is_membership_lost
from registry.client.errors import RegistryError

PROGRAM = "claims-agent"
FAILED = 1
MISUSED = 2


app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(flag: Flag) -> Any:
    variable = "CLAIMS_AGENT_" + flag.name.upper().replace("-", "_")
    return typer.Option(f"--{flag.name}", envvar=variable, help=flag.help, metavar=flag.metavar, case_sensitive=False)


def _with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one flag for each field of its `settings` parameter, and call it with the parsed settings."""
    own = dict(signature(command).parameters)
    settings_class = own.pop("settings").annotation
    defaults = settings_class()
    flags = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=getattr(defaults, name) or None,
            annotation=Annotated[flag.type, _option(flag)],
        )
        for name, flag in settings_class.flags().items()
    ]

    @wraps(command, assigned=("__name__", "__doc__"))
    def call(**given: Any) -> None:
        command(settings_class.from_flags(given), **{name: given[name] for name in own})

    parameters = [*own.values(), *flags]
    call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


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
@_with_settings
def run(settings: RunSettings) -> None:
    """Join a registry, and keep it up to date."""
    _log_as_json(settings.log_level)
    if settings.join_token and settings.join_token_file:
        raise AgentError("give --join-token or --join-token-file, not both")
    stop = StopSignal()
    agent = Agent(settings.with_pipe_read(), _connect(settings), stop)
    if settings.health_listen:
        serve_probes(settings.health_listen, lambda: agent.phase)
    stop.set_on_signals()
    agent.run()


@app.command()
@_with_settings
def leave(
    settings: Settings,
    local: Annotated[
        bool, _option(Flag("local", "Forget the key and id without telling the registry, as on a clone."))
    ] = False,
) -> None:
    """Leave the registry. A running agent stops; workloads stay."""
    commands = Commands(settings, _connect(settings))
    print(commands.forget() if local else commands.leave())


@app.command()
@_with_settings
def rotate_key(settings: Settings) -> None:
    """Replace the cluster's key now. A running agent carries on."""
    print(Commands(settings, _connect(settings)).rotate_key())


@app.command()
@_with_settings
def credential(
    settings: Settings,
    audience: Annotated[
        str | None, _option(Flag("audience", "Default: from the cluster's exec extension.", "TEXT"))
    ] = None,
) -> None:
    """Print this cluster's identity token, as a kubeconfig exec plugin."""
    request = exec_plugin.read_request()
    audience = audience or request.audience
    if not audience:
        raise AgentError("no audience: give --audience, or `audience` in the cluster's exec extension")
    exec_plugin.avoid_calling_itself(settings.kubeconfig)
    status = Commands(settings, _connect(settings)).credential(audience)
    print(orjson.dumps(request.reply(status)).decode())


def _connect(settings: Settings) -> KubeApi:
    return KubeApi.connect(settings.kubeconfig, settings.context)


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
