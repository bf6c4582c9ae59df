"""Lists whose documents are encoded on request, and so are bounded in bytes and in the caller's share of time."""

from collections.abc import Callable, Iterator

from fastapi import Response

from registry.schema.pages import within_page
from registry.web.context import RequestContext
from registry.web.responses import Paging, page_of_encoded


async def paced_page(
    context: RequestContext, paging: Paging, documents: Callable[[], Iterator[tuple[str, bytes]]]
) -> Response:
    """`documents` is called once it is the caller's turn, and gives each with its key, from after `continue`."""

    def read() -> Response:
        items, continue_ = within_page(documents(), paging.limit)
        return page_of_encoded(items, context.core.fleet.revision, continue_)

    return await context.core.fair_queue.run(context.user.actor, read)
