"""`clusters`: the fleet's members."""

from importlib import import_module
from typing import Any

import typer

from registry.cli.commands import LazyVerbs

# Each verb's module and function. Editing needs the models of previews, which listing should not wait for.
_VERBS = {
    "list": ("view", "list_clusters"),
    "describe": ("view", "describe"),
    **{verb: ("membership", verb) for verb in ("approve", "revoke", "remove", "identity")},
    **{verb: ("edit", verb) for verb in ("label", "annotate", "taint", "endpoint", "move")},
    "elastic": ("elastic", "elastic"),
    "import": ("importing", "import_clusters"),
}


class _Verbs(LazyVerbs):
    names = tuple(_VERBS)

    def function_of(self, verb: str) -> Any:
        module, function = _VERBS[verb]
        return getattr(import_module(f"{__name__}.{module}"), function)


def register(app: typer.Typer) -> None:
    group = typer.Typer(cls=_Verbs, help="List, inspect, admit and edit clusters.", no_args_is_help=True)
    app.add_typer(group, name="clusters")
