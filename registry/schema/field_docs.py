"""The docstrings under a model's fields, which describe them in the OpenAPI spec.

They are read when a schema is asked for. Pydantic's `use_attribute_docstrings` reads them as each class is defined,
which slows the start of every program.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


def field_docs(model: type) -> dict[str, str]:
    """By field name. A field that a subclass declares again has only the subclass's docstring."""
    docs: dict[str, str] = {}
    for owner in reversed(model.__mro__):
        if declared := inspect.get_annotations(owner):
            docs |= dict.fromkeys(declared, "") | _docs_in(owner.__module__).get(owner.__name__, {})
    return {name: text for name, text in docs.items() if text}


@cache
def _docs_in(module: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: _docs_of(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _docs_of(definition: ast.ClassDef) -> dict[str, str]:
    docs = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docs[name] = inspect.cleandoc(text)
    return docs
