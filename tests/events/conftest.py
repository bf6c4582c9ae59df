import pytest

from testbed.http import checked
from tests.scheduling.conftest import Scene


class History(Scene):
    def events(self, http=None, **filters):
        """Oldest first, once the scheduler has nothing left to do."""
        self.settle()
        return checked((http or self.http).get("/v1/events", params=filters)).json()["items"][::-1]

    def reasons(self, http=None, **filters):
        return [event["reason"] for event in self.events(http, **filters)]

    def moves(self, name="web", http=None):
        """The messages of the moves since the last call."""
        events = self.events(http, kind="Placement", name=name, afterRevision=getattr(self, "_seen", 0))
        self._seen = self.api.core.fleet.revision
        return [event["message"] for event in events if event["cluster"] and event["reason"] != "Created"]

    def tidy(self):
        self.api.on_loop(self.api.registry.event_retention.enforce)


@pytest.fixture
def history(sqlite_api):
    return History(sqlite_api)


@pytest.fixture
def stored_history(api):
    """On each database in turn."""
    return History(api)
