"""The audit trail."""

from functools import partial
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from registry.schema.access import AuditEntry
from registry.schema.base import Page
from registry.store.audit import read_trail
from registry.web.context import Context
from registry.web.guard import guarded_router
from registry.web.openapi.examples import TIME, page_of
from registry.web.openapi.operations import operation
from registry.web.requests import parse_revision
from registry.web.responses import page
from registry.web.since import Recent

router = guarded_router("Access")

_Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=512)]
_ENTRY = {
    "revision": 41,
    "time": TIME,
    "actor": "token:admin:2c26b46b68ffc68f",
    "action": "patch",
    "kind": "Cluster",
    "name": "geneva-1",
    "detail": "label env=prod, taint maintenance:NoSchedule",
}


class AuditFilter(Recent):
    kind: _Text | None = None
    name: _Text | None = None
    """Of the object; `namespace/name` for one in a namespace."""
    actor: _Text | None = None


@router.get("/v1/audit", response_model=Page[AuditEntry], **operation("owner", example=page_of(_ENTRY)))
async def read_audit_trail(context: Context, wanted: Annotated[AuditFilter, Query()]) -> Response:
    """Who changed what, newest first. Reports and heartbeats are not in it."""
    fleet = context.core.fleet
    revision = fleet.revision
    equal = wanted.model_dump(include={"kind", "name", "actor"}, exclude_none=True)
    before = parse_revision("continue", wanted.continue_) if wanted.continue_ else revision + 1
    read = partial(read_trail, equal=equal, before=before, limit=wanted.limit + 1, since=wanted.since_seconds)
    entries = await context.core.fair_queue.run_serially(
        f"SQL of {context.user.actor}", lambda: fleet.database.read(read)
    )
    return page(((str(entry.revision), entry) for entry in entries), wanted, revision)
