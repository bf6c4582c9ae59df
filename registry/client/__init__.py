"""A typed client for the registry. docs/client.md is its manual.

Names are imported on first use, so that the agent, which needs few of them, stays small.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from registry.client.cache import AsyncCache as AsyncCache
    from registry.client.cache import Cache as Cache
    from registry.client.cache_store import Change as Change
    from registry.client.cache_store import Snapshot as Snapshot
    from registry.client.call import Call as Call
    from registry.client.call import Collection as Collection
    from registry.client.clients import AsyncClient as AsyncClient
    from registry.client.clients import Client as Client
    from registry.client.errors import RegistryError as RegistryError
    from registry.client.errors import RegistryUnreachable as RegistryUnreachable
    from registry.client.errors import VerificationError as VerificationError
    from registry.client.verification import verify_identity as verify_identity
    from registry.client.verification import verify_report as verify_report
    from registry.client.verification import verify_workload as verify_workload

_EXPORTS = {
    "cache": ("AsyncCache", "Cache"),
    "call": ("Call", "Collection"),
    "clients": ("AsyncClient", "Client"),
    "errors": ("RegistryError", "RegistryUnreachable", "VerificationError"),
    "cache_store": ("Change", "Snapshot"),
    "verification": ("verify_identity", "verify_report", "verify_workload"),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
