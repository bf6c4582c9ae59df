"""Arguments and options that several commands share."""

from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import Connection
from registry.cli.syntax import parse_duration, parse_since
from registry.client import calls
from registry.client.errors import RegistryError
from registry.schema.errors import ApiError
from registry.schema.names import is_dns_label

_COMPLETION_TIMEOUT_SECONDS = 2
_COMPLETION_CLUSTERS = 5000
_NAMESPACE_VARIABLE = "CLUSTER_REGISTRY_NAMESPACE"


def complete_cluster(invocation: typer.Context, incomplete: str) -> list[str]:
    """A shell cannot show an error, so a registry that does not answer gives no suggestions."""
    flags = {
        name: value for source in (invocation.find_root(), invocation) for name, value in source.params.items() if value
    }
    with (
        suppress(RegistryError, ApiError, OSError),
        Connection.resolve(flags).client(_COMPLETION_TIMEOUT_SECONDS) as client,
    ):
        names = (cluster.name for cluster in client.iterate(calls.list_clusters()))
        return [
            name for name in islice(names, _COMPLETION_CLUSTERS) if name.startswith(incomplete) and is_dns_label(name)
        ]
    return []


def duration_option(meaning: str) -> Any:
    """Gives seconds."""

    def seconds(given: object) -> int:
        try:
            return parse_duration(str(given))
        except ApiError as error:
            raise typer.BadParameter(error.detail) from None

    return typer.Option(parser=seconds, metavar="DURATION", help=meaning)


def _since(given: str) -> datetime:
    try:
        return parse_since(given)
    except ApiError as error:
        raise typer.BadParameter(error.detail) from None


def namespace_option(meaning: str | None = None) -> Any:
    return typer.Option("--namespace", "-n", metavar="NAME", envvar=_NAMESPACE_VARIABLE, help=meaning)


Name = Annotated[str, typer.Argument(metavar="NAME")]
Namespace = Annotated[str, namespace_option()]
NamespaceFilter = Annotated[str | None, namespace_option("Default: all that you may see.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="All, even if a namespace is chosen.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would move, and what would be deleted.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="At a terminal, do not ask before removing running work.")]
Timeout = Annotated[int | None, duration_option("How long to wait, such as 90s or 1h.")]
Since = Annotated[
    datetime | None,
    typer.Option(parser=_since, metavar="WHEN", help="Only from then on: 12h, or 2026-03-01T22:00:00Z."),
]
ClusterName = Annotated[str, typer.Argument(metavar="CLUSTER", autocompletion=complete_cluster)]
ClusterNames = Annotated[list[str], typer.Argument(metavar="CLUSTER", autocompletion=complete_cluster)]
Selector = Annotated[str | None, typer.Option("--selector", "-l", help="Labels, such as 'env=prod,tier in (a,b)'.")]
ClaimSelector = Annotated[str | None, typer.Option(help="The same, over claims.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Repeatable.")]
SaveTo = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the token to this new file, mode 0600.")]
