"""Debian's packages, unpacked under `.tools/` and never installed: no service starts, and the host stays as it is."""

import hashlib
import os
import shutil
import sysconfig
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from testbed.processes import run
from testbed.tools import binary, made_once, tools_directory

PROGRAMS = (
    "buildah",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "nftables",
    "runc",
    "socat",
)
LIBRARIES = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
SLOW = 900.0  # Seconds for a step that downloads.


def programs() -> Path:
    """The folder that holds the lab's programs, with those of their libraries that the host lacks."""
    return unpacked("programs", PROGRAMS, ["--reinstall"])


def programs_env() -> dict[str, str]:
    """The variables with which those programs, and Kubernetes' own, are found."""
    root = programs()
    folders = [binary(name).parent for name in ("kubelet", "kubectl", "etcd", "helm")]
    folders += [root / each for each in ("usr/bin", "usr/sbin", "bin", "sbin")]
    return {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": f"{root}{LIBRARIES}:{root}{LIBRARIES.removeprefix('/usr')}",
    }


def root_filesystem(name: str, packages: Sequence[str]) -> Path:
    """A folder with these packages and all that they depend on, as if the host had nothing."""
    return unpacked(name, packages, ["--option=Dir::State::status=/dev/null"])


def unpacked(name: str, packages: Sequence[str], options: Sequence[str]) -> Path:
    def unpack(root: Path) -> None:
        archives = root / "archives"
        (archives / "partial").mkdir(parents=True, exist_ok=True)
        download = (
            "install",
            "--download-only",
            "--no-install-recommends",
            f"--option=Dir::Cache::archives={archives}",
        )
        run(*_apt(), *download, *options, *packages, timeout=SLOW)
        for archive in archives.glob("*.deb"):
            run("dpkg-deb", "--extract", archive, root)
        shutil.rmtree(archives)

    key = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    return made_once(tools_directory() / f"debian-{name}-{key}", unpack)


@cache
def _apt() -> list[str]:
    """apt-get with fresh package lists of its own, so that it can run while the host's is busy."""
    state = tools_directory() / "apt"
    (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    options = [
        f"Dir::State::lists={state}/lists",
        f"Dir::Cache={state}",
        "Debug::NoLocking=1",
        "APT::Sandbox::User=root",
    ]
    command = ["flock", str(state), "apt-get", "-qq", *(f"--option={each}" for each in options)]
    run(*command, "update", timeout=SLOW)
    return command
