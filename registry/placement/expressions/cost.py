"""An upper bound on the work of one evaluation, from the syntax tree and the sizes of the inputs.

The unit is a *step*, about one operator on short values. Every branch counts as taken and every loop as running to its
end. Work is counted and not timed, so every process gives a cluster the same result.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import re2

from registry.placement.expressions.syntax import IN, INDEX, Node
from registry.schema.base import quote

_CHARACTERS_PER_STEP = 64
_STEPS_PER_INSTRUCTION = 6  # The library compiles a regular expression again at every use.
_SLOW_CONVERSIONS = {"timestamp": 16, "duration": 8, "string": 8, "double": 4, "int": 4, "uint": 4}
# One Unicode class or range can take a millisecond to parse, even where none of it reaches the compiled program.
_UNICODE = re.compile(r"\\[pP]|\\x\{|[^\x00-\x7f]")
_REPEAT_COUNT = re.compile(r"([0-9]+),?\}")


class Size(NamedTuple):
    """The most that a value can hold."""

    length: int = _CHARACTERS_PER_STEP
    """Characters in all, with a step's worth for each item."""
    items: int = 0
    key: "Size | None" = None
    """Of a map's keys. None for anything else."""
    value: "Size | None" = None
    """Of a list's items or a map's values."""

    @property
    def steps(self) -> int:
        """To read all of it."""
        return self.length // _CHARACTERS_PER_STEP


SCALAR = Size(0)


def container(items: int, key: Size | None, value: Size | None) -> Size:
    each = _CHARACTERS_PER_STEP + (key or SCALAR).length + (value or SCALAR).length
    return Size(items * each, items, key, value)


def cost_of(node: Node, variables: Mapping[str, Size]) -> tuple[int, Size]:
    """The steps that it takes, and the size of its result. Raises ValueError for what has no bound."""
    match node.kind:
        case "string":
            return 1, Size(len(node.text.encode()))
        case "scalar":
            return 1, SCALAR
        case "variable":  # Types, such as `int`, are variables too.
            return 1, variables.get(node.text, SCALAR)
        case "loop":
            return _loop(node, variables)
    costs = [cost_of(child, variables) for child in node.children]
    steps, sizes = 1 + sum(steps for steps, _ in costs), [size for _, size in costs]
    if node.kind == "call":
        return steps + _call_steps(node, sizes), _call_result(node.text, sizes)
    if node.kind == "list":
        size = container(len(sizes), None, _larger(*sizes))
    else:
        size = container(len(sizes) // 2, _larger(*sizes[::2]), _larger(*sizes[1::2]))
    return steps + size.steps, size


def _loop(node: Node, variables: Mapping[str, Size]) -> tuple[int, Size]:
    variable, accumulator, over, first, condition, step, result = node.children
    if variable.text == "cluster":
        raise ValueError("a macro's variable cannot be named cluster")
    over_steps, items = cost_of(over, variables)
    first_steps, start = cost_of(first, variables)
    # A map gives its keys and a list its values. Anything computed may be either.
    item = items.key if _is_input_map(over) else _larger(items.key, items.value)
    inner = {**variables, variable.text: item or SCALAR, accumulator.text: start}
    step_steps, added = cost_of(step, inner)
    # Macros start from a scalar, or from an empty list to which each turn appends.
    end = container(items.items * added.items, None, added.value)
    each_turn = cost_of(condition, inner)[0] + step_steps + end.items // 8
    return over_steps + first_steps + items.items * each_turn + cost_of(result, inner)[0], end


def _is_input_map(node: Node) -> bool:
    return node.kind == "variable" and node.text in ("cluster.labels", "cluster.claims")


def _call_steps(call: Node, sizes: list[Size]) -> int:
    name = call.text
    if name == "matches":
        if call.children[1].kind != "string":
            raise ValueError("the pattern of matches must be a string literal")
        instructions = _instructions(call.children[1].text)
        return instructions * (_STEPS_PER_INSTRUCTION + sizes[0].length // 16)
    if name.startswith("get") and len(sizes) > 1:
        raise ValueError(f"{name} cannot be given a time zone")  # The library would read it from a file.
    if name == "contains":
        return (sizes[0].steps + 1) * (sizes[1].steps + 1) * 4
    if name == INDEX:
        return 2 + sizes[1].steps
    if name == IN and _is_input_map(call.children[1]):
        return 2 + sizes[0].steps
    return _SLOW_CONVERSIONS.get(name, 0) + sum(size.steps for size in sizes)


def _call_result(name: str, sizes: list[Size]) -> Size:
    if name == INDEX:
        return sizes[0].value or SCALAR
    if name == "_+_":
        left, right = sizes
        return Size(left.length + right.length, left.items + right.items, None, _larger(left.value, right.value))
    if name in ("_?_:_", "dyn", "bytes"):
        return _larger(*sizes) or SCALAR
    return Size(max(sizes[0].length, _CHARACTERS_PER_STEP)) if name == "string" else SCALAR


def _larger(*sizes: Size | None) -> Size | None:
    """A size that covers each of these."""
    given = [size for size in sizes if size is not None]
    if len(given) < 2:
        return given[0] if given else None
    lengths, items, keys, values = zip(*given, strict=True)
    return Size(max(lengths), max(items), _larger(*keys), _larger(*values))


@lru_cache(maxsize=256)
def _instructions(pattern: str) -> int:
    """The size of the compiled pattern, with its text and what its repeats expand to on the way."""
    if _UNICODE.search(pattern):
        raise ValueError(rf"the pattern {quote(pattern)} must be ASCII, with no \p or \x{{")
    options = re2.Options()
    options.log_errors, options.max_mem = False, 1 << 17
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern {quote(pattern)} is not valid: {error.args[0].decode()}") from None
    return int(compiled.programsize) + len(pattern) // 2 + sum(map(int, _REPEAT_COUNT.findall(pattern))) // 4
