"""The README and the getting-started page, run as a reader would: each `sh` block in order, in one shell.

A `text` block holds lines that the `sh` block before it must print.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from testbed.kube_api import NAMESPACES
from testbed.ports import free_port
from testbed.processes import Process, checkout_env
from testbed.tools import CHECKOUT, binary

INSTALL = "python3 -m venv .venv && . .venv/bin/activate && pip install -c constraints.txt .\n"
END_OF_BLOCK = "--- end of block"


def blocks_of(page):
    """Pairs of commands and the output shown for them."""
    return re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", (CHECKOUT / page).read_text(), re.DOTALL)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CLUSTER_REGISTRY_", "CLAIMS_AGENT_", "KUBE"))]:
        if name != "CLUSTER_REGISTRY_TOOLS":
            monkeypatch.delenv(name)

    def follow(blocks, *, programs=(), **env):
        script = "".join(f"{commands}echo '{END_OF_BLOCK}'\n" for commands, _ in blocks)
        # Two things differ for a reader: the package is installed here already, and the default port may be taken.
        assert script.count(INSTALL) == 1
        listen = f"127.0.0.1:{free_port()}"
        script = script.replace(INSTALL, "").replace("127.0.0.1:8443", listen)
        path = [*(str(Path(each).parent) for each in (sys.executable, *programs)), os.environ["PATH"]]
        env |= {"PATH": os.pathsep.join(path), "HOME": str(tmp_path), "CLUSTER_REGISTRY_LISTEN": listen}
        with Process(["bash", "-e", "-c", script], tmp_path / "shell.log", env=checkout_env() | env) as shell:
            assert shell.wait(timeout=200) == 0, shell.output()
        for (commands, shown), printed in zip(blocks, shell.output().split(END_OF_BLOCK)[:-1], strict=True):
            lines = iter(line.rstrip() for line in printed.splitlines())
            assert all(line in lines for line in shown.splitlines()), f"{commands}\nprinted\n{printed}"

    return follow


def test_the_quickstart_leads_to_the_answer_that_the_readme_opens_with(follow, tmp_path):
    opening, quickstart = blocks_of("README.md")
    assert opening[1]
    assert len(quickstart[0].splitlines()) == 5
    (tmp_path / "docs").symlink_to(CHECKOUT / "docs")
    follow([quickstart, opening])


def test_getting_started_delivers_a_workload_and_takes_it_back(follow, new_clusters):
    [kube] = new_clusters()
    kube.api.add_node("node-1")
    blocks = blocks_of("docs/getting-started.md")
    assert any(shown for _, shown in blocks)

    follow(blocks, programs=[binary("kubectl")], KUBECONFIG=str(kube.kubeconfig))

    assert kube.api.find(f"{NAMESPACES}/shop")
    assert kube.api.items("/apis/apps/v1/deployments") == []
