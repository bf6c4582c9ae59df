"""Our own parsers give a value or a refusal for any text, and agree with independent readings of valid text.

The texts are short, so they come from a seeded generator and need no shrinking. FUZZ_EXAMPLES makes a longer run.
"""

import json
import operator
import os
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import product
from math import ceil
from random import Random

import pytest

from registry.schema import jose
from registry.schema.documents import load_json, load_yaml, load_yaml_documents
from registry.schema.errors import Refusal
from registry.schema.quantities import format_quantity, parse_quantity
from registry.schema.selectors import parse_claim_selector, parse_label_selector
from registry.schema.trust import JoinTokenText
from registry.schema.versions import in_range, parse_range, parse_version

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "2000"))

SELECTORS = ["a", "x.io/b", "7", " ", ",", "=", "==", "!=", "!", " in ", " notin ", "(", ")", "<", ">", "\0"]
NUMBERS = ["0", "1", "9" * 30, ".", "e", "E", "+", "-", "m", "Gi", "e999", "v", ">=", "<", ",", "1.31", "\u0663"]
TOKENS = ["crj1", ".", "0" * 16, "A" * 43, "e30", "W10", "eyJhbGciOiJFUzI1NiJ9", "\n"]
YAML = [
    *("a", ": ", "- ", "\n", "  ", "[", "]", "{", "}", "&x ", "*x", "<<", "? ", "---\n", "0x", "0b_", "1e999", ".nan"),
    *(f"!!{tag} " for tag in ("int", "float", "bool", "null", "set", "map", "seq", "binary", "timestamp", "str")),
]


def seeded():
    random = Random(0)
    return (random for _ in range(EXAMPLES))


def any_character(random):
    return chr(random.randrange(*random.choice([(0, 128), (128, 0x3000), (0xD800, 0xE000), (0xE000, 0x110000)])))


def made_of(pieces):
    for random in seeded():
        count = random.randint(0, 12)
        yield "".join(any_character(random) if random.random() < 0.1 else random.choice(pieces) for _ in range(count))


def as_saved(text):
    return text.encode(errors="surrogatepass")


@pytest.mark.parametrize(
    ("parse", "pieces"),
    [
        (parse_label_selector, SELECTORS),
        (parse_claim_selector, SELECTORS),
        (parse_quantity, NUMBERS),
        (parse_range, NUMBERS),
        (JoinTokenText.parse, TOKENS),
        (jose.unsafe_peek, TOKENS),
        (lambda text: load_yaml_documents(as_saved(text)), YAML),
    ],
)
def test_any_text_is_read_or_refused_with_a_cause(parse, pieces):
    for text in made_of(pieces):
        try:
            parse(text)
        except (ValueError, Refusal) as refusal:
            assert str(refusal).encode(), text


def test_a_selector_prints_as_text_that_means_the_same():
    valid = {}
    for text in made_of(SELECTORS):
        with suppress(ValueError):
            valid[text] = parse_label_selector(text)
    assert len(valid) > 20
    for text, requirements in valid.items():
        assert parse_label_selector(",".join(map(str, requirements))) == requirements, text


def test_a_quantity_is_exact_and_rounds_up():
    factors = {"": 1, "m": Fraction(1, 1000), "k": 1000, "Mi": 2**20, "e-2": Fraction(1, 100)}
    for random in seeded():
        number, suffix = Decimal(random.randrange(10 ** random.randint(0, 15))).scaleb(-6), random.choice([*factors])
        milli = parse_quantity(f"{number:f}{suffix}")
        assert milli == ceil(Fraction(number) * factors[suffix] * 1000), (number, suffix)
        assert milli == parse_quantity(format_quantity(milli, "memory"))


def test_a_range_holds_the_versions_that_meet_each_bound_and_is_refused_if_there_are_none():
    symbols = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "!=": operator.ne}
    versions = {version: parse_version("v{}.{}.{}-eks-1".format(*version)) for version in product(range(4), repeat=3)}
    for random in seeded():
        bounds = [
            (random.choice([*symbols]), tuple(random.choices(range(3), k=random.randint(1, 3))))
            for _ in range(random.randint(1, 3))
        ]
        text = ", ".join(symbol + ".".join(map(str, parts)) for symbol, parts in bounds)
        meeting = [each for each in versions if all(symbols[s](each[: len(parts)], parts) for s, parts in bounds)]
        if meeting:
            assert [each for each, parsed in versions.items() if in_range(parsed, parse_range(text))] == meeting, text
        else:
            with pytest.raises(ValueError, match="no version"):
                parse_range(text)


def test_a_damaged_join_token_is_never_read_as_other_than_it_is_written():
    whole = JoinTokenText("0123456789abcdef", "s-_" + "S" * 40, "p" * 43)
    token = whole.reveal()
    assert JoinTokenText.parse(f" {token}\r\n") == whole
    for random in seeded():
        cut = random.randrange(len(token))
        damaged = token[:cut] + any_character(random) * random.randint(0, 1) + token[cut + random.randint(0, 1) :]
        try:
            assert JoinTokenText.parse(damaged).reveal() == damaged.strip()
            assert damaged.strip().isascii() and len(damaged.strip()) == len(token)
        except ValueError as refusal:
            assert "SSS" not in str(refusal)


def test_yaml_gives_only_what_json_can_hold():
    for text in made_of(YAML):
        try:
            document = load_yaml(as_saved(text))
        except Refusal:
            continue
        assert load_json(json.dumps(document, allow_nan=False).encode()) == document, text
