"""`contexts`: saved ways to reach registries."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.connection import VARIABLES, with_connection_flags
from registry.cli.contexts import Context, complete_context, load_contexts, save_contexts
from registry.cli.files import STDIN, prefix_errors
from registry.cli.output import Columns, Format, Output, Table, show
from registry.cli.terminal import note, say
from registry.client.transport import check_url
from registry.schema.errors import Invalid
from registry.schema.names import check_dns_subdomain

Name = Annotated[str, typer.Argument(metavar="NAME", autocompletion=complete_context)]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Save how to reach a registry, under a name.", no_args_is_help=True)
    group.command("set")(set_context)
    group.command()(use)
    group.command("list")(list_contexts)
    group.command()(remove)
    app.add_typer(group, name="contexts")


@with_connection_flags
def set_context(flags: dict[str, Any], name: Name) -> None:
    """Save the given connection options, or change them. The first context becomes the current one."""
    with prefix_errors("the context's name"):
        check_dns_subdomain(name)
    saved = load_contexts()
    base = saved.named(flags["context"]) if "context" in flags else saved.contexts.get(name, Context())
    context = base.replace(**{key: _absolute(value) for key, value in flags.items() if key != "context"})
    if context.registry:
        check_url(context.registry)
    elif not context.data_dir:
        raise typer.BadParameter("a context needs --registry URL or --data-dir DIR")
    current = saved.current if saved.contexts else name
    save_contexts(saved.replace(current=current, contexts=saved.contexts | {name: context}))
    say(f"context {name} saved{' and in use' if current == name else ''}")
    if current == name:
        _warn_of_variables()


def _absolute(value: str | Path) -> str | Path:
    """A path that means the same from any directory."""
    if isinstance(value, str):
        return value
    path = value.expanduser().absolute()
    if value == STDIN or not path.exists():
        raise Invalid(f"{value}: No such file or directory")
    return path


def use(name: Name) -> None:
    """Make a context the current one."""
    saved = load_contexts()
    saved.named(name)
    save_contexts(saved.replace(current=name))
    say(f"context {name} in use")
    _warn_of_variables()


def _warn_of_variables() -> None:
    for variable in filter(os.environ.get, VARIABLES.values()):
        note(f"warning: {variable} is set, and comes before the current context")


def list_contexts(output: Output = Format.TABLE) -> None:
    """List the saved contexts."""
    saved = load_contexts()
    columns: Columns[str] = {
        "NAME": str,
        "CURRENT": lambda name: name == saved.current,
        "REGISTRY": lambda name: saved.contexts[name].registry,
        "TOKEN-FILE": lambda name: saved.contexts[name].token_file,
        "CA-FILE": lambda name: saved.contexts[name].ca_file,
        "DATA-DIR": lambda name: saved.contexts[name].data_dir,
    }
    show(saved, output, lambda: Table(columns).print(saved.contexts) if saved.contexts else note("No contexts found."))


def remove(name: Name) -> None:
    """Forget a context. The files that it names stay."""
    saved = load_contexts()
    saved.named(name)
    others = {other: context for other, context in saved.contexts.items() if other != name}
    save_contexts(saved.replace(current=None if saved.current == name else saved.current, contexts=others))
    say(f"context {name} removed")
