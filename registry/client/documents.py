"""Exports and syncs, as calls. Each is also a method of both clients."""

from registry.client.call import Call, get, write
from registry.schema.base import Page
from registry.schema.fleet_documents import Document, SyncRequest, SyncResult


def export_documents(namespace: str | None = None, *, secrets: bool = False) -> Call[Page[Document]]:
    return get("/v1/documents", Page[Document], namespace=namespace, secrets=secrets)


def sync_documents(request: SyncRequest) -> Call[SyncResult]:
    return write("POST", "/v1/documents:sync", SyncResult, request)
