"""The wheel, installed away from the checkout. Its dependencies come from the environment that runs the tests."""

import json
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from testbed.agent import AgentProcess
from testbed.kube_api import CRDS
from testbed.processes import run
from testbed.registry import RegistryProcess
from testbed.tools import CHECKOUT

PACKAGES = ("registry", "claims_agent")
NO_CHECKOUT = {"PYTHONPATH": ""}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from only the files that the image's build is given."""
    source = tmp_path_factory.mktemp("source")
    for line in (CHECKOUT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            path = CHECKOUT / line[1:]
            (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    run(sys.executable, "-m", "build", "--no-isolation", source)
    [built] = source.glob("dist/*.whl")
    return built


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("venv")
    venv.create(prefix, symlinks=True)
    python = prefix / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    # A directory named in a .pth file has its own .pth files ignored, so an editable install stays out of sight.
    [packages] = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    program = f"from importlib.util import find_spec; print(*(find_spec(name).origin for name in {PACKAGES}))"
    for found in subprocess.check_output([python, "-I", "-c", program], text=True).split():
        assert Path(found).is_relative_to(prefix)
    return prefix / "bin"


def test_the_wheel_holds_both_packages_whole_and_nothing_else(wheel):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for package in PACKAGES for path in (CHECKOUT / package).rglob("*") if path.is_file())
    assert shipped == {str(path.relative_to(CHECKOUT)) for path in files if "__pycache__" not in path.parts}


def test_the_installed_commands_join_a_cluster(scripts, new_clusters, tmp_path):
    [kube] = new_clusters()
    registry = RegistryProcess(tmp_path, env=NO_CHECKOUT)
    registry.command[:3] = [str(scripts / "cluster-registry")]

    def cli(*arguments):
        return run(scripts / "cluster-registry", f"--data-dir={registry.data_dir}", *arguments, env=NO_CHECKOUT).stdout

    with registry:
        token = json.loads(cli("join-tokens", "create", "--auto-approve", "-o", "json"))["token"]
        agent = AgentProcess(registry.url, kube.kubeconfig, join_token=token, name="geneva-1", env=NO_CHECKOUT)
        agent.command[:3] = [str(scripts / "claims-agent")]
        with agent:
            agent.wait_until(lambda: (registry.cluster("geneva-1") or {}).get("claims"), "the first report")

        assert json.loads(cli("clusters", "describe", "geneva-1", "-o", "json"))["claims"]["id.k8s.io"] == kube.uid
    assert {crd["spec"]["names"]["kind"] for crd in kube.api.items(CRDS)} == {"ClusterClaim", "ClusterProperty"}
