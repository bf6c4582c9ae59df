"""The fleet as code."""

from functools import partial
from typing import Annotated

from fastapi import Query, Response

from registry.schema.base import Page
from registry.schema.fleet_documents import API_VERSION, MAX_SYNC_BYTES, Document, SyncRequest, SyncResult
from registry.schema.names import DnsLabel
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi.examples import page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Fleet as code")

_DOCUMENT = {
    "apiVersion": API_VERSION,
    "kind": "Placement",
    "metadata": {"name": "search", "namespace": "shop"},
    "spec": {"labelSelector": "env=prod"},
}
_REQUEST = {"documents": [_DOCUMENT], "source": "git.example.com/platform/fleet", "dryRun": True}
_RESULT = {"changes": [{"kind": "Placement", "key": "shop/search", "action": "Create"}], "unchanged": 0}


class Export(Paging):
    namespace: DnsLabel | None = None
    """Only this namespace's quota, placements, works and job pools."""
    secrets: bool = False
    """Include Secrets' values, in the works that the caller may write."""


@router.get("/v1/documents", response_model=Page[Document], **operation("viewer", example=page_of(_DOCUMENT)))
async def export_documents(context: Context, wanted: Annotated[Export, Query()]) -> Response:
    """What the caller may see of the fleet, as documents, kind by kind."""
    scan = context.registry.exporter.scan
    return await fair_page(
        context, wanted, partial(scan, wanted.namespace, wanted.continue_, context.user, secrets=wanted.secrets)
    )


@router.post(
    "/v1/documents:sync",
    response_model=SyncResult,
    **operation("scheduler", body=_REQUEST, example=_RESULT, errors=(404, 409, 412), max_body=MAX_SYNC_BYTES),
)
async def sync_documents(context: Context, request: SyncRequest) -> Response:
    """Make the objects match the documents. All are checked before any is written, each as its own route would."""
    return reply(await context.registry.syncer.sync(request, context.user))
