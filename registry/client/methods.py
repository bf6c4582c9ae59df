"""Makes each call a typed method: blocking on `Client`, awaitable on `AsyncClient`. A new call needs a line here."""

from collections.abc import Callable, Coroutine
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from registry.client.call import Call

P = ParamSpec("P")
T = TypeVar("T")


class _LazyModule:
    """Stands for a module of calls. Building all their models would double the time that a command takes to start."""

    def __init__(self, name: str) -> None:
        self._name = f"registry.client.{name}"

    def __getattr__(self, function: str) -> Callable[[], Any]:
        return lambda: getattr(import_module(self._name), function)


if TYPE_CHECKING:
    from registry.client import (
        access,
        calls,
        documents,
        events,
        gateway,
        job_pools,
        placements,
        previews,
        quotas,
        room,
        scores,
        services,
        workload_identity,
        works,
    )
else:
    access = _LazyModule("access")
    calls = _LazyModule("calls")
    documents = _LazyModule("documents")
    events = _LazyModule("events")
    gateway = _LazyModule("gateway")
    job_pools = _LazyModule("job_pools")
    placements = _LazyModule("placements")
    previews = _LazyModule("previews")
    quotas = _LazyModule("quotas")
    room = _LazyModule("room")
    scores = _LazyModule("scores")
    services = _LazyModule("services")
    workload_identity = _LazyModule("workload_identity")
    works = _LazyModule("works")


class _BlockingClient(Protocol):
    def close(self) -> None: ...


class _AsyncClient(Protocol):
    async def aclose(self) -> None: ...


class Method(Generic[P, T]):
    """A descriptor that builds a call and sends it. With `every_page`, it fetches a whole list."""

    def __init__(self, describe: Callable[P, Call[T]], *, every_page: bool = False) -> None:
        self._import: Any = describe  # Type checkers see the function. When it runs, this is `_LazyModule`'s importer.
        self._every_page = every_page

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: _BlockingClient, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: _AsyncClient, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self
        send = client.collect if self._every_page else client.send
        describe = self._import()
        return wraps(describe)(lambda *args, **kwargs: send(describe(*args, **kwargs)))


class Methods:
    list_clusters = Method(calls.list_clusters, every_page=True)
    get_cluster = Method(calls.get_cluster)
    patch_cluster = Method(calls.patch_cluster)
    approve_cluster = Method(calls.approve_cluster)
    revoke_cluster = Method(calls.revoke_cluster)
    delete_cluster = Method(calls.delete_cluster)
    import_clusters = Method(calls.import_clusters)
    get_room = Method(room.get_room)
    list_rooms = Method(room.list_rooms, every_page=True)
    call_member = Method(gateway.call_member)
    query_placement = Method(calls.query_placement)

    list_cluster_sets = Method(calls.list_cluster_sets, every_page=True)
    get_cluster_set = Method(calls.get_cluster_set)
    put_cluster_set = Method(calls.put_cluster_set)
    delete_cluster_set = Method(calls.delete_cluster_set)

    create_join_token = Method(access.create_join_token)
    list_join_tokens = Method(access.list_join_tokens, every_page=True)
    delete_join_token = Method(access.delete_join_token)
    create_token = Method(access.create_token)
    list_tokens = Method(access.list_tokens, every_page=True)
    delete_token = Method(access.delete_token)
    create_gateway_tokens = Method(access.create_gateway_tokens)
    whoami = Method(access.whoami)
    list_audit = Method(access.list_audit, every_page=True)
    list_events = Method(events.list_events, every_page=True)

    get_identity = Method(calls.get_identity)
    get_report = Method(calls.get_report)
    get_openid_configuration = Method(calls.get_openid_configuration)
    get_jwks = Method(calls.get_jwks)
    verify_identity = Method(calls.verify_identity)
    verify_report = Method(calls.verify_report)
    exchange_token = Method(workload_identity.exchange_token)
    verify_workload = Method(workload_identity.verify_workload)
    list_keys = Method(calls.list_keys, every_page=True)
    rotate_key = Method(calls.rotate_key)

    list_placements = Method(placements.list_placements, every_page=True)
    get_placement = Method(placements.get_placement)
    put_placement = Method(placements.put_placement)
    delete_placement = Method(placements.delete_placement)
    rebalance_placement = Method(placements.rebalance_placement)
    preview_drain = Method(placements.preview_drain)

    list_quotas = Method(quotas.list_quotas, every_page=True)
    get_quota = Method(quotas.get_quota)
    put_quota = Method(quotas.put_quota)
    delete_quota = Method(quotas.delete_quota)

    dry_run = Method(previews.dry_run)
    simulate_loss = Method(previews.simulate_loss)

    list_scores = Method(scores.list_scores, every_page=True)
    get_score = Method(scores.get_score)
    put_score = Method(scores.put_score)
    delete_score = Method(scores.delete_score)

    list_works = Method(works.list_works, every_page=True)
    get_work = Method(works.get_work)
    list_cluster_works = Method(works.list_cluster_works, every_page=True)
    list_work_clusters = Method(works.list_work_clusters, every_page=True)
    list_stray_works = Method(works.list_stray_works, every_page=True)
    put_work = Method(works.put_work)
    preview_work = Method(works.preview_work)
    confirm_work_removals = Method(works.confirm_work_removals)
    delete_work = Method(works.delete_work)
    promote_work = Method(works.promote_work)
    pause_work = Method(works.pause_work)
    resume_work = Method(works.resume_work)
    rollback_work = Method(works.rollback_work)
    list_work_revisions = Method(works.list_work_revisions)
    get_work_revision = Method(works.get_work_revision)

    list_job_pools = Method(job_pools.list_job_pools, every_page=True)
    get_job_pool = Method(job_pools.get_job_pool)
    put_job_pool = Method(job_pools.put_job_pool)
    pause_job_pool = Method(job_pools.pause_job_pool)
    resume_job_pool = Method(job_pools.resume_job_pool)
    cancel_job_pool = Method(job_pools.cancel_job_pool)
    delete_job_pool = Method(job_pools.delete_job_pool)

    export_documents = Method(documents.export_documents, every_page=True)
    sync_documents = Method(documents.sync_documents)

    list_services = Method(services.list_services, every_page=True)
    get_service = Method(services.get_service)
