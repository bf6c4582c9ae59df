"""The query parameters of a list that is in order of time."""

from registry.schema.base import Time
from registry.web.responses import Paging


class Recent(Paging):
    since: Time | None = None
    """Only those from this time on, in RFC 3339."""

    @property
    def since_seconds(self) -> float | None:
        return self.since.timestamp() if self.since else None
