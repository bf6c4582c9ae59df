"""An earlier commit, installed beside this one so that both can be measured in one run."""

import os
import subprocess
import sys
from pathlib import Path

from testbed.tools import CHECKOUT

FIRST_RELEASE = "4f8a366"
_TOOLS = Path(os.environ.get("CLUSTER_REGISTRY_TOOLS", CHECKOUT / ".tools")).resolve()


def install(commit: str) -> Path:
    """The commit's source, with a `.venv` that holds the dependencies pinned there. It is kept for the next run."""
    full_hash = _git("rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    tree = _TOOLS / "commits" / full_hash
    if not (tree / ".venv" / ".has-dev").exists():
        tree.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", tree], input=_git("archive", full_hash), check=True)
        subprocess.run(["make", "--silent", f"PYTHON={sys.executable}", ".venv/.has-dev"], cwd=tree, check=True)
    return tree


def measure(commit: str, benchmark: str, scale: float) -> dict[str, float]:
    """Runs that commit's own version of a benchmark, and gives each figure by its name."""
    tree = install(commit)
    printed = subprocess.check_output(
        [tree / ".venv/bin/python", "-m", "benchmarks", benchmark, f"--scale={scale}"],
        cwd=tree,
        env=os.environ | {"CLUSTER_REGISTRY_TOOLS": str(_TOOLS)},
        text=True,
    )
    _header, _rule, *rows = (line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("|"))
    return {name: float(measured.split()[0].replace(",", "")) for name, measured, *_ in rows}


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=CHECKOUT)
