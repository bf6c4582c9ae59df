"""Compiles an expression, and evaluates it on one cluster within the cost limit."""

import re
from collections.abc import Mapping
from functools import lru_cache

from cel_expr_python import cel

from registry.placement.cluster_info import ClusterInfo
from registry.placement.expressions.cost import Size, container, cost_of
from registry.placement.expressions.syntax import IN, INDEX, Node, tree_of
from registry.schema.base import quote
from registry.schema.errors import Invalid
from registry.schema.placement import MAX_EXPRESSION_STEPS

_TEXTS = {"cluster.name": "name", "cluster.kubernetesVersion": "kubernetes_version"}
_MAPS = {"cluster.labels": "labels", "cluster.claims": "claims"}
# Each field is declared as a variable of its own, so that the type checker catches a misspelt one.
_ENVIRONMENT = cel.NewEnv(
    variables=dict.fromkeys(_TEXTS, cel.Type.STRING)
    | dict.fromkeys(_MAPS, cel.Type.Map(cel.Type.STRING, cel.Type.STRING))
)
_FEWEST_ITEMS, _SHORTEST = 16, 64
_STEPS_TO_PASS_AN_ITEM, _COPIED_IN_A_STEP = 2, 1024
_LOCATED = re.compile(r"<input>:([0-9]+):([0-9]+): (.*)")
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$| \(in container ''\)")

Inputs = tuple[str | tuple[tuple[str, str], ...], ...]
"""What an expression reads of one cluster: a value for each of its variables, with maps as pairs."""


class Program:
    def __init__(self, text: str) -> None:
        try:
            self._compiled = _ENVIRONMENT.compile(text)
        except RuntimeError as error:
            raise ValueError(_describe_syntax(str(error))) from None
        if (result := self._compiled.return_type()) not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError(f"it must be true or false, but is of type {result.name().lower()}")
        self._tree = tree_of(self._compiled.serialize())
        self._keys = _keys_read(self._tree)
        self._steps = lru_cache(maxsize=64)(self._count_steps)
        smallest = tuple(self._size(name, "" if name in _TEXTS else ()) for name in self._keys)
        if (steps := self._steps(smallest)) > MAX_EXPRESSION_STEPS:
            raise ValueError(f"{_too_costly(steps)}; use fewer nested macros, or shorter lists and patterns")

    @property
    def reads(self) -> dict[str, tuple[str, ...] | None]:
        """The attributes of `ClusterInfo` that it reads, each with its keys, or None for all of it."""
        return {(_TEXTS | _MAPS)[name]: keys for name, keys in self._keys.items()}

    def inputs_of(self, cluster: ClusterInfo) -> Inputs:
        """Clusters with equal inputs have equal results."""
        inputs: list[str | tuple[tuple[str, str], ...]] = []
        for name, keys in self._keys.items():
            if name in _TEXTS:
                inputs.append(getattr(cluster, _TEXTS[name]) or "")
            else:
                values: Mapping[str, str] = getattr(cluster, _MAPS[name])
                inputs.append(tuple(values.items() if keys is None else [(k, values[k]) for k in keys if k in values]))
        return tuple(inputs)

    def rejection(self, inputs: Inputs) -> str | None:
        """None if the expression is true. Otherwise why the cluster is rejected."""
        if (steps := self._steps(tuple(map(self._size, self._keys, inputs)))) > MAX_EXPRESSION_STEPS:
            return f"its labels or claims are too large for the expression: {_too_costly(steps)}"
        data = {
            name: each if isinstance(each, str) else dict(each) for name, each in zip(self._keys, inputs, strict=True)
        }
        try:
            result = self._compiled.eval(data=data)
            if result.type() == cel.Type.BOOL:
                return None if result.value() else "the expression is false"
            cause = result.value() if result.type() == cel.Type.ERROR else "the result is neither true nor false"
        except (RuntimeError, UnicodeError) as error:
            cause = str(error)
        return f"the expression fails: {quote(_STATUS_CODE.sub('', cause), 200)}"

    def _size(self, name: str, value: str | tuple[tuple[str, str], ...]) -> Size:
        """Rounded up to powers of two, so that a fleet has few sizes to count the steps for."""
        if isinstance(value, str):
            return _text_size(len(value))
        keys, values = zip(*value, strict=True) if value else (("",), ("",))
        named = self._keys[name]
        items = _rounded_up(len(value), _FEWEST_ITEMS) if named is None else len(named)
        return container(items, _text_size(max(map(len, keys))), _text_size(max(map(len, values))))

    def _count_steps(self, sizes: tuple[Size, ...]) -> int:
        steps, _ = cost_of(self._tree, dict(zip(self._keys, sizes, strict=True)))
        return steps + sum(_STEPS_TO_PASS_AN_ITEM * size.items + size.length // _COPIED_IN_A_STEP for size in sizes)


@lru_cache(maxsize=32)  # The largest take a megabyte each.
def compile_expression(text: str) -> Program:
    try:
        return Program(text)
    except ValueError as error:
        raise Invalid(f"expression: {error}") from None


def _keys_read(tree: Node) -> dict[str, tuple[str, ...] | None]:
    """The variables in use. A map that is only ever asked for literal keys has those, and anything else None."""
    keys: dict[str, list[str]] = {}
    uses: list[str] = []
    for node in tree.walk():
        if node.kind == "variable" and (node.text in _TEXTS or node.text in _MAPS):
            keys.setdefault(node.text, [])
            uses.append(node.text)
        elif node.kind == "call" and node.text in (INDEX, IN):
            target, key = node.children if node.text == INDEX else reversed(node.children)
            if target.kind == "variable" and target.text in _MAPS and key.kind == "string":
                keys.setdefault(target.text, []).append(key.text)
    return {name: tuple(sorted(set(read))) if len(read) == uses.count(name) else None for name, read in keys.items()}


def _rounded_up(count: int, least: int) -> int:
    return least if count <= least else 1 << (count - 1).bit_length()


def _text_size(length: int) -> Size:
    return Size(_rounded_up(length, _SHORTEST))


def _too_costly(steps: int) -> str:
    return f"it could take {min(steps, 10**12):,} steps on one cluster, and the limit is {MAX_EXPRESSION_STEPS:,}"


def _describe_syntax(message: str) -> str:
    if not (found := _LOCATED.search(message)):
        return _STATUS_CODE.sub("", message)
    line, column, cause = found.groups()
    known = f"; the variables are {', '.join(_TEXTS | _MAPS)}" if cause.startswith("undeclared reference") else ""
    return f"line {line}, column {column}: {quote(_STATUS_CODE.sub('', cause), 200)[1:-1]}{known}"
