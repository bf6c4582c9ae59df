"""`serve`'s flags come from `Settings`, and the docs' table keeps up with it."""

import re
from pathlib import Path

import pytest

from registry.cli.main import run
from registry.server import process
from registry.server.settings import Settings, flag_of


def test_the_docs_table_has_every_setting_with_its_default():
    text = (Path(__file__).parents[1] / "docs/operations.md").read_text()
    [table] = [block for block in text.split("\n\n") if "\n| `--data-dir` |" in block]
    rows = [line.split("|") for line in table.splitlines()]
    defaults = {flag: re.split(r"[`,\s]+", row[2]) for row in rows for flag in re.findall(r"`(--[a-z-]+)`", row[1])}
    assert defaults.keys() == set(map(flag_of, Settings.model_fields))
    for name, field in Settings.model_fields.items():
        assert field.description, f"{name} has no help"
        if type(field.default) in (str, int, float):
            assert str(field.default) in defaults[flag_of(name)], name


@pytest.mark.parametrize(
    ("flags", "environment", "expected"),
    [
        ("", {}, {}),
        ("--workers 2 --plain-http", {"WORKERS": "3"}, {"workers": 2, "plain_http": True}),
        ("--tls-name a --tls-name b", {"LEASE_SECONDS": "2.5"}, {"tls_name": ["a", "b"], "lease_seconds": 2.5}),
        ("", {"REPORTABLE_LABEL": "a b", "PLAIN_HTTP": "true"}, {"reportable_label": ["a", "b"], "plain_http": True}),
        ("--database-url postgresql:///x", {}, {"database_url": "postgresql:///x"}),
    ],
)
def test_flags_and_environment_variables_become_settings(flags, environment, expected, monkeypatch, tmp_path):
    served = []
    monkeypatch.setattr(process, "serve", served.append)
    for name, value in environment.items():
        monkeypatch.setenv(f"CLUSTER_REGISTRY_{name}", value)
    assert run(["serve", "--data-dir", str(tmp_path), *flags.split()]) == 0
    assert served == [Settings(data_dir=tmp_path, **expected)]
