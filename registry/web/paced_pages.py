"""Lists whose documents are encoded on request, and so are bounded in bytes and in the caller's share of time."""

from collections.abc import Callable, Iterator

from fastapi import Response

from registry.schema.pages import within_page
from registry.web.replies import Paging, page_of_encoded
from registry.web.visit import Visit


async def paced_page(visit: Visit, paging: Paging, documents: Callable[[], Iterator[tuple[str, bytes]]]) -> Response:
    """`documents` is called once it is the caller's turn, and gives each with its key, from after `continue`."""

    def read() -> Response:
        items, continue_ = within_page(documents(), paging.limit)
        return page_of_encoded(items, visit.core.fleet.revision, continue_)

    return await visit.core.pacer.run(visit.user.actor, read)
