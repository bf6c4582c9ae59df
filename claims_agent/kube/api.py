"""A client for any Kubernetes resource as plain JSON. The official typed models would take too much memory."""

import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote, urlencode

import orjson
import tenacity
import urllib3

from claims_agent.errors import KubeError
from claims_agent.kube.kubeconfig import ConfigurationSource
from claims_agent.kube.transport import Transport
from claims_agent.workers import StopSignal

FIELD_MANAGER = "claims-agent"
PAGE_SIZE = 250
_LIST_SECONDS = 60.0
_APPLY = "application/apply-patch+yaml"
_UNSAFE_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

Object = dict[str, Any]
Params = Mapping[str, str | int | None]


@dataclass(frozen=True)
class Resource:
    api_version: str
    """Such as `v1` or `apps/v1`."""
    plural: str
    kind: str
    namespaced: bool = True
    page_size: int | None = field(default=None, compare=False)
    """Smaller than the default for a kind whose objects are large, since parsed pages make the agent's peak memory."""

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        steps = ["namespaces", namespace] if self.namespaced and namespace else []
        steps += [self.plural] if name is None else [self.plural, name]
        if any(step in ("", ".", "..") for step in steps):
            raise KubeError(422, f"{name!r} in {namespace!r} cannot name an object", "Invalid")
        return "/".join([_group_path(self.api_version), *(quote(step, safe="") for step in steps)])

    def new(self, name: str, namespace: str | None = None, **fields: Any) -> Object:
        metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}


def key_of(item: Object) -> str:
    """`namespace/name`, or the name alone for an object that has no namespace."""
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else str(metadata["name"])


