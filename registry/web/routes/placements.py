"""Standing placements."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

from fastapi import Query, Response

from registry.scheduling.records import placement_key
from registry.schema.base import Page
from registry.schema.names import DnsLabel
from registry.schema.previews import Preview, SimulationRequest
from registry.schema.standing import DrainPreview, Move, Placement, PlacementSpec, RebalanceRequest
from registry.web.context import Context, IfMatch, RequestContext
from registry.web.dry_run import Options, WriteOptions, delete_or_preview
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Standing placements")

_ALL = "/v1/namespaces/{namespace}/placements"
_ONE = _ALL + "/{name}"

_NAMED = {"name": "web", "namespace": "shop"}
_SPEC = {"labelSelector": "env=prod", "replicas": 100, "requests": {"cpu": "500m"}, "failover": {"afterSeconds": 300}}
_DECISIONS = [{"cluster": "geneva-1", "replicas": 60}, {"cluster": "chicago-2", "replicas": 40}]
_STATUS = {"revision": 41, "satisfied": True, "decisions": _DECISIONS, "rejected": {"LabelMismatch": 6480}}
_PLACEMENT = {**_NAMED, "spec": _SPEC, "status": _STATUS, "createdAt": TIME, "revision": 42}
_MOVE = {**_NAMED, "before": [{"cluster": "paris-1", "replicas": 100}], "after": _DECISIONS, "satisfied": True}
_PREVIEW = {"cluster": "paris-1", "revision": 42, "evictions": [{**_MOVE, "leavesAt": TIME}], "unlisted": 0}


class PutOptions(WriteOptions):
    create_only: bool = False
    """Answer 409 if the placement exists, and leave it as it is."""


@router.get("/v1/placements", response_model=Page[Placement], **operation("viewer", example=page_of(_PLACEMENT)))
async def list_all_placements(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """The placements that the caller may see, by namespace and then by name."""
    return await _list(context, None, paging)


@router.get(_ALL, response_model=Page[Placement], **operation("viewer", example=page_of(_PLACEMENT)))
async def list_placements(context: Context, namespace: DnsLabel, paging: Annotated[Paging, Query()]) -> Response:
    """The placements of one namespace, less those that can use none of the caller's cluster sets."""
    return await _list(context, namespace, paging)


@router.get(_ONE, response_model=Placement, **operation("viewer", example=_PLACEMENT, errors=(404,)))
async def get_placement(context: Context, namespace: str, name: str) -> Response:
    """One placement, with its present decisions in the caller's cluster sets."""
    record = context.registry.placements.read(namespace, name, context.user)
    return reply(record.to_wire(), edited=record.edited)


@router.put(_ONE, response_model=Placement, **operation("scheduler", body=_SPEC, example=_PLACEMENT, errors=(409, 412)))
async def put_placement(
    context: Context,
    namespace: DnsLabel,
    name: DnsLabel,
    spec: PlacementSpec,
    options: Annotated[PutOptions, Query()],
    if_match: IfMatch = None,
) -> Response:
    """Create or replace a placement, decide it and reserve its capacity, all at once. One that cannot be met waits."""
    put = partial(context.registry.placements.put, create_only=options.create_only)
    write = partial(put, namespace, name, spec, context.user, if_match)
    if options.dry_run:
        previews = context.registry.previews
        return reply(await previews.of_write(context.user, write, placement=placement_key(namespace, name)))
    record = await write()
    return reply(record.to_wire(), edited=record.edited)


@router.delete(_ONE, **operation("scheduler", status=204, errors=(404, 412)))
async def delete_placement(
    context: Context, namespace: str, name: str, options: Options, if_match: IfMatch = None
) -> Response:
    """Delete a placement and free its reserved capacity."""
    write = partial(context.registry.placements.delete, namespace, name, context.user, if_match)
    return await delete_or_preview(context, options, write)


@router.post(
    _ONE + ":rebalance",
    response_model=Move,
    **operation("scheduler", body={"dryRun": True}, example=_MOVE, errors=(404, 412)),
)
async def rebalance_placement(
    context: Context, namespace: str, name: str, request: RebalanceRequest, if_match: IfMatch = None
) -> Response:
    """Decide a placement as if it were new. If that cannot be met, nothing moves."""
    placements = context.registry.placements
    return reply(await placements.rebalance(namespace, name, context.user, if_match, dry_run=request.dry_run))


@router.get(
    "/v1/clusters/{name}/drain-preview",
    response_model=DrainPreview,
    **operation("viewer", example=_PREVIEW, errors=(404,)),
)
async def preview_drain(context: Context, name: str) -> Response:
    """What the taint `drain:NoExecute` would do to the placements and works on a cluster. It changes nothing."""
    return reply(await context.registry.drain_previews.preview(name, context.user))


@router.post(
    "/v1/placements:simulate",
    response_model=Preview,
    **operation(
        "viewer",
        body={"lose": "topology.kubernetes.io/region=paris"},
        example={"placements": [_MOVE], "removals": [], "lostClusters": 1},
    ),
)
async def simulate_loss(context: Context, request: SimulationRequest) -> Response:
    """Where the placements would go, and whether they would all fit, if these clusters were gone. It stores nothing."""
    return reply(await context.registry.previews.of_loss(request, context.user))


async def _list(context: RequestContext, namespace: str | None, paging: Paging) -> Response:
    def documents() -> Iterator[tuple[str, bytes]]:
        records = context.registry.placements.scan(namespace, paging.continue_, context.user)
        return ((key, record.to_wire().encode()) for key, record in records)

    return await fair_page(context, paging, documents)
