"""Runs one command, and turns each failure that a user can cause into one line on stderr."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer
from pydantic import ValidationError

from registry.cli.commands import LazyCommands
from registry.cli.connection import with_connection_flags
from registry.cli.terminal import note, say
from registry.client.errors import RegistryError, VerificationError
from registry.schema.base import describe_invalid
from registry.schema.errors import ApiError

PROGRAM = "cluster-registry"
FAILED = 1
MISUSED = 2


def main() -> None:
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Otherwise Python spends time on a last full collection as it exits.
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command line and give its exit code."""
    try:
        code = _build_app()(list(arguments) or ["--help"], prog_name=PROGRAM, standalone_mode=False)
    except typer.Abort:
        return _fail("aborted")
    except typer.TyperException as error:
        return _fail_usage(error)
    except ValidationError as error:
        return _fail(describe_invalid(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except RegistryError as error:
        return _fail(f"{error}{_hint(error)}")
    except (ApiError, VerificationError, UnicodeError) as error:
        return _fail(str(error))
    return code if isinstance(code, int) else 0


def _build_app() -> typer.Typer:
    app = typer.Typer(
        cls=LazyCommands,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(version(PROGRAM))
        raise typer.Exit


@with_connection_flags
def _root(
    _flags: object,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """The source of truth for a fleet of Kubernetes clusters: identity, membership and placement."""


def _hint(error: RegistryError) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in error.detail:
        return "; give --ca-file with the registry's ca.crt"
    if error.status == 401:
        return "; give a valid token with --token-file or CLUSTER_REGISTRY_TOKEN"
    return f"; try again in {error.retry_after:g} s" if error.retry_after else ""


def _fail_usage(error: typer.TyperException) -> int:
    context = getattr(error, "ctx", None)
    message = error.format_message()
    if context is not None and message == context.get_help():  # A group was named with no command.
        typer.echo(message, err=True)
        return MISUSED
    hint = f" (see '{context.command_path} --help')" if context else ""
    return _fail(" ".join(message.removeprefix("Invalid value: ").split()) + hint, MISUSED)


def _fail(cause: str, code: int = FAILED) -> int:
    note(f"error: {cause}")
    return code
