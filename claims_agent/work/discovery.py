"""Finds the resource that serves a kind. Hits are cached briefly; misses are not, since a CRD may soon appear."""

import time

from claims_agent.kube.api import KubeApi, Resource

_CACHE_SECONDS = 60.0


class Discovery:
    def __init__(self, kube: KubeApi) -> None:
        self._kube = kube
        self._cache: dict[tuple[str, str], tuple[Resource, float]] = {}

    def find(self, api_version: str, kind: str) -> Resource | None:
        resource, until = self._cache.get((api_version, kind), (None, 0.0))
        if time.monotonic() >= until and (resource := self._kube.discover(api_version, kind)):
            self._cache[api_version, kind] = resource, time.monotonic() + _CACHE_SECONDS
        return resource

    def find_in_any_version(self, group: str, version: str, kind: str) -> Resource | None:
        """Like `find`, but falls back to other versions: an object's original version may no longer be served."""
        if resource := self.find(f"{group}/{version}" if group else version, kind):
            return resource
        for served in self._kube.request("GET", "/apis")["groups"]:
            for each in served["versions"] if served["name"] == group else ():
                if resource := self.find(each["groupVersion"], kind):
                    return resource
        return None
