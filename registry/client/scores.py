"""The operations on published scores, as calls. Each is also a method of both clients."""

from collections.abc import Mapping

from registry.client.call import Call, delete, get, path, write
from registry.schema.base import Page
from registry.schema.scores import Score, ScoreSpec

_ONE = "/v1/namespaces/{}/scores/{}"


def list_scores(namespace: str | None = None, *, min_revision: int | None = None) -> Call[Page[Score]]:
    """With no namespace, those of all that the caller may see."""
    route = "/v1/scores" if namespace is None else path("/v1/namespaces/{}/scores", namespace)
    return get(route, Page[Score], min_revision=min_revision)


def get_score(namespace: str, name: str, *, min_revision: int | None = None) -> Call[Score]:
    return get(path(_ONE, namespace, name), Score, min_revision=min_revision)


def put_score(
    namespace: str,
    name: str,
    values: Mapping[str, float],
    *,
    ttl_seconds: int | None = None,
    if_match: str | None = None,
) -> Call[Score]:
    spec = ScoreSpec(values=dict(values), ttl_seconds=ttl_seconds)
    return write("PUT", path(_ONE, namespace, name), Score, spec).if_match(if_match)


def delete_score(namespace: str, name: str, *, if_match: str | None = None) -> Call[None]:
    return delete(path(_ONE, namespace, name)).if_match(if_match)
