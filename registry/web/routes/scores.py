"""Published scores."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Query, Response

from registry.schema.base import Page
from registry.schema.names import DnsLabel
from registry.schema.scores import Score, ScoreSpec
from registry.web.context import Context, IfMatch, RequestContext
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.pagination import fair_page
from registry.web.responses import Paging, reply

router = guarded_router("Scores")

_ALL = "/v1/namespaces/{namespace}/scores"
_ONE = _ALL + "/{name}"

_SPEC = {"values": {"geneva-1": 31.5, "chicago-2": 402}, "ttlSeconds": 900}
_STORED = {"updatedAt": TIME, "expiresAt": TIME, "expired": False, "revision": 42}
_SCORE = {"name": "carbon", "namespace": "shop", **_SPEC, **_STORED}


@router.get("/v1/scores", response_model=Page[Score], **operation("viewer", example=page_of(_SCORE)))
async def list_all_scores(context: Context, paging: Annotated[Paging, Query()]) -> Response:
    """The scores that the caller may see, by namespace and then by name."""
    return await _list(context, None, paging)


@router.get(_ALL, response_model=Page[Score], **operation("viewer", example=page_of(_SCORE)))
async def list_scores(context: Context, namespace: DnsLabel, paging: Annotated[Paging, Query()]) -> Response:
    """The scores of one namespace, expired ones too."""
    return await _list(context, namespace, paging)


@router.get(_ONE, response_model=Score, **operation("viewer", example=_SCORE, errors=(404,)))
async def get_score(context: Context, namespace: str, name: str) -> Response:
    """One score, with its values for the clusters that the caller may see."""
    score = context.registry.scores.read(namespace, name, context.user)
    return reply(score, edited=score.revision)


@router.put(_ONE, response_model=Score, **operation("scheduler", body=_SPEC, example=_SCORE, errors=(409, 412)))
async def put_score(
    context: Context, namespace: DnsLabel, name: DnsLabel, spec: ScoreSpec, if_match: IfMatch = None
) -> Response:
    """Create or replace a score. A token limited to cluster sets stores values only for their clusters."""
    score = await context.registry.scores.put(namespace, name, spec, context.user, if_match)
    return reply(score, edited=score.revision)


@router.delete(_ONE, **operation("scheduler", status=204, errors=(404, 412)))
async def delete_score(context: Context, namespace: str, name: str, if_match: IfMatch = None) -> None:
    """Delete a score. Placements that prefer it stay where they are."""
    await context.registry.scores.delete(namespace, name, context.user, if_match)


async def _list(context: RequestContext, namespace: str | None, paging: Paging) -> Response:
    def documents() -> Iterator[tuple[str, bytes]]:
        scores = context.registry.scores.scan(namespace, paging.continue_, context.user)
        return ((key, score.encode()) for key, score in scores)

    return await fair_page(context, paging, documents)
