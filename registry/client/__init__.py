"""A typed client for the registry. docs/client.md is its manual."""

from registry.client.errors import RegistryError, RegistryUnreachable

__all__ = ["RegistryError", "RegistryUnreachable"]
