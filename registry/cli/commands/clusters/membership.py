"""Approving, revoking and removing clusters, and issuing their identity tokens."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from registry.cli.connection import connected
from registry.cli.federation import warn_of_federation_problems
from registry.cli.options import ClusterName, ClusterNames, DryRun, Yes, duration_option
from registry.cli.output import Format, Output, show_done
from registry.cli.previews import Review
from registry.cli.terminal import say
from registry.client import calls, previews
from registry.client.call import Call
from registry.client.clients import Client


@connected
def approve(client: Client, names: ClusterNames, output: Output = Format.TABLE) -> None:
    """Make pending clusters members."""
    for name in _existing(client, names):
        show_done(client.approve_cluster(name), output, f"cluster {name} approved", in_stream=len(names) > 1)


@connected
def revoke(
    client: Client, names: ClusterNames, dry_run: DryRun = False, yes: Yes = False, output: Output = Format.TABLE
) -> None:
    """Revoke clusters' credentials and exclude them from placement at once. Their records stay."""
    for name in _reviewed(Review(client, dry_run, yes, output), names, calls.revoke_cluster):
        show_done(client.revoke_cluster(name), output, f"cluster {name} revoked", in_stream=len(names) > 1)


@connected
def remove(
    client: Client, names: ClusterNames, dry_run: DryRun = False, yes: Yes = False, output: Output = Format.TABLE
) -> None:
    """Delete clusters, which frees their names and ids."""
    for name in _reviewed(Review(client, dry_run, yes, output), names, calls.delete_cluster):
        client.delete_cluster(name)
        say(f"cluster {name} removed")


@connected
def identity(
    client: Client,
    name: ClusterName,
    audience: Annotated[str, typer.Option(help="Who is to accept the token.")],
    ttl: Annotated[int | None, duration_option("How long it is valid; by default 10m.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Print a signed identity token for a member."""
    issued = client.get_identity(name, audience, ttl_seconds=ttl)
    warn_of_federation_problems(issued.token)
    show_done(issued, output, issued.token)


def _reviewed(review: Review, names: list[str], write: Callable[[str], Call[Any]]) -> list[str]:
    """The clusters to take out of the fleet, once the preview of that has passed."""
    names = _existing(review.client, names)
    if len(names) == 1:
        review.write(write(names[0]))
    else:
        # Previewed one by one, each would hand its placements to the others.
        review.preview(previews.simulate_loss("", clusters=names))
    return names


def _existing(client: Client, names: list[str]) -> list[str]:
    """Looks all of them up first, so that a typo in the last name changes nothing."""
    return [client.get_cluster(name).name for name in dict.fromkeys(names)]
