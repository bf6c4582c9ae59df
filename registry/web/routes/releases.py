"""A work's rollout and history."""

from functools import partial
from typing import Annotated, Any

from fastapi import Path, Query, Response

from registry.schema.base import Input
from registry.schema.rollouts import Promotion, RollbackRequest, WorkHistory, WorkRevisionWithSpec
from registry.schema.works import Work
from registry.web.context import Context, IfMatch
from registry.web.dry_run import Options
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME
from registry.web.openapi.operations import operation
from registry.web.responses import reply
from registry.web.routes.works import EXAMPLE_WORK, WorkView, get_work

router = guarded_router("Works")

_ONE = "/v1/namespaces/{namespace}/works/{name}"
_CHANGES: dict[str, Any] = {"example": EXAMPLE_WORK, "errors": (404, 409)}
_CONDITIONAL: dict[str, Any] = _CHANGES | {"errors": (404, 409, 412)}
_REVISION = {"generation": 40, "author": "token:ci", "time": TIME, "outcome": "Complete", "rolledOut": True}


class RevisionView(Input):
    redact: bool = False
    """Redact Secrets' values even if the caller may write the work."""


@router.post(f"{_ONE}:promote", response_model=Work, **operation("scheduler", body={"generation": 40}, **_CHANGES))
async def promote_work(context: Context, namespace: str, name: str, promotion: Promotion) -> Response:
    """Start the stage that awaits approval."""
    await context.registry.releases.promote(namespace, name, promotion, context.user)
    return await get_work(context, namespace, name, WorkView())


@router.post(f"{_ONE}:pause", response_model=Work, **operation("scheduler", **_CONDITIONAL))
async def pause_work(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Give no more clusters a turn, also with later generations. Moves and changes of share go on."""
    await context.registry.releases.set_paused(namespace, name, context.user, if_match, paused=True)
    return await get_work(context, namespace, name, WorkView())


@router.post(f"{_ONE}:resume", response_model=Work, **operation("scheduler", **_CONDITIONAL))
async def resume_work(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> Response:
    """Resume a paused rollout."""
    await context.registry.releases.set_paused(namespace, name, context.user, if_match, paused=False)
    return await get_work(context, namespace, name, WorkView())


@router.post(
    f"{_ONE}:rollback",
    response_model=Work,
    **operation("scheduler", body={"generation": 32}, **_CONDITIONAL),
)
async def rollback_work(
    context: Context,
    namespace: str,
    name: str,
    options: Options,
    target: RollbackRequest,
    if_match: IfMatch = None,
) -> Response:
    """Bring back an earlier spec, as a new generation that needs no approval or soak."""
    write = partial(context.registry.releases.roll_back, namespace, name, target.generation, context.user, if_match)
    if options.dry_run:
        return reply(await context.registry.previews.of_write(context.user, write))
    await write()
    return await get_work(context, namespace, name, WorkView())


@router.get(
    f"{_ONE}/revisions",
    response_model=WorkHistory,
    **operation("viewer", example={"items": [_REVISION]}, errors=(404,)),
)
async def list_work_revisions(context: Context, namespace: str, name: str) -> Response:
    """The present generation and the 10 before it, newest first. The last good one is listed however old it is."""
    registry = context.registry
    work = registry.works.get(namespace, name, context.user)
    items = [registry.work_serializer.revision(work, each) for each in registry.releases.generations(work)]
    return reply(WorkHistory(items=items))


@router.get(
    f"{_ONE}/revisions/{{generation}}",
    response_model=WorkRevisionWithSpec,
    **operation("viewer", example=_REVISION | {"spec": EXAMPLE_WORK["spec"]}, errors=(404,)),
)
async def get_work_revision(
    context: Context,
    namespace: str,
    name: str,
    generation: Annotated[int, Path(ge=1, lt=2**63)],
    view: Annotated[RevisionView, Query()],
) -> Response:
    """One generation, with its spec. Secrets' values are redacted unless the caller may write the work."""
    registry = context.registry
    work = registry.works.get(namespace, name, context.user)
    past = registry.releases.find(work, generation)
    redacted = view.redact or not work.rights.held_by(context.user)
    return reply(registry.work_serializer.revision_with_spec(work, past, redacted=redacted))
