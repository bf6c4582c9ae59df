"""Calling a member's Kubernetes API through the gateway, as a call. It is also a method of both clients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx

from registry.client.call import Call, Reply, path
from registry.client.errors import RegistryError, raise_for_problem
from registry.schema.base import Model, quote
from registry.schema.gateway import proxy_path

_MAX_MESSAGE_CHARACTERS = 1024


class _Status(Model):
    message: str
    reason: str = "Unknown"


@dataclass(frozen=True)
class _MemberCall(Call[httpx.Response]):
    document: object = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        url = httpx.URL(self.path).copy_merge_params(self.params) if self.params else self.path
        return http.build_request(self.method, url, json=self.document, headers=self.headers)

    def read(self, response: httpx.Response) -> Reply[httpx.Response]:
        if not response.is_success:
            try:
                status = _Status.model_validate_json(response.content)
            except ValueError:
                raise_for_problem(response)
            raise RegistryError(response.status_code, status.reason, status.message[:_MAX_MESSAGE_CHARACTERS])
        return Reply(response, None, None)


def call_member(
    cluster: str,
    api_path: str,
    *,
    method: str = "GET",
    params: Mapping[str, Any] | None = None,
    json: object = None,
    headers: Mapping[str, str] | None = None,
) -> Call[httpx.Response]:
    """One request, such as for `/api/v1/pods`, and its whole reply. An error's `code` is Kubernetes' `reason`."""
    # The HTTP library would resolve `..`, and so send the request to one of the registry's own routes.
    if not api_path.startswith("/") or ".." in api_path.partition("?")[0].split("/"):
        raise RegistryError(422, "Invalid", f"{quote(api_path)} is not a path of an API server, such as /api/v1/pods")
    given = {name: value for name, value in (params or {}).items() if value is not None}
    route = path(proxy_path("{}"), cluster) + api_path
    return _MemberCall(
        method, route, lambda data: httpx.Response(200, content=data), given, document=json, headers=headers or {}
    )
