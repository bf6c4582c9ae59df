"""`schema`: the JSON Schema of the documents."""

import typer


def register(app: typer.Typer) -> None:
    app.command()(schema)


def schema() -> None:
    """Print the JSON Schema of the documents that `sync` reads, for an editor."""
    from registry.schema.json_schema import render_schema

    typer.echo(render_schema(), nl=False)
