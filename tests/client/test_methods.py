"""Every call is a method of both clients."""

import asyncio
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_origin, get_type_hints

import pytest

import registry.client
from registry.client import AsyncClient, Call, Client, RegistryError, works
from registry.schema import placement
from registry.schema.base import Page
from registry.schema.job_pools import JobPoolSpec
from registry.schema.standing import PlacementSpec
from registry.schema.works import WorkSpec
from testbed.processes import wait_until
from tests.services.publishing import Publisher

MANUAL = Path(__file__).parents[2] / "docs/client.md"
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
JOB = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "busybox"}]}}}}


def all_calls():
    """Each public function of the package that returns a `Call`, with the type of its result."""
    for found in pkgutil.iter_modules(registry.client.__path__):
        module = import_module(f"registry.client.{found.name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if found.name == "call" or function.__module__ != module.__name__ or name.startswith("_"):
                continue
            returned = get_type_hints(function, localns={"Report": object} | vars(placement)).get("return")
            if get_origin(returned) is Call:
                yield function, returned.__args__[0]


def test_every_call_is_a_documented_method_and_a_list_fetches_every_page(admin):
    found = dict(all_calls())
    assert works.put_work in found
    for function, result in found.items():
        name = function.__name__
        assert getattr(admin, name).__wrapped__ is function
        assert getattr(AsyncClient, name) is getattr(Client, name)
        assert getattr(Client, name)._every_page == issubclass(result, Page), name
        assert f"`{name}`" in MANUAL.read_text()


@pytest.fixture(scope="module")
def member(server):
    return Publisher(server, "methods-1", labels={"test": "methods"})


def refused(method, *arguments, **options):
    with pytest.raises(RegistryError) as failure:
        method(*arguments, **options)
    return failure.value.status


def test_placements_and_works(admin, member):
    placed = admin.put_placement("shop", "web", PlacementSpec(label_selector="test=methods"))
    assert [decision.cluster for decision in placed.status.decisions] == ["methods-1"]
    assert admin.list_placements("shop").items == [admin.get_placement("shop", "web")]
    assert admin.rebalance_placement("shop", "web", dry_run=True).after == placed.status.decisions
    assert refused(admin.rebalance_placement, "shop", "web", if_match='"0"') == 412
    assert [eviction.name for eviction in admin.preview_drain("methods-1").evictions] == ["web"]

    spec = WorkSpec(placement="web", manifests=[CONFIG_MAP])
    assert [each.clusters for each in admin.preview_work("shop", "web", spec).items] == [["methods-1"]]
    generation = admin.put_work("shop", "web", spec).generation
    assert admin.send(works.put_work("shop", "web", spec)).generation == generation
    assert [work.generation for work in admin.list_works("shop").items] == [generation]
    listed = wait_until(lambda: admin.list_work_clusters("shop", "web").items, "the work has a cluster")
    assert [each.cluster for each in listed] == ["methods-1"]
    assert [(each.name, each.status) for each in admin.list_cluster_works("methods-1").items] == [("web", listed[0])]
    assert refused(admin.put_work, "shop", "web", spec, if_match='"0"') == 412
    assert refused(admin.delete_work, "shop", "web", if_match='"0"') == 412

    admin.delete_work("shop", "web")
    assert admin.get_work("shop", "web").deleted_at
    admin.delete_work("shop", "web", orphan=True)
    admin.delete_placement("shop", "web")
    assert refused(admin.get_work, "shop", "web") == refused(admin.get_placement, "shop", "web") == 404


def test_job_pools(admin):
    admin.put_placement("batch", "nowhere", PlacementSpec(clusters=[]))
    spec = JobPoolSpec(placement="nowhere", count=3, template=JOB)
    assert admin.put_job_pool("batch", "sweep", spec).status.pending == 3
    assert refused(admin.put_job_pool, "batch", "sweep", spec, if_match='"0"') == 412
    for method in (admin.pause_job_pool, admin.resume_job_pool, admin.cancel_job_pool, admin.delete_job_pool):
        assert refused(method, "batch", "sweep", if_match='"0"') == 412
    assert admin.pause_job_pool("batch", "sweep").status.phase == "Paused"
    assert admin.resume_job_pool("batch", "sweep").status.phase == "Running"
    assert admin.cancel_job_pool("batch", "sweep").status.phase in ("Cancelling", "Cancelled")
    assert [pool.uid for pool in admin.list_job_pools("batch").items] == [admin.get_job_pool("batch", "sweep").uid]
    admin.delete_job_pool("batch", "sweep")
    assert refused(admin.get_job_pool, "batch", "sweep") == 404


def test_services_with_the_async_client(server, member):
    async def scenario():
        async with AsyncClient(server.url, server.admin_token) as client:
            return await client.get_service("default", "shop", "cart"), await client.list_services(namespace="shop")

    member.export("shop/cart")
    service, listed = asyncio.run(scenario())
    assert [export.cluster for export in service.exports] == ["methods-1"]
    assert listed.items == [service]
