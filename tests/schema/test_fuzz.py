"""Our own parsers give a value or a refusal for any text, and agree with independent readings of valid text."""

import json
from contextlib import suppress
from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.schema import jose
from registry.schema.documents import load_json, load_yaml, load_yaml_documents
from registry.schema.errors import Refusal
from registry.schema.quantities import format_quantity, parse_quantity
from registry.schema.selectors import parse_claim_selector, parse_label_selector
from registry.schema.trust import JoinTokenText
from registry.schema.versions import parse_range

fuzz = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


SELECTORS = made_of("a", "x.io/b", "7", " ", ",", "=", "==", "!=", "!", " in ", " notin ", "(", ")", "<", ">", "\0")
NUMBERS = made_of("0", "1", "9" * 30, ".", "e", "E", "+", "-", "m", "Gi", "e999", "v", ">=", "<", ",", "1.31")
TOKENS = made_of("crj1", ".", "0" * 16, "A" * 43, "e30", "W10", "eyJhbGciOiJFUzI1NiJ9", "\n")
YAML = made_of(
    *("a", ": ", "- ", "\n", "  ", "[", "]", "{", "}", "&x ", "*x", "<<", "? ", "---\n", "0x", "0b_", "1e999", ".nan"),
    *(f"!!{tag} " for tag in ("int", "float", "bool", "null", "set", "map", "seq", "binary", "timestamp", "str")),
)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (parse_label_selector, SELECTORS),
        (parse_claim_selector, SELECTORS),
        (parse_quantity, NUMBERS),
        (parse_range, NUMBERS),
        (JoinTokenText.parse, TOKENS),
        (jose.unsafe_peek, TOKENS),
        (lambda text: load_yaml_documents(text.encode()), YAML),
    ],
)
@fuzz
@given(data=st.data())
def test_any_text_is_read_or_refused_with_a_cause(parse, texts, data):
    try:
        parse(data.draw(texts))
    except (ValueError, Refusal) as refusal:
        assert str(refusal)


@fuzz
@given(SELECTORS)
def test_a_selector_prints_as_text_that_means_the_same(text):
    try:
        requirements = parse_label_selector(text)
    except ValueError:
        return
    assert parse_label_selector(",".join(map(str, requirements))) == requirements


@fuzz
@given(
    st.decimals(0, 10**9, places=6),
    st.sampled_from([("", 1), ("m", Fraction(1, 1000)), ("k", 1000), ("Mi", 2**20), ("e-2", Fraction(1, 100))]),
)
def test_a_quantity_is_exact_and_rounds_up(number, suffix):
    milli = parse_quantity(f"{number:f}{suffix[0]}")
    assert milli == ceil(Fraction(number) * suffix[1] * 1000) == parse_quantity(format_quantity(milli, "memory"))


@fuzz
@given(YAML)
def test_yaml_gives_only_what_json_can_hold(text):
    with suppress(Refusal):
        document = load_yaml(text.encode())
        assert load_json(json.dumps(document, allow_nan=False).encode()) == document
