"""`exchange`: a pod's identity token, printed, kept in a file, or handed to kubectl."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import Connection, with_connection_flags
from registry.cli.federation import warn_of_federation_problems
from registry.cli.files import STDIN, prefix_errors, read_token
from registry.cli.terminal import note, say
from registry.client.errors import RegistryError
from registry.schema.base import time_text
from registry.schema.exec_credentials import EXEC_INFO, ExecRequest
from registry.schema.workload_identity import ExchangedToken
from registry.store.files import replacing

_PROJECTED_TOKEN = Path("/var/run/secrets/cluster-registry/token")
_RETRY_SECONDS = 10


def register(app: typer.Typer) -> None:
    app.command()(exchange)


@with_connection_flags
def exchange(
    flags: dict[str, Any],
    audience: Annotated[
        str | None, typer.Option(help="Who the token is for. Default: from the kubeconfig's exec extension.")
    ] = None,
    subject_token_file: Annotated[
        Path, typer.Option(metavar="FILE", help="Holds the ServiceAccount's token; - is stdin.")
    ] = _PROJECTED_TOKEN,
    write: Annotated[Path | None, typer.Option(metavar="FILE", help="Replace this file with the token.")] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Keep that file fresh until stopped, as a sidecar.")] = False,
) -> None:
    """Exchange a pod's ServiceAccount token for its identity token.

    Run by kubectl as an exec plugin, it prints an ExecCredential.
    """
    with prefix_errors(EXEC_INFO):
        plugin = ExecRequest.model_validate_json(info) if (info := os.environ.get(EXEC_INFO)) else None
    wanted = audience or (plugin.audience if plugin else None)
    if not wanted:
        raise typer.BadParameter("give --audience")
    if renew and (not write or subject_token_file == STDIN):
        raise typer.BadParameter("--renew needs --write, and a --subject-token-file that can be read again")

    with replace(Connection.resolve(flags), token=None).client() as client:

        def fetch() -> ExchangedToken:
            return client.exchange_token(read_token(subject_token_file), wanted)

        issued = fetch()
        warn_of_federation_problems(issued.access_token)
        if write:
            _write(write, issued)
            if renew:
                _keep_fresh(write, issued, fetch)
        elif plugin:
            say(json.dumps(plugin.reply({"token": issued.access_token, "expirationTimestamp": _renew_at(issued)})))
        else:
            say(issued.access_token)


def _renew_at(issued: ExchangedToken) -> str:
    """By this machine's clock, and early, so that a token does not expire on its way to an API server."""
    return time_text(datetime.now(UTC) + timedelta(seconds=issued.expires_in * 0.8))


def _write(path: Path, issued: ExchangedToken) -> None:
    with replacing(path, 0o640) as file:  # A pod's other containers read it through their shared fsGroup.
        file.write(issued.access_token.encode())


def _keep_fresh(path: Path, issued: ExchangedToken, fetch: Callable[[], ExchangedToken]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # A container's first process has no default handler.
    seconds = issued.expires_in / 2
    while True:
        time.sleep(seconds)
        try:
            issued = fetch()
        except RegistryError as error:
            note(f"warning: {path} was not renewed: {error}")
            seconds = _RETRY_SECONDS
        else:
            _write(path, issued)
            seconds = issued.expires_in / 2
