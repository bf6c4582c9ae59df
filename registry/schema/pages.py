"""Pages of documents that vary so much in size that a count alone would not bound a reply."""

from collections.abc import Callable, Iterator

from registry.schema.limits import MAX_PAGE_BYTES


def within_page(
    keyed: Iterator[tuple[str, bytes]], limit: int | None = None, is_late: Callable[[], bool] = lambda: False
) -> tuple[list[bytes], str | None]:
    """As many documents as a page may hold, and the key to continue after."""
    documents: list[bytes] = []
    size, last = 0, None
    for key, document in keyed:
        if documents and (len(documents) == limit or size + len(document) > MAX_PAGE_BYTES or is_late()):
            return documents, last
        documents.append(document)
        size, last = size + len(document), key
    return documents, None
