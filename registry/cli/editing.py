"""Read-modify-write with optimistic concurrency: the write sends If-Match, and a conflict retries from the read."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from registry.client import calls
from registry.client.call import Call, Reply
from registry.client.clients import Client
from registry.client.errors import RegistryError
from registry.schema.clusters import Cluster, ClusterPatch

if TYPE_CHECKING:
    from registry.cli.previews import Review

T = TypeVar("T")

_ATTEMPTS = 12


def find(client: Client, read: Call[T]) -> Reply[T] | None:
    try:
        return client.exchange(read)
    except RegistryError as error:
        if error.status != 404:
            raise
        return None


def edit_cluster(
    client: Client, name: str, patch_for: Callable[[Cluster], ClusterPatch], review: Review | None = None
) -> Cluster:
    return update(client, calls.get_cluster(name), lambda old: calls.patch_cluster(name, patch_for(old)), review)


def update(client: Client, read: Call[T], write: Callable[[T], Call[T]], review: Review | None = None) -> T:
    from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential  # Loads asyncio.

    def attempt() -> T:
        current = client.exchange(read)
        call = write(current.value).if_match(current.etag)
        if review:
            review.write(call)
        return client.send(call)

    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, RegistryError) and error.status == 412),
        wait=wait_random_exponential(multiplier=0.02, max=1),
        stop=stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )(attempt)
