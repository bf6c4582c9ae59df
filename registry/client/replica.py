"""The path and names that `cache_store` had in 0.1.0."""

from registry.client.cache_store import Change, Snapshot
from registry.client.cache_store import Store as Replica

__all__ = ["Change", "Replica", "Snapshot"]
