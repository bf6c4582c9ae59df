"""A cache of the cluster set's services, kept up to date by listing and then long-polling the registry.

Like an informer's, it changes only on a complete list or an event. An error never empties it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import structlog

from claims_agent.feature_context import FeatureContext
from registry.client.agent_connection import read_reply
from registry.client.errors import RegistryError
from registry.schema import service_exchange as exchange
from registry.schema.service_exchange import Imports, Slice
from registry.schema.services import MultiClusterService

_DEBOUNCE_SECONDS = 0.05

log = structlog.get_logger()


@dataclass(frozen=True, eq=False)
class ImportedService:
    """One service as the registry has it. Its slices may arrive before it does."""

    service: MultiClusterService | None = None
    slices: Mapping[tuple[str, str], Slice] = field(default_factory=dict)
    """The other members' slices, by cluster and name."""


def with_changes(known: Mapping[str, ImportedService], changes: Imports) -> dict[str, ImportedService]:
    """Apply changes to a copy. Unchanged entries stay the same objects, which is how changes are detected."""
    result = dict(known)
    for key, service in changes.services.items():
        result[key] = replace(result.get(key, ImportedService()), service=service)
    for key, slice_ in changes.slices.items():
        namespace, name, cluster, slice_name = key.split("/")
        old = result.get(f"{namespace}/{name}", ImportedService())
        slices = {**old.slices, (cluster, slice_name): slice_}
        result[f"{namespace}/{name}"] = replace(old, slices={at: each for at, each in slices.items() if each})
    return {key: each for key, each in result.items() if each.service or each.slices}


class ImportCache:
    def __init__(self, context: FeatureContext, on_change: Callable[[], None], on_relist: Callable[[], None]) -> None:
        self.imported: dict[str, ImportedService] | None = None
        """By `namespace/name`; None until the first list is complete. Replaced whole, so other threads need no lock."""
        self._context = context
        self._on_change = on_change
        self._on_relist = on_relist
        self._revision: int | None = None
        self._recovering = False
        self._withdrawn: set[str] = set()

    def start(self) -> None:
        self._context.workers.repeat("follow imports", self._step)

    def may_return(self, key: str) -> bool:
        """Whether a missing service may come back: nobody withdrew it, and a restored registry is recovering."""
        return self._recovering and key not in self._withdrawn

    def _step(self) -> None:
        if self.imported is None or self._revision is None:
            self._list()
            return
        try:
            self._poll(self.imported)
        except RegistryError as error:
            if error.status != 410:
                raise
            self._revision = None
            self._on_relist()  # The registry may have been restored to before this cluster's exports.
        self._context.stop.sleep(_DEBOUNCE_SECONDS)

    def _list(self) -> None:
        first = page = self._get(exchange.IMPORTS_PATH, {})
        imported = with_changes({}, page)
        while page.continue_:
            page = self._get(exchange.IMPORTS_PATH, {"continue": page.continue_, "minRevision": page.revision})
            imported = with_changes(imported, page)
        self._recovering, self._withdrawn = first.recovering or page.recovering, set()
        self.imported, self._revision = imported, first.revision
        log.info("listed imports", services=len(imported))
        self._on_change()

    def _poll(self, imported: Mapping[str, ImportedService]) -> None:
        wait = exchange.MAX_WAIT_SECONDS
        changes = self._get(exchange.IMPORT_CHANGES_PATH, {"since": self._revision, "waitSeconds": wait}, wait)
        if changes.recovering:
            self._withdrawn |= {key for key, service in changes.services.items() if service is None}
        if changes.services or changes.slices:
            self.imported = with_changes(imported, changes)
            log.info("imports changed", services=len(changes.services), slices=len(changes.slices))
            self._on_change()
        if self._recovering and not changes.recovering:
            self._recovering = False
            self._on_change()
        self._revision = changes.revision

    def _get(self, path: str, params: Mapping[str, object], wait_seconds: float = 0) -> Imports:
        return read_reply(self._context.call("GET", path, params=params, wait_seconds=wait_seconds), Imports)
