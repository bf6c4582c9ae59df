"""Namespace quotas."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Query, Response

from registry.schema.base import Page
from registry.schema.names import DnsLabel
from registry.schema.quotas import Quota, QuotaSpec
from registry.web.context import Context, IfMatch
from registry.web.guard import guarded_router
from registry.web.openapi.examples import page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Quotas")

_ONE = "/v1/namespaces/{namespace}/quota"

_SPEC = {"hard": {"cpu": "200", "memory": "800Gi"}}
_QUOTA = {"namespace": "shop", "spec": _SPEC, "status": {"used": {"cpu": "50", "memory": "100Gi"}}, "revision": 42}


@router.get("/v1/quotas", response_model=Page[Quota], **operation("viewer", example=page_of(_QUOTA)))
async def list_quotas(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """The quotas of the namespaces that the caller may see."""
    quotas, user = context.registry.quotas, context.user

    def documents() -> Iterator[tuple[str, bytes]]:
        return ((key, quotas.to_wire(record, user).encode()) for key, record in quotas.scan(paging.continue_, user))

    return await fair_page(context, paging, documents)


@router.get(_ONE, response_model=Quota, **operation("viewer", example=_QUOTA, errors=(404,)))
async def get_quota(context: Context, namespace: str) -> Response:
    """A namespace's quota, and how much of it is in use."""
    record = context.registry.quotas.get(namespace, context.user)
    return reply(context.registry.quotas.to_wire(record, context.user), edited=record.revision)


@router.put(_ONE, response_model=Quota, **operation("admin", body=_SPEC, example=_QUOTA, errors=(412,)))
async def put_quota(context: Context, namespace: DnsLabel, spec: QuotaSpec, if_match: IfMatch = None) -> Response:
    """Bound what a namespace reserves. A quota below what is in use stops growth, and evicts nothing."""
    record = await context.registry.quotas.put(namespace, spec, context.user, if_match)
    return reply(context.registry.quotas.to_wire(record, context.user), edited=record.revision)


@router.delete(_ONE, **operation("admin", status=204, errors=(404, 412)))
async def delete_quota(context: Context, namespace: str, if_match: IfMatch = None) -> None:
    """Let a namespace reserve without bound."""
    await context.registry.quotas.delete(namespace, context.user, if_match)
