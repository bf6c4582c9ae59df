"""What a release offered in Python, on the command line and in its charts can still be called in the same way."""

import gzip
import json
import pkgutil
import shutil
from pathlib import Path

import pytest

from registry.schema.errors import ApiError, NotFound, Refusal
from testbed.charts import CHARTS
from testbed.processes import run
from testbed.tools import binary
from tests.compatibility.dumps import RELEASE
from tests.compatibility.interface import commands, losses, shape_of

RELEASED = sorted(Path(__file__).parent.glob("interface-*.json.gz"))
each_release = pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.name)


def released(file, part):
    return json.loads(gzip.decompress(file.read_bytes()))[part].items()


@each_release
def test_every_name_imports_and_takes_what_it_took(file):
    found = []
    for name, old in released(file, "python"):
        try:
            found += (f"{name} {loss}" for loss in losses(old, shape_of(pkgutil.resolve_name(name))))
        except (ImportError, AttributeError):
            found.append(f"{name} is gone")
    assert found == []


@each_release
def test_every_command_takes_the_flags_that_it_took(file):
    now = commands()
    assert [f"{name} {loss}" for name, old in released(file, "commands") for loss in losses(old, now[name])] == []


@pytest.mark.slow
@each_release
def test_every_chart_renders_with_nothing_but_the_values_that_it_had(file, tmp_path):
    """`helm upgrade --reuse-values` takes them in place of the new chart's defaults."""
    required = "--set=image.repository=x,registryUrl=https://registry.example.com,token.secretName=x"
    for chart, values in released(file, "charts"):
        copy = shutil.copytree(CHARTS / chart, tmp_path / chart)
        (copy / "values.yaml").write_text(json.dumps(values))
        assert f"image: x:{RELEASE}" in run(binary("helm"), "template", copy, required).stdout, chart


def test_the_check_finds_each_kind_of_loss():
    def check(new):
        return list(losses(shape_of(lambda a, b=1, *, c=1: None), shape_of(new)))

    assert check(lambda a, b=1, d=1, *, c=1: None) == []
    assert check(lambda a, b=1: None) == ["lost c"]
    assert check(lambda a, b, *, c=1: None) == ["now needs b"]
    assert check(lambda a, *, b=1, c=1: None) == ["takes ['a'] in place of ['a', 'b']"]


def test_both_names_of_the_base_error_catch_the_same_errors():
    assert ApiError is Refusal
    assert issubclass(NotFound, Refusal)
