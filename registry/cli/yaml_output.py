"""Results as YAML. It is apart from `output.py` so that a table need not wait for PyYAML to load."""

import re

import yaml


class _Dumper(yaml.CSafeDumper):
    """Also quotes the text that only kubectl would read as a boolean or number, such as `y` or the commit `12e3456`."""


_Dumper.add_implicit_resolver(
    "!ambiguous", re.compile(r"([yYnN]|[-+]?(0[oOXB]\w+|\.?[0-9][0-9_]*(\.[0-9_]*)?([eE][-+]?[0-9]+)?))$"), None
)


def to_yaml(data: object, *, in_stream: bool) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, explicit_start=in_stream)
