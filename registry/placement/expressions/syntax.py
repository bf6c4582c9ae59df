"""A checked expression as a tree. CEL gives it out only as a protobuf message, `cel.expr.CheckedExpr`.

The field numbers here are those of `syntax.proto` and `checked.proto` in the CEL specification. The Python package has
no classes for those messages, so their fields are read by number.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

INDEX, IN = "_[_]", "@in"


class Node(NamedTuple):
    kind: Literal["string", "scalar", "variable", "call", "list", "map", "loop"]
    text: str = ""
    """A string's value, or the name of a variable or function."""
    children: tuple["Node", ...] = ()
    """A call's arguments, receiver first; a list's items; a map's keys and values in turn.

    A loop, which is what macros such as `exists` expand to, has: its variable, its accumulator, the range, the
    accumulator's first value, the condition, the step and the result.
    """

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def tree_of(serialized: bytes) -> Node:
    """Raises ValueError for what an expression may not contain."""
    checked = _fields(serialized)[2][0]  # The value of a `google.protobuf.Any`.
    return _node(_fields(checked)[4][0])


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def _text(values: list[bytes]) -> str:
    return b"".join(values).decode(errors="replace")


def _nodes(*messages: list[bytes]) -> tuple[Node, ...]:
    return tuple(_node(message) for each in messages for message in each)


def _node(message: bytes) -> Node:
    number, [body] = max(_fields(message).items())  # The only other field is the id, 2.
    part = _fields(body)
    match number:
        case 3:
            return Node("string", _text(part[6] + part[7])) if part[6] or part[7] else Node("scalar")
        case 4:
            return Node("variable", _text(part[1]).removeprefix("."))
        case 5:  # `a.b` and `has(a.b)` read and cost what `a["b"]` does.
            return Node("call", INDEX, (*_nodes(part[1]), Node("string", _text(part[2]))))
        case 6:
            return Node("call", _text(part[2]), _nodes(part[1], part[3]))
        case 7:
            return Node("list", children=_nodes(part[1]))
        case 8 if not part[1]:
            entries = map(_fields, part[2])
            return Node("map", children=tuple(node for entry in entries for node in _nodes(entry[3], entry[4])))
        case 9:
            variables = Node("variable", _text(part[1])), Node("variable", _text(part[3]))
            return Node("loop", children=(*variables, *_nodes(part[2], part[4], part[5], part[6], part[7])))
    raise ValueError("protobuf messages cannot be used")
