"""Each module here has `register(app: typer.Typer)`, which adds its commands.

A run imports only the module that is named like its command, if there is one. `--help` imports them all, so a command
that needs the server's packages imports those inside its function.

Only this module uses `typer.core` and `typer.main`, which are undocumented. pyproject.toml has an upper bound on typer.
"""

import pkgutil
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

_MODULES = [module.name for module in pkgutil.iter_modules(__path__)]


class LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        self._load(_MODULES)
        return sorted(self.commands)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            module = cmd_name.replace("-", "_")
            self._load([module] if module in _MODULES else _MODULES)
        return self.commands.get(cmd_name)

    def _load(self, modules: Iterable[str]) -> None:
        app = typer.Typer(rich_markup_mode=None)
        for module in modules:
            import_module(f"{__name__}.{module}").register(app)
        self.commands.update(typer.main.get_group(app).commands)


class LazyVerbs(TyperGroup):
    """A group that imports and builds only the verb that is run."""

    names: tuple[str, ...] = ()

    def function_of(self, verb: str) -> Any:
        raise NotImplementedError

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.names)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # For a misspelt verb, all are loaded so that the nearest can be suggested.
        for verb in [cmd_name] if cmd_name in self.names else self.names:
            if verb not in self.commands:
                app = typer.Typer(rich_markup_mode=None)
                app.command(verb)(self.function_of(verb))
                self.commands.update(typer.main.get_group(app).commands)
        return self.commands.get(cmd_name)
