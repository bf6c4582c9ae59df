"""Events, as a call. It is also a method of both clients."""

from datetime import datetime

from registry.client.call import Call, get
from registry.schema.base import Page
from registry.schema.history import Event, EventKind


def list_events(
    *,
    kind: EventKind | None = None,
    namespace: str | None = None,
    name: str | None = None,
    cluster: str | None = None,
    since: datetime | None = None,
    after_revision: int | None = None,
) -> Call[Page[Event]]:
    """Newest first. To follow them, pass each result's `revision` as the next `after_revision`."""
    call = get("/v1/events", Page[Event], kind=kind, namespace=namespace, name=name, cluster=cluster)
    return call.where(since=since and since.isoformat(), after_revision=after_revision, min_revision=after_revision)
