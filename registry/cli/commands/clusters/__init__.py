"""`clusters`: the fleet's members."""

import typer

from registry.cli.commands.clusters import edit, elastic, importing, membership, view


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="List, inspect, admit and edit clusters.", no_args_is_help=True)
    group.command("list")(view.list_clusters)
    group.command()(view.describe)
    group.command()(membership.approve)
    group.command()(membership.revoke)
    group.command()(membership.remove)
    group.command()(membership.identity)
    group.command()(edit.label)
    group.command()(edit.annotate)
    group.command()(edit.taint)
    group.command()(edit.endpoint)
    group.command()(edit.move)
    group.command()(elastic.elastic)
    group.command("import")(importing.import_clusters)
    app.add_typer(group, name="clusters")
