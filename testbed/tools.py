"""Other people's programs, installed from conda-forge on first need.

Each package gets its own prefix under `.tools/` (or $CLUSTER_REGISTRY_TOOLS). `python -m testbed.tools` installs all.
"""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
CHANNEL = "conda-forge"
# What conda-forge lacks comes from PATH: the Debian package that has it, and the names that it goes by.
FROM_PATH = {
    "chromium": ("chromium", ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")),
    "promtool": ("prometheus", ("promtool",)),
}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    programs: tuple[str, ...]


PACKAGES = (
    Package("kubernetes-server", "1.34.3", ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")),
    Package("kubernetes-client", "1.34.3", ("kubectl",)),
    Package("etcd", "3.4.16", ("etcd",)),
    Package("postgresql", "17.10", ("postgres", "initdb", "pg_ctl", "pg_dump", "pg_restore", "pg_isready", "psql")),
    Package("kubernetes-helm", "4.2.0", ("helm",)),
    Package("prometheus", "2.34.0", ("prometheus",)),
    Package("coredns", "1.8.4", ("coredns",)),
    Package("wrk", "4.2.0", ("wrk",)),
)
_PACKAGE_OF = {program: package for package in PACKAGES for program in package.programs}


def binary(name: str, root: Path | None = None) -> Path:
    """The path of a program, which is installed under `root` first if need be."""
    if name in FROM_PATH:
        return _on_path(*FROM_PATH[name])
    package = _PACKAGE_OF[name]

    def install(prefix: Path) -> None:
        with ThreadPoolExecutor(1) as pool:  # In a thread, because the caller may be inside an event loop.
            pool.submit(asyncio.run, _install(package, prefix)).result()

    root = (root or tools_directory()).resolve()
    return made_once(root / f"{package.name}-{package.version}", install) / "bin" / name


def tools_directory() -> Path:
    return Path(os.environ.get("CLUSTER_REGISTRY_TOOLS", CHECKOUT / ".tools")).resolve()


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Fill the folder unless that has been done, by this process or any other."""
    complete = folder / ".complete"
    if not complete.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                make(folder)
                complete.touch()
    return folder


async def _install(package: Package, prefix: Path) -> None:
    import rattler  # Here, so that a process with nothing to install does not load it.

    spec = f"{package.name}=={package.version}"
    records = await rattler.solve([CHANNEL], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def _on_path(package: str, names: tuple[str, ...]) -> Path:
    for name in names:
        if path := shutil.which(name):
            return Path(path)
    raise FileNotFoundError(f"none of {', '.join(names)} is on PATH; install the package {package}")


if __name__ == "__main__":
    for each in PACKAGES:
        print(binary(each.programs[0]))
