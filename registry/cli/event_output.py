"""Events as table rows, and the section that ends a `describe`."""

from registry.cli.editing import find
from registry.cli.output import Columns, age, print_section
from registry.client.clients import Client
from registry.client.events import list_events
from registry.schema.history import Event, EventKind

_RECENT = 10


def _age(event: Event) -> str | None:
    return age(event.time) if event.count == 1 else f"{age(event.time)} (x{event.count} since {age(event.first_time)})"


_COLUMNS: Columns[Event] = {"AGE": _age, "REASON": lambda event: event.reason, "MESSAGE": lambda event: event.message}


def print_recent_events(client: Client, kind: EventKind, name: str, namespace: str | None = None) -> None:
    """Oldest first, as kubectl has them. A registry of 0.1.0 has none."""
    if found := find(client, list_events(kind=kind, namespace=namespace, name=name).where(limit=_RECENT)):
        print_section("Events", _COLUMNS, found.value.items[::-1])