def _group_path(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


NAMESPACES = Resource("v1", "namespaces", "Namespace", namespaced=False)
NODES = Resource("v1", "nodes", "Node", namespaced=False, page_size=50)
PODS = Resource("v1", "pods", "Pod")
SECRETS = Resource("v1", "secrets", "Secret")


@dataclass(frozen=True)
class KubeApi:
    """Thread-safe. Every failure is a `KubeError`."""

    transport: Transport
    timeout: float = 10.0
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def connect(cls, kubeconfig: Path | None, context: str | None = None) -> Self:
        """Raises `AgentError` for a configuration that cannot be used. Nothing is sent yet."""
        return cls(Transport(ConfigurationSource(kubeconfig, context).load))

    def impersonating(self, user: str) -> Self:
        """Return a client that impersonates a user, such as `system:serviceaccount:NAMESPACE:NAME`."""
        return replace(self, headers={"Impersonate-User": user})

    def within(self, seconds: float) -> Self:
        """Return a client with another timeout."""
        return replace(self, timeout=seconds)

    def get(self, resource: Resource, name: str, namespace: str | None = None) -> Object | None:
        """None when there is no such object."""
        return self._unless_missing("GET", resource.path(namespace, name))

    def pages(self, resource: Resource, namespace: str | None = None, **params: str | None) -> Iterator[Object]:
        """One consistent list, a page at a time. `params` are query parameters, such as `labelSelector`."""
        api, token, limit = self.within(_LIST_SECONDS), None, min(resource.page_size or PAGE_SIZE, PAGE_SIZE)
        while True:
            page = api.request("GET", resource.path(namespace), {**params, "limit": limit, "continue": token})
            token = page["metadata"].get("continue")
            yield page
            if not token:
                return

    def list(self, resource: Resource, namespace: str | None = None, **params: str | None) -> Iterator[Object]:
        for page in self.pages(resource, namespace, **params):
            yield from page["items"] or ()

    def create(self, resource: Resource, body: Object) -> Object:
        return self.request("POST", resource.path(body["metadata"].get("namespace")), body=body)

    def update(self, resource: Resource, body: Object) -> Object:
        """Replace the object. A 409 says that it changed since the `resourceVersion` in `body`."""
        return self.request("PUT", _path_of(resource, body), body=body)

    def apply(
        self,
        resource: Resource,
        body: Object,
        *,
        manager: str = FIELD_MANAGER,
        force: bool = True,
        status: bool = False,
        dry_run: bool = False,
    ) -> Object:
        """Server-side apply, to the object or to its status."""
        params = {"fieldManager": manager, "force": str(force).lower(), "dryRun": "All" if dry_run else None}
        path = _path_of(resource, body) + ("/status" if status else "")
        return self.request("PATCH", path, params, body, _APPLY)

    def patch(
        self,
        resource: Resource,
        name: str,
        patch: object,
        namespace: str | None = None,
        *,
        form: Literal["merge", "json", "strategic-merge"] = "merge",
        status: bool = False,
    ) -> Object:
        path = resource.path(namespace, name) + ("/status" if status else "")
        return self.request("PATCH", path, body=patch, content_type=f"application/{form}-patch+json")

    def delete(self, resource: Resource, name: str, namespace: str | None = None, *, uid: str | None = None) -> bool:
        """Delete with background propagation, and return whether the object existed. `uid` is a precondition."""
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        return self._unless_missing("DELETE", resource.path(namespace, name), options) is not None

    def discover(self, api_version: str, kind: str) -> Resource | None:
        """Return the resource that serves a kind, or None. Not cached."""
        served = self._unless_missing("GET", _group_path(api_version)) or {}
        for entry in served.get("resources") or ():
            if entry["kind"] == kind and "/" not in entry["name"]:
                return Resource(api_version, entry["name"], kind, entry["namespaced"])
        return None

    def check_ready(self) -> None:
        with self._open("GET", "/readyz") as response:
            response.read()

    def watch(self, path: str, params: Params, stop: StopSignal) -> Iterator[Object]:
        """Yield the events of one watch request, until `stop`. Fails if nothing arrives within the timeout."""
        with (
            self._open("GET", path, {**params, "watch": "true"}) as response,
            stop.on_stop(lambda: _interrupt(response)),
        ):
            assert isinstance(response, urllib3.HTTPResponse)
            for line in response:
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise KubeError.from_reply(event["object"].get("code", 500), orjson.dumps(event["object"]))
                yield event

    def request(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> Object:
        """Send a request. A 429 is retried within the timeout, so that throttling does not restart a long list."""

        def attempt() -> Object:
            with self._open(method, path, params, body, content_type) as response:
                return _parse(response.read())

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: _throttled_for(error) > 0),
            wait=lambda state: _throttled_for(state.outcome.exception() if state.outcome else None),
            stop=tenacity.stop_before_delay(self.timeout),
            reraise=True,
        )(attempt)

    def _unless_missing(self, method: str, path: str, body: object = None) -> Object | None:
        try:
            return self.request(method, path, body=body)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        query = urlencode({name: value for name, value in (params or {}).items() if value is not None})
        headers = {"Accept": "application/json", "Content-Type": content_type, **self.headers}
        content = None if body is None else _encode(body, content_type)
        try:
            with self.transport.send(
                method, path + (query and f"?{query}"), content, headers, self.timeout
            ) as response:
                if response.status >= 300:
                    raise KubeError.from_reply(
                        response.status, response.read(), response.headers.get("Retry-After", "")
                    )
                yield response
        except (urllib3.exceptions.HTTPError, OSError, orjson.JSONDecodeError) as error:
            raise KubeError(0, f"cannot reach the API server: {error}") from None


def _throttled_for(error: BaseException | None) -> float:
    return (error.retry_after or 0) if isinstance(error, KubeError) and error.status == 429 else 0


def _encode(body: object, content_type: str) -> bytes:
    content = orjson.dumps(body)
    if content_type != _APPLY:
        return content
    # The API server parses an apply as YAML, which rejects or alters some characters that JSON leaves unescaped.
    return _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", content.decode()).encode()


def _parse(data: bytes) -> Object:
    # Parsed JSON has no reference cycles, and on Python 3.11 collecting during a large parse costs more than the parse.
    gc.disable()
    try:
        parsed: Object = orjson.loads(data)
        return parsed
    finally:
        gc.enable()


def _path_of(resource: Resource, body: Object) -> str:
    return resource.path(body["metadata"].get("namespace"), body["metadata"]["name"])


def _interrupt(response: urllib3.BaseHTTPResponse) -> None:
    with suppress(OSError, ValueError, RuntimeError):  # The reply had already ended.
        response.shutdown()
