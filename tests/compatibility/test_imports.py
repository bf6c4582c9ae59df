"""What a release offered in `registry.client` and `registry.schema` still imports. Each release adds a names file."""

from importlib import import_module
from pathlib import Path

from registry.schema.errors import ApiError, NotFound, Refusal

RELEASED = sorted(Path(__file__).parent.glob("names-*.txt"))


def test_every_released_module_and_name_still_imports():
    assert RELEASED
    lines = [line for path in RELEASED for line in path.read_text().replace("\n ", " ").splitlines()]
    for module, *names in (line.split() for line in lines if not line.startswith("#")):
        imported = import_module(module)
        assert [name for name in names if not hasattr(imported, name)] == [], module


def test_both_names_of_the_base_error_catch_the_same_errors():
    assert ApiError is Refusal
    assert issubclass(NotFound, Refusal)
