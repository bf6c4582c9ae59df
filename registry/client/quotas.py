"""The operations on namespace quotas, as calls. Each is also a method of both clients."""

from registry.client.call import Call, delete, get, path, write
from registry.schema.base import Page
from registry.schema.quotas import Quota, QuotaSpec

_ONE = "/v1/namespaces/{}/quota"


def list_quotas(*, min_revision: int | None = None) -> Call[Page[Quota]]:
    return get("/v1/quotas", Page[Quota], min_revision=min_revision)


def get_quota(namespace: str, *, min_revision: int | None = None) -> Call[Quota]:
    return get(path(_ONE, namespace), Quota, min_revision=min_revision)


def put_quota(namespace: str, spec: QuotaSpec, *, if_match: str | None = None) -> Call[Quota]:
    return write("PUT", path(_ONE, namespace), Quota, spec).if_match(if_match)


def delete_quota(namespace: str, *, if_match: str | None = None) -> Call[None]:
    return delete(path(_ONE, namespace)).if_match(if_match)
