"""Which resource serves a kind. Only answers that found one are remembered, and not for long."""

import time

from claims_agent.kube.api import KubeApi, Resource

_REMEMBER_SECONDS = 60.0


class Discovery:
    def __init__(self, kube: KubeApi) -> None:
        self._kube = kube
        self._found: dict[tuple[str, str], tuple[Resource, float]] = {}

    def find(self, api_version: str, kind: str) -> Resource | None:
        resource, until = self._found.get((api_version, kind), (None, 0.0))
        if time.monotonic() >= until and (resource := self._kube.discover(api_version, kind)):
            self._found[api_version, kind] = resource, time.monotonic() + _REMEMBER_SECONDS
        return resource

    def find_in_any_version(self, group: str, version: str, kind: str) -> Resource | None:
        """An object outlives the version in which it was made."""
        if found := self.find(f"{group}/{version}" if group else version, kind):
            return found
        for served in self._kube.request("GET", "/apis")["groups"]:
            for each in served["versions"] if served["name"] == group else ():
                if found := self.find(each["groupVersion"], kind):
                    return found
        return None
