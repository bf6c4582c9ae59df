"""The lab's container images, as archives in the format of `docker save`. Nothing is pulled from an image registry."""

import fcntl
import hashlib
import json
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.lab import debian
from testbed.lab.namespaces import Sandbox, Shell
from testbed.processes import run
from testbed.tools import CHECKOUT, binary, made_once, tools_directory

BUSYBOX = "localhost/busybox:1"
COREDNS = "localhost/coredns:1"
PRODUCT = "localhost/cluster-registry"
# Debian's Python stands in for the Dockerfile's base image, under its name.
BASE = "docker.io/library/python:3.11-slim"
_SYSTEM = ("base-files", "base-passwd", "coreutils", "dash", "libstdc++6", "netbase", "passwd")
_BASE_PACKAGES = (*_SYSTEM, "python3-venv", "python-is-python3")
_CERTIFICATES = "/etc/ssl/certs"


def busybox() -> Path:
    def fill(root: Path) -> None:
        (root / "bin").mkdir()
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        program = shutil.copy(next(debian.programs().glob("**/bin/busybox")), root / "bin")
        for applet in set(run(program, "--list").stdout.split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")

    return _image(BUSYBOX, debian.programs().name, fill, ["sleep", "1000000"])


def coredns() -> Path:
    program = binary("coredns")
    return _image(COREDNS, program.parents[1].name, lambda root: shutil.copy(program, root), ["/coredns"])


def _base() -> Path:
    source = debian.root_filesystem("python", _BASE_PACKAGES)

    def fill(root: Path) -> None:
        run("cp", "--archive", f"{source}/.", root)
        # What the packages' own scripts would have done.
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        run("chroot", root, "/usr/bin/python3", "-c", "import compileall, sys; compileall.compile_path(maxlevels=9)")

    return _image(BASE, source.name, fill, ["python3"])


def _image(name: str, key: str, fill: Callable[[Path], object], command: list[str]) -> Path:
    """The archive of an image of one layer, which `fill` writes into an empty folder. Cached by `key`."""

    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            root, layer = Path(scratch, "root"), Path(scratch, "layer.tar")
            root.mkdir()
            fill(root)
            run("tar", "--create", f"--file={layer}", f"--directory={root}", ".")
            config = {
                "architecture": run("dpkg", "--print-architecture").stdout.strip(),
                "os": "linux",
                "config": {"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"], "Cmd": command},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.read_bytes()).hexdigest()}"]},
                "history": [{"created": "2000-01-01T00:00:00Z"}],
            }
            manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}]
            Path(scratch, "config.json").write_text(json.dumps(config))
            Path(scratch, "manifest.json").write_text(json.dumps(manifest))
            with tarfile.open(folder / "image.tar", "w") as archive:
                for member in ("manifest.json", "config.json", layer.name):
                    archive.add(Path(scratch, member), member)

    return made_once(tools_directory() / "images" / key, make) / "image.tar"


def digest(source: Path, *names: str) -> str:
    """Changes whenever one of these files does, or one in these folders."""
    total, paths = hashlib.sha256(), (source / name for name in names)
    for file in sorted(file for path in paths for file in (path, *path.rglob("*"))):
        if file.is_file() and "__pycache__" not in file.parts:
            total.update(bytes(file.relative_to(source)) + hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()[:12]


def product_tag(source: Path = CHECKOUT) -> str:
    included = re.findall("^!(.+)", (source / ".dockerignore").read_text(), re.MULTILINE)
    return digest(source, "Dockerfile", *included)


def build_product(archive: Path | None = None, source: Path = CHECKOUT) -> str:
    """Build the Dockerfile, as far as its layers are not cached, and give the image's tag."""
    tag = product_tag(source)
    image = f"{PRODUCT}:{tag}"
    with _buildah() as (buildah, scratch):
        if buildah.run("inspect", "--type=image", BASE, check=False).returncode:
            buildah.run("pull", _policy(), f"docker-archive:{_base()}", timeout=debian.SLOW)
        if buildah.run("inspect", "--type=image", image, check=False).returncode:
            (scratch / "pip.conf").write_text(_pip_settings())
            volumes = (f"--volume={_CERTIFICATES}:{_CERTIFICATES}:ro", f"--volume={scratch}/pip.conf:/etc/pip.conf:ro")
            options = ("--isolation=chroot", "--layers", "--pull-never", f"--tag={image}", _policy(), *volumes)
            buildah.run("build", *options, source, timeout=debian.SLOW)
        if archive:
            archive.unlink(missing_ok=True)
            buildah.run("push", _policy(), image, f"docker-archive:{archive}:{image}", timeout=debian.SLOW)
    return tag


@contextmanager
def _buildah() -> Iterator[tuple[Shell, Path]]:
    """buildah on the cache of layers in `.tools/`, and a scratch folder. Builds take turns, so they share layers."""
    store = _base().with_name("layers")
    store.mkdir(exist_ok=True)
    with (store / "build.lock").open("w") as lock, tempfile.TemporaryDirectory() as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with Sandbox(Path(scratch, "sandbox.log"), online=True) as sandbox:
            # It writes to these whatever it is told. /etc/resolv.conf may be a link into /run.
            sandbox.shell.script("""
                resolver=$(realpath /etc/resolv.conf); settings=$(cat "$resolver")
                for folder in /run /var/lib /var/tmp; do mount -t tmpfs none $folder; done
                [ -e "$resolver" ] || { mkdir -p "${resolver%/*}"; echo "$settings" >"$resolver"; }
            """)
            # It starts itself again without LD_LIBRARY_PATH, so its libraries must be in the usual place.
            layers = f"lowerdir={debian.programs()}{debian.LIBRARIES}:{debian.LIBRARIES}"
            sandbox.shell.run("mount", "--types=overlay", f"--options={layers}", "none", debian.LIBRARIES)
            options = (f"--root={store}", "--runroot=/run/buildah", "--storage-driver=overlay")
            yield Shell([*sandbox.shell.enter, "buildah", *options]), Path(scratch)


def _policy() -> str:
    return f"--signature-policy={debian.programs()}/etc/containers/policy.json"


def _pip_settings() -> str:
    """The host's package index and certificates, for pip in the build."""
    settings = run(sys.executable, "-m", "pip", "config", "list").stdout
    indexes = re.findall(r"\.index-url='(.+)'", settings)
    return "\n".join(
        ["[global]", f"cert = {_CERTIFICATES}/ca-certificates.crt", *(f"index-url = {url}" for url in indexes[:1])]
    )
