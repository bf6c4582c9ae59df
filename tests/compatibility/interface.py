"""What programs can call: the names of `registry.client` and `registry.schema`, the two commands, and the charts.

A chart is described by its values, and each of the others by its parameters: those that go by position, those that go
by name, and those that must be given. A model's are its fields, and a command's are its flags and their variables.
"""

import ast
import inspect
import pkgutil
from importlib import import_module

import typer
import yaml
from pydantic import BaseModel

import claims_agent.main
import registry.cli.main
from testbed.charts import CHARTS


def _shape(positional=(), named=(), required=()):
    return {"positional": list(positional), "named": sorted(named), "required": sorted(required)}


def shape_of(value):
    if inspect.isclass(value) and issubclass(value, BaseModel):
        fields = value.model_fields
        return _shape((), fields, (name for name, field in fields.items() if field.is_required()))
    if not (inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__))):
        return _shape()
    given = [each for each in inspect.signature(value).parameters.values() if "VAR" not in each.kind.name]
    return _shape(
        (each.name for each in given if each.kind != each.KEYWORD_ONLY),
        (each.name for each in given),
        (each.name for each in given if each.default is each.empty),
    )


def _defined_in(module):
    """With those that it exports again, by `import name as name`."""
    tree = ast.parse(inspect.getsource(module))
    yield from (each.name for each in ast.walk(tree) if isinstance(each, ast.alias) and each.name == each.asname)
    for node in tree.body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        yield from filter(None, (getattr(each, "id", getattr(each, "name", None)) for each in targets))


def _members_of(value):
    ours = (each for each in getattr(value, "__mro__", ()) if each.__module__.startswith("registry."))
    return {name for each in ours for name in vars(each) if not name.startswith(("_", "model_"))}


def python_names():
    """Keyed as `pkgutil.resolve_name` takes them."""
    names = []
    for package in map(import_module, ("registry.client", "registry.schema")):
        modules = (each.name for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
        for module in (package, *map(import_module, modules)):
            for name in _defined_in(module):
                if not name.startswith("_"):
                    names.append(path := f"{module.__name__}:{name}")
                    names += (f"{path}.{member}" for member in _members_of(getattr(module, name)))
    return {name: shape_of(pkgutil.resolve_name(name)) for name in sorted(names)}


def _commands_under(path, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    label = {each.name: f"argument {number}" for number, each in enumerate(arguments, 1)}
    named = set()
    for each in command.params:
        spellings = [label[each.name]] if each in arguments else [*each.opts, *each.secondary_opts]
        named.update(spellings, [f"${each.envvar}"] if each.envvar else [])
    required = (label.get(each.name, each.opts[0]) for each in command.params if each.required)
    yield path, _shape(label.values(), named, required)
    for name in command.list_commands(None) if hasattr(command, "commands") else ():
        yield from _commands_under(f"{path} {name}", command.get_command(None, name))


def commands():
    apps = {"cluster-registry": registry.cli.main._build_app(), "claims-agent": claims_agent.main.app}
    return dict(each for name, app in apps.items() for each in _commands_under(name, typer.main.get_command(app)))


def describe():
    values = {file.parent.name: yaml.safe_load(file.read_text()) for file in CHARTS.glob("*/values.yaml")}
    return {"python": python_names(), "commands": commands(), "charts": values}


def losses(old, new):
    """The ways in which a call that fitted `old` does not fit `new`."""
    if new["positional"][: len(old["positional"])] != old["positional"]:
        yield f"takes {new['positional']} in place of {old['positional']}"
    yield from (f"lost {name}" for name in old["named"] if name not in new["named"])
    yield from (f"now needs {name}" for name in new["required"] if name not in old["required"])
