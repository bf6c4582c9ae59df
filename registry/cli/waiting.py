"""Polls the registry, for commands that wait. A wait may last days, so it survives outages."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from registry.cli.terminal import note
from registry.client.errors import RegistryError

T = TypeVar("T")

_POLL_SECONDS = 0.25


def poll(read: Callable[[], T], seconds: int | None) -> Iterator[T]:
    """Yield results until the timeout, and at least one. After the first, an outage warns once and polling goes on."""
    started, reachable = time.monotonic(), True
    yield read()
    while seconds is None or time.monotonic() - started < seconds:
        time.sleep(_POLL_SECONDS)
        try:
            result = read()
        except RegistryError as error:
            if not error.transient:
                raise
            if reachable:
                note(f"warning: {error}; still waiting")
            reachable = False
        else:
            reachable = True
            yield result
