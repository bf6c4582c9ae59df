"""Read, change, write: the write holds only if nobody else wrote in between, and otherwise it is made anew."""

from collections.abc import Callable
from typing import TypeVar

from registry.client.call import Call
from registry.client.clients import Client
from registry.client.errors import RegistryError

T = TypeVar("T")

_ATTEMPTS = 12


def update(client: Client, read: Call[T], write: Callable[[T], Call[T]]) -> T:
    from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential  # Loads asyncio.

    def attempt() -> T:
        current = client.exchange(read)
        return client.send(write(current.value).if_match(current.etag))

    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, RegistryError) and error.status == 412),
        wait=wait_random_exponential(multiplier=0.02, max=1),
        stop=stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )(attempt)
