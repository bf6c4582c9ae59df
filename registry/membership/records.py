"""How join tokens and signed reports are stored."""

from datetime import datetime

from registry.fleet.view import Kind, Record
from registry.schema.access import JoinToken

SIGNED_REPORT = "SignedReport"
"""The kind of blob that holds each member's last report, by name."""


class JoinTokenRecord(Record):
    id: str
    secret_hash: str
    cluster_set: str
    labels: dict[str, str]
    auto_approve: bool
    uses_left: int
    rejoin: str | None
    expires_at: datetime
    created_by: str | None = None

    def to_wire(self) -> JoinToken:
        return JoinToken.model_validate(self, from_attributes=True)


JOIN_TOKEN = Kind("JoinToken", JoinTokenRecord)
