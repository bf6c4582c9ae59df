"""Parses JSON and YAML into plain data, within limits on nesting, aliases and the number of keys.

`_Loader` overrides undocumented methods of PyYAML's loader, and nothing outside this module does. pyproject.toml has
an upper bound on PyYAML for that reason.
"""

import codecs
import json
import math
import re
from collections import Counter
from collections.abc import Hashable
from typing import Any

import orjson
import yaml

from registry.schema.base import quote
from registry.schema.errors import Invalid
from registry.schema.limits import KIB, MAX_NESTING, MAX_OBJECT_KEYS, MAX_YAML_ALIAS_NODES

SMALL_BYTES = 64 * KIB
"""A document up to this size can skip `check_breadth`."""

_TOO_DEEP = f"the document is nested more than {MAX_NESTING} levels deep"
_STARTS_AS_JSON = re.compile(r'\s*[\[{][\s\[{]*"')
_BETWEEN_JSON_DOCUMENTS = re.compile(r"\s+|---")


def load_documents(text: str) -> list[Any]:
    """Every document of a file that a person saved, in JSON or YAML."""
    text = text.replace("\n\ufeff", "\n")  # Files joined by `cat` keep their byte-order marks.
    return _load_json_documents(text) if _STARTS_AS_JSON.match(text) else load_yaml_documents(text.encode())


def load_json(data: bytes) -> Any:
    try:
        document = orjson.loads(data.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise Invalid(f"not valid JSON: {error}", code="Malformed") from None
    if data.count(b"{") + data.count(b"[") > MAX_NESTING:
        _check_json_depth(document)
    return document


def load_yaml_documents(data: bytes, most_nodes: float = math.inf) -> list[Any]:
    """Every document of a YAML (or JSON) stream, less the empty ones."""
    try:
        _check_yaml_size(data, most_nodes)
        return [document for document in yaml.load_all(data, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise Invalid(f"not valid YAML: {_describe_yaml_error(error)}", code="Malformed") from None
    except (yaml.YAMLError, ValueError) as error:
        raise Invalid(f"not valid YAML: {' '.join(str(error).split())}", code="Malformed") from None


def load_yaml(data: bytes, most_nodes: float = math.inf) -> Any:
    documents = load_yaml_documents(data, most_nodes)
    if len(documents) != 1:
        raise Invalid(f"expected one YAML document, found {len(documents)}", code="Malformed")
    return documents[0]


def check_breadth(document: Any) -> None:
    """Limit the keys of each object, since reporting an unknown field costs a hundred times the field's size."""
    pending = [document] if type(document) in (dict, list) else []
    while pending:
        children = pending.pop()
        if type(children) is dict:
            if len(children) > MAX_OBJECT_KEYS:
                raise Invalid(f"an object may have at most {MAX_OBJECT_KEYS} keys", code="Malformed")
            children = children.values()
        pending += [child for child in children if type(child) in (dict, list)]


def _load_json_documents(text: str) -> list[Any]:
    """One after another, as jq prints them. orjson can neither find where one ends nor see a repeated key."""
    scanner, documents, start = json.JSONDecoder(object_pairs_hook=_refuse_repeats), [], 0
    while start < len(text):
        if gap := _BETWEEN_JSON_DOCUMENTS.match(text, start):
            start = gap.end()
            continue
        try:
            _, end = scanner.raw_decode(text, start)
        except RecursionError:
            raise Invalid(_TOO_DEEP, code="Malformed") from None
        except ValueError as error:
            raise Invalid(f"not valid JSON: {error}", code="Malformed") from None
        documents.append(load_json(text[start:end].encode()))
        start = end
    return documents


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"key {quote(key)} is given twice")


def _describe_yaml_error(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
    within = f" {error.context} from line {error.context_mark.line + 1}" if error.context and error.context_mark else ""
    return f"{place}{error.problem}{within}; indent with spaces, and put text that has symbols in quotes"


def _check_json_depth(document: Any) -> None:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    if level:
        raise Invalid(_TOO_DEEP, code="Malformed")


def _check_yaml_size(data: bytes, most_nodes: float) -> None:
    """Measure from the event stream, before anything recurses or an alias is expanded."""
    anchored: dict[str | None, tuple[int, int]] = {}  # Nodes and height under each anchor.
    open_collections: list[list[Any]] = [[None, 0, 0]]  # Anchor, nodes and height so far.
    aliased_nodes = written_nodes = 0
    for event in yaml.parse(data, yaml.CSafeLoader):
        nodes = height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchored.pop(event.anchor, None)
            open_collections.append([event.anchor, 1, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes, below = open_collections.pop()
            height = below + 1
            anchored[anchor] = nodes, height
        elif isinstance(event, yaml.ScalarEvent):
            if event.tag == "!" and not event.style:  # The selector `! gpu` would be read as its opposite.
                raise ValueError(f"YAML drops the ! before {quote(event.value)}; put the value in quotes")
            nodes = 1 + len(event.value) // 64
            anchored[event.anchor] = nodes, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise ValueError(f"alias {quote(event.anchor or '')} is undefined or refers to itself")
            nodes, height = anchored[event.anchor]
            aliased_nodes += nodes
        written_nodes += isinstance(event, yaml.NodeEvent)
        if written_nodes > most_nodes:
            raise ValueError(f"the document has more than {most_nodes} nodes; send it as JSON")
        parent = open_collections[-1]
        parent[1:] = parent[1] + nodes, max(parent[2], height)
        if len(open_collections) - 1 + height > MAX_NESTING:
            raise ValueError(_TOO_DEEP)
        if aliased_nodes > MAX_YAML_ALIAS_NODES:
            raise ValueError(f"aliases expand to more than {MAX_YAML_ALIAS_NODES} nodes")


class _Loader(yaml.CSafeLoader):
    """Gives only what JSON can hold, and refuses a repeated key, which would silently drop a value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise ValueError(f"line {node.start_mark.line + 1}: expected a mapping")
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"line {key.start_mark.line + 1}: a key must be a plain string")
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1}: key {quote(key.value)} is given twice")
            seen.add(key.value)
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def refuse_tag(self, node: yaml.Node) -> None:
        raise ValueError(f"line {node.start_mark.line + 1}: tag {quote(node.tag)} is not supported; put text in quotes")

    def construct_yaml_bool(self, node: yaml.ScalarNode) -> bool:
        if str(node.value).lower() not in self.bool_values:
            self.refuse_tag(node)
        return super().construct_yaml_bool(node)

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        text = self.construct_scalar(node)
        if ":" in text or not text.strip("+-_"):  # Kubernetes has no base-60 numbers: 12:30 is text.
            return text
        number = self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)
        if not abs(number) < (2**63 if isinstance(number, int) else float("inf")):
            raise ValueError(f"line {node.start_mark.line + 1}: number {quote(text)} is out of range; put it in quotes")
        return number


# File modes, as kubectl reads them.
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"0o[0-7]+$"), "0")
_Loader.add_constructor(None, _Loader.refuse_tag)
for _tags, _construct in (
    (("timestamp", "value", "binary", "merge"), _Loader.construct_scalar),
    (("int", "float"), _Loader.construct_number),
    (("bool",), _Loader.construct_yaml_bool),
    (("set", "omap", "pairs"), _Loader.refuse_tag),
):
    for _tag in _tags:
        _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct)
