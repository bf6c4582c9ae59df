"""Loopback ports for test servers."""

import contextlib
import fcntl
import os
import random
import socket
import tempfile
import threading
from functools import cache
from pathlib import Path

PORTS = range(15000, 32000)  # Below the ephemeral range, so that no outgoing connection takes one during a restart.

_lock = threading.Lock()
_ports_taken: set[int] = set()


def free_port() -> int:
    """A loopback port that no other test run is given for as long as this process lives."""
    with _lock:
        for port in random.SystemRandom().sample(PORTS, 500):
            if port in _ports_taken:
                continue
            with contextlib.suppress(OSError), socket.socket() as probe:
                fcntl.lockf(_port_ledger(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)  # One byte stands for one port.
                probe.bind(("127.0.0.1", port))
                _ports_taken.add(port)
                return port
    raise OSError("no free port")


@cache
def _port_ledger() -> int:
    path = Path(tempfile.gettempdir(), f"cluster-registry-ports-{os.getuid()}")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
