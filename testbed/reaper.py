"""Cleans up after a process that died without doing so itself.

Reads lines of `+ITEM` and `-ITEM` from its parent, where an item is a process group or a directory. The pipe closes
however the parent ends, and whatever is still listed then is killed or removed.
"""

import contextlib
import os
import shutil
import signal
import sys


def main() -> None:
    items: set[str] = set()
    for line in sys.stdin:
        (items.add if line[0] == "+" else items.discard)(line[1:-1])
    for group in filter(str.isdigit, items):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(int(group), signal.SIGKILL)
    for directory in filter(os.path.isabs, items):
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
