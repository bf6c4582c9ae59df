"""Names the source of a sync, so that every checkout of the same files is the same source."""

import hashlib
import re
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from registry.cli.files import STDIN
from registry.schema.base import printable

STDIN_SOURCE = "standard input"

_MAX_LENGTH = 400
# As in https://user:token@host:443/team/fleet.git and git@host:team/fleet.git.
_REMOTE = re.compile(r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::\d*)?/|(?:[^/]*@)?([^/:]+):(?!//))/*(.+?)(?:\.git)?/*")


def source_of(paths: Sequence[Path], namespace: str | None) -> str:
    """The same files synced into another namespace are another source, or each would prune the other."""
    if any(path == STDIN or path.is_fifo() for path in paths):
        return STDIN_SOURCE
    source = printable(", ".join(sorted({_location(path.expanduser().resolve()) for path in paths})))
    if len(source) > _MAX_LENGTH:
        source = f"{source[:_MAX_LENGTH]}... {hashlib.sha256(source.encode()).hexdigest()[:16]}"
    return f"{source} in {namespace}" if namespace else source


def _location(path: Path) -> str:
    """The repository and the path within it. Outside of one, the host and the absolute path."""
    root = next((each for each in (path, *path.parents) if (each / ".git").exists()), None)
    if root and (remote := _REMOTE.fullmatch(_origin_url(root))):
        return f"{(remote[1] or remote[2]).lower()}/{remote[3]}//{path.relative_to(root).as_posix()}"
    return f"{socket.gethostname()}:{path}"


def _origin_url(root: Path) -> str:
    # In a CI container the checkout often belongs to another user, and git then reads its settings only by name.
    config = root / ".git/config"
    command = [
        "git",
        "-C",
        str(root),
        "config",
        *([f"--file={config}"] if config.exists() else []),
        "remote.origin.url",
    ]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except FileNotFoundError:
        return ""
