"""A disk that can be filled: a small tmpfs or, for a user who may not mount one, a limit on the size of files."""

import errno
import resource
from contextlib import contextmanager

from testbed.processes import run


class SmallDisk:
    def __init__(self, directory):
        directory.mkdir()
        self._directory = directory
        self._mounted = not run("mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", directory, check=False).returncode

    def close(self):
        if self._mounted:
            run("umount", "--lazy", self._directory)

    def full(self, process):
        return self._filled() if self._mounted else _no_file_may_grow(process)

    @contextmanager
    def _filled(self):
        ballast = self._directory / "ballast"
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
        yield
        ballast.unlink()


@contextmanager
def _no_file_may_grow(process):
    limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    yield
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
