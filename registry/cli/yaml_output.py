"""Results as YAML. It is apart from `output.py` so that a table need not wait for PyYAML to load."""

import re

import yaml

from registry.cli.terminal import escape_unprintable
from registry.schema.base import printable

_NEVER_FOLD = 2**31 - 1
_LONG_ESCAPE = re.compile(r"\\\\|\\U([0-9A-F]{8})")


class _Dumper(yaml.CSafeDumper):
    """Also quotes the text that only kubectl would read as a boolean or number, such as `y` or the commit `12e3456`."""


_Dumper.add_implicit_resolver(
    "!ambiguous", re.compile(r"([yYnN]|[-+]?(0[oOXB]\w+|\.?[0-9][0-9_]*(\.[0-9_]*)?([eE][-+]?[0-9]+)?))$"), None
)


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Escapes have meaning only in double quotes, so all that `to_yaml` may escape or unescape goes in those."""
    line = text.replace("\n", "")
    style = '"' if "\\U" in text or printable(line) != line else "|" if line != text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(data: object, *, in_stream: bool, sort_keys: bool = False) -> str:
    text = yaml.dump(
        data, Dumper=_Dumper, sort_keys=sort_keys, explicit_start=in_stream, allow_unicode=True, width=_NEVER_FOLD
    )
    # LibYAML escapes all beyond U+FFFF, which has emoji and many Chinese characters.
    text = _LONG_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else escape[0], text)
    return escape_unprintable(text, lambda character: ascii(character)[1:-1])
