"""The operations on works, as calls. Each is also a method of both clients."""

from registry.client.call import Call, Collection, delete, get, path, write
from registry.schema.base import Page
from registry.schema.rollouts import Promotion, RollbackRequest, WorkHistory, WorkRevisionWithSpec
from registry.schema.works import (
    ClusterWork,
    ClusterWorkStatus,
    RemovalConfirmation,
    Stray,
    Work,
    WorkPreview,
    WorkSpec,
)

_ONE = "/v1/namespaces/{}/works/{}"


def list_works(namespace: str | None = None, *, clusters: bool = True) -> Call[Page[Work]]:
    """Of every namespace, unless one is named. Without `clusters`, a status has only its conditions and summary."""
    route = "/v1/works" if namespace is None else path("/v1/namespaces/{}/works", namespace)
    return get(route, Page[Work], clusters=clusters)


def works(namespace: str | None = None) -> Collection[Work]:
    """A collection for `Cache`. As in watch events, statuses have no `clusters`."""
    return Collection("Work", Work.model_validate, list_works(namespace, clusters=False), {"namespace": namespace})


def get_work(namespace: str, name: str, *, clusters: bool = True) -> Call[Work]:
    return get(path(_ONE, namespace, name), Work, clusters=clusters)


def list_work_clusters(
    namespace: str,
    name: str,
    *,
    only: str | None = None,
    stage: str | None = None,
    name_contains: str | None = None,
    worst_first: bool | None = None,
) -> Call[Page[ClusterWorkStatus]]:
    listing = get(path(f"{_ONE}/clusters", namespace, name), Page[ClusterWorkStatus])
    return listing.where(only=only, stage=stage, name_contains=name_contains, worst_first=worst_first)


def list_cluster_works(cluster: str) -> Call[Page[ClusterWork]]:
    """The works on one cluster, each with its status there."""
    return get(path("/v1/clusters/{}/works", cluster), Page[ClusterWork])


def list_stray_works() -> Call[Page[Stray]]:
    return get("/v1/works/strays", Page[Stray])


def put_work(namespace: str, name: str, spec: WorkSpec, *, if_match: str | None = None) -> Call[Work]:
    return write("PUT", path(_ONE, namespace, name), Work, spec).if_match(if_match)


def preview_work(namespace: str, name: str, spec: WorkSpec) -> Call[WorkPreview]:
    return write("POST", path(f"{_ONE}:preview", namespace, name), WorkPreview, spec)


def confirm_work_removals(
    namespace: str, name: str, *, clusters: list[str] | None = None, if_match: str | None = None
) -> Call[Work]:
    """Let a protected work leave the clusters that it is to leave now, or only the named ones."""
    confirmation = RemovalConfirmation(clusters=clusters)
    return write("POST", path(f"{_ONE}:confirm-removals", namespace, name), Work, confirmation).if_match(if_match)


def delete_work(namespace: str, name: str, *, orphan: bool = False, if_match: str | None = None) -> Call[None]:
    return delete(path(_ONE, namespace, name)).where(orphan=orphan).if_match(if_match)


def promote_work(namespace: str, name: str, *, generation: int | None = None, stage: str | None = None) -> Call[Work]:
    """Start the stage that awaits approval. With `generation` or `stage`, only if the rollout is still at those."""
    promotion = Promotion(generation=generation, stage=stage)
    return write("POST", path(f"{_ONE}:promote", namespace, name), Work, promotion)


def pause_work(namespace: str, name: str, *, if_match: str | None = None) -> Call[Work]:
    return write("POST", path(f"{_ONE}:pause", namespace, name), Work).if_match(if_match)


def resume_work(namespace: str, name: str, *, if_match: str | None = None) -> Call[Work]:
    return write("POST", path(f"{_ONE}:resume", namespace, name), Work).if_match(if_match)


def rollback_work(
    namespace: str, name: str, *, generation: int | None = None, if_match: str | None = None
) -> Call[Work]:
    """By default to the last generation that was rolled out in full before the present one."""
    target = RollbackRequest(generation=generation)
    return write("POST", path(f"{_ONE}:rollback", namespace, name), Work, target).if_match(if_match)


def list_work_revisions(namespace: str, name: str) -> Call[WorkHistory]:
    return get(path(f"{_ONE}/revisions", namespace, name), WorkHistory)


def get_work_revision(
    namespace: str, name: str, generation: int, *, redact: bool = False
) -> Call[WorkRevisionWithSpec]:
    return get(path(f"{_ONE}/revisions/{{}}", namespace, name, str(generation)), WorkRevisionWithSpec, redact=redact)
