"""Derives a command's flags, environment variables and help from a model in `registry.server.settings`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_origin

import typer
from pydantic import SecretStr
from pydantic.fields import FieldInfo

from registry.server.settings import Storage, flag_of


def with_server_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's first parameter, a `Storage` or `Settings`, with one flag for each of its fields."""
    first, *others = inspect.signature(command).parameters.values()
    model: type[Storage] = first.annotation

    @wraps(command)
    def run(**arguments: Any) -> None:
        values = {flag_of(name): arguments.pop(name) for name in model.model_fields}
        # Flags that were not given are left out, so that the model's defaults apply.
        command(model.model_validate({flag: v for flag, v in values.items() if v not in (None, [])}), **arguments)

    parameters = [_parameter(name, field) for name, field in model.model_fields.items()]
    parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in others]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    text = field.description or ""
    if type(field.default) in (str, int, float):
        text += f" Default: {field.default}."
    option = typer.Option(flag_of(name), envvar=f"CLUSTER_REGISTRY_{name.upper()}", help=text)
    default = inspect.Parameter.empty if field.is_required() else False if field.annotation is bool else None
    annotation = Annotated[_flag_type(field.annotation), option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _flag_type(annotation: Any) -> Any:
    """Typer reads secrets and list items as plain text, and the model then validates them."""
    if get_origin(annotation) is list:
        return list[str]
    return str if annotation == SecretStr | None else annotation
