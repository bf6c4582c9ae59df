"""What must not outlast this process, even if it is killed: `reaper.py` is told of each, and removes what is left."""

import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

_lock = threading.Lock()


def scratch_directory(purpose: str) -> Path:
    """A temporary directory that lasts until `remove_scratch`, or else until this process ends."""
    directory = Path(tempfile.mkdtemp(prefix=f"cluster-registry-{purpose}-"))
    tell_reaper(f"+{directory}")
    return directory


def remove_scratch(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    tell_reaper(f"-{directory}")


@cache
def _reaper() -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


def tell_reaper(line: str) -> None:
    with _lock:
        print(line, file=_reaper().stdin, flush=True)
