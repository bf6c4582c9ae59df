"""What the routes that take `?dryRun=true` share."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Query, Response

from registry.fleet.dry_run import DryRun
from registry.schema.base import Input
from registry.web.context import RequestContext
from registry.web.responses import reply


class WriteOptions(Input):
    dry_run: bool = False
    """Store nothing, and answer 200 with a `Preview` of what would follow."""


Options = Annotated[WriteOptions, Query()]


async def delete_or_preview(
    context: RequestContext, options: WriteOptions, delete: Callable[[DryRun | None], Awaitable[None]]
) -> Response:
    if options.dry_run:
        return reply(await context.registry.previews.of_write(context.user, delete))
    await delete(None)
    return Response(status_code=204)
