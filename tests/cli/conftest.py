import io
import json
import os
from dataclasses import dataclass

import pytest

from registry.cli.main import run
from testbed.registry import RegistryProcess


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]


class Command:
    """Runs the command in this process."""

    def __init__(self, capsys, monkeypatch):
        self._capsys = capsys
        self._monkeypatch = monkeypatch

    def __call__(self, *arguments, stdin="", code=0):
        self._monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        result = Result(run([str(argument) for argument in arguments]), *self._capsys.readouterr())
        assert result.code == code, result.err
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).out)

    def error(self, *arguments, code=1, **options):
        """The one line that a failing command printed."""
        result = self(*arguments, code=code, **options)
        [line] = result.err.splitlines()
        assert line.startswith("error: ")
        assert result.out == ""
        return line


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One for all these tests, in whatever order their files run, so each uses names of its own."""
    with RegistryProcess(tmp_path_factory.mktemp("registry")) as process:
        yield process


@pytest.fixture
def offline(capsys, monkeypatch, tmp_path):
    """The command, with no registry chosen."""
    for name in [name for name in os.environ if name.startswith("CLUSTER_REGISTRY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "config/contexts.yaml"))
    return Command(capsys, monkeypatch)


@pytest.fixture
def cli(offline, server, monkeypatch):
    """The command, as the registry's admin."""
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", server.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", server.admin_token)
    monkeypatch.setenv("CLUSTER_REGISTRY_CA_FILE", str(server.ca_file))
    return offline


@pytest.fixture
def declare(server):
    def declare(name, **fields):
        server.http.post("/v1/clusters:import", json={"items": [{"name": name, **fields}]}).raise_for_status()

    return declare
