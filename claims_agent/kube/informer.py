"""An informer: lists one kind of object, then watches it, to keep an in-memory cache up to date.

It differs from client-go's in three ways. The cache holds only what `transform` keeps of each object, which bounds
memory in large clusters. There is one callback with no arguments, in place of event handlers: consumers read
`snapshot()` and compare. And a kind may be optional, for CRDs that come and go.

The cache is replaced only by a complete list, so a consumer never mistakes a partial list for deletions. While the API
server is unavailable, the last contents stay. A watch resumes from the last resourceVersion; after a 410, any other
error response but 429, or two lost connections in a row, the informer lists again.
"""

import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import structlog

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi, Object, Resource, key_of
from claims_agent.workers import StopSignal, Workers

WATCH_SECONDS = 40.0
_ABSENT_SECONDS = 1.5
_FORBIDDEN_SECONDS = 30.0
_MAX_BACKOFF_SECONDS = 2.0

log = structlog.get_logger()
ItemT = TypeVar("ItemT")


class Informer(Generic[ItemT]):
    """Caches `transform(object)` by `name` or `namespace/name`. An object that transforms to None is left out.

    `on_change` is called on the informer's thread, after each list and each change of a cached value. It should only
    set an event. Of several `versions`, the first that is served is used. An `optional` kind counts as empty while it
    is not served or may not be read.
    """

    def __init__(
        self,
        api: KubeApi,
        versions: Resource | Sequence[Resource],
        transform: Callable[[Object], ItemT | None],
        on_change: Callable[[], object] = lambda: None,
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        optional: bool = False,
        watch_seconds: float = WATCH_SECONDS,
    ) -> None:
        self.has_synced = threading.Event()
        """Set once the first list is complete."""
        self.resource: Resource | None = None
        """The version in use; None while an optional kind is absent."""
        self.forbidden = False
        """Whether an optional kind is absent because it may not be read."""
        self._api = api
        self._versions = [versions] if isinstance(versions, Resource) else versions
        self._transform = transform
        self._on_change = on_change
        self._namespace = namespace
        self._selectors = {"labelSelector": label_selector, "fieldSelector": field_selector}
        self._optional = optional
        self._watch_seconds = watch_seconds
        self._items: dict[str, ItemT] = {}
        self._resource_version: str | None = None
        self._disconnected = False

    def start(self, workers: Workers) -> None:
        workers.repeat(f"watch {self._versions[0].plural}", lambda: self._step(workers.stop), _MAX_BACKOFF_SECONDS)

    def snapshot(self) -> dict[str, ItemT]:
        return self._items.copy()

    def _step(self, stop: StopSignal) -> None:
        if self.resource and self._resource_version:
            self._watch(self.resource, stop)
            return
        unavailable = self._try_list(stop)
        if unavailable and (self.resource or not self.has_synced.is_set()):
            # An API server that is starting returns 403 or 404 for kinds that it will soon serve. Ask again once it is
            # ready.
            self._api.check_ready()
            if unavailable := self._try_list(stop):
                log.info("kind unavailable", kind=self._versions[0].kind, error=str(unavailable))
                self.forbidden = unavailable.status == 403
                self._replace(None, {}, None)
        if unavailable:
            stop.sleep(_FORBIDDEN_SECONDS if unavailable.status == 403 else _ABSENT_SECONDS)

    def _try_list(self, stop: StopSignal) -> KubeError | None:
        """List the kind. Returns the error if the kind is optional, and is not served or may not be read."""
        try:
            self._list(stop)
        except KubeError as error:
            if self._optional and error.status in (403, 404):
                return error
            raise
        return None

    def _list(self, stop: StopSignal) -> None:
        for resource in self._versions:
            try:
                return self._list_version(resource, stop)
            except KubeError as error:
                if error.status != 404 or resource is self._versions[-1]:
                    raise
        return None

    def _list_version(self, resource: Resource, stop: StopSignal) -> None:
        items, resource_version = {}, None
        for page in self._api.pages(resource, self._namespace, **self._selectors):
            stop.check()
            resource_version = page["metadata"]["resourceVersion"]
            # Popped, so that this page is freed before the next is parsed.
            for item in page.pop("items") or ():
                if (value := self._transform(item)) is not None:
                    items[key_of(item)] = value
        self._replace(resource, items, resource_version)

    def _replace(self, resource: Resource | None, items: dict[str, ItemT], resource_version: str | None) -> None:
        self.resource, self._items, self._resource_version = resource, items, resource_version
        self._disconnected = False
        self.has_synced.set()
        self._on_change()

    def _watch(self, resource: Resource, stop: StopSignal) -> None:
        seconds = max(1, round(self._watch_seconds * random.uniform(0.75, 1)))
        params = {"resourceVersion": self._resource_version, "timeoutSeconds": seconds, "allowWatchBookmarks": "true"}
        # The server ends a healthy watch after `seconds`, so a longer silence is a dead connection.
        api, started = self._api.within(self._watch_seconds * 1.25), time.monotonic()
        try:
            for event in api.watch(resource.path(self._namespace), {**params, **self._selectors}, stop):
                self._apply(event["type"], event["object"])
                self._disconnected = False
            self._disconnected = False
        except KubeError as error:
            # Two lost connections in a row mean an outage, so list again. If the server was restored from a backup, a
            # watch from a resourceVersion that it has not reached would get no error and no events.
            if error.status not in (0, 429) or (error.status == 0 and self._disconnected):
                self._resource_version = None
            self._disconnected = self._disconnected or error.status == 0
            if error.status != 410:
                raise
        stop.sleep(max(0.0, started + 0.5 - time.monotonic()))

    def _apply(self, change: str, item: Object) -> None:
        if change != "BOOKMARK":
            key, value = key_of(item), None if change == "DELETED" else self._transform(item)
            if value != self._items.get(key):
                if value is None:
                    del self._items[key]
                else:
                    self._items[key] = value
                self._on_change()
        self._resource_version = item["metadata"]["resourceVersion"]
