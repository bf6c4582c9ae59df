"""Works and pools on an API server that runs no controller, and a registry that loses everything."""

import shutil
from contextlib import contextmanager

import pytest

from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.registry import RegistryProcess
from tests.delivery.harness import Desk, condition
from tests.delivery.manifests import config_map, named
from tests.delivery.pools.harness import pool_spec, template


@pytest.fixture
def kube(new_clusters):
    return new_clusters(1)[0]


@pytest.fixture
def registry(tmp_path):
    with RegistryProcess(tmp_path) as running:
        yield running


@contextmanager
def joined(registry, kube):
    token = registry.join_token(autoApprove=True)
    with AgentProcess(registry.url, kube.kubeconfig, join_token=token, name="bare", enable=["work"]) as agent:
        registry.wait_for_cluster("bare", health="Ready")
        desk = Desk(registry.http, logs=[agent, registry])
        desk.place()
        yield desk, agent


def start_pool(desk, name, job):
    checked(desk.http.put(f"{desk.root}/job-pools/{name}", json=pool_spec(1, placement="web", template=job)))


def running_jobs(kube):
    jobs = kube.api.items("/apis/batch/v1/namespaces/shop/jobs")
    return {
        job["metadata"]["name"].partition("-")[0]: job["metadata"]["uid"] for job in jobs if not job["spec"]["suspend"]
    }


def test_an_empty_registry_deletes_nothing(registry, kube):
    with joined(registry, kube) as (desk, agent):
        desk.put(config_map("kept"))
        start_pool(desk, "nameless", {"spec": template()["spec"]})
        start_pool(desk, "usual", template(parallelism=1, completions=1) | {"metadata": {"generateName": "run-"}})
        desk.until_true("Applied")
        jobs = agent.wait_until(lambda: len(found := running_jobs(kube)) == 2 and found, "both Jobs")
        registry.kill()
    shutil.rmtree(registry.data_dir)
    registry.start()

    with joined(registry, kube) as (desk, agent):
        desk.put(config_map("marker"), named("v1", "Namespace", "shop"), name="marker")
        start_pool(desk, "marker", template())
        made, found = desk.until_true("Applied", "marker")["clusters"][0]["manifestConditions"]
        agent.wait_until(lambda: "marker" in running_jobs(kube), "a later Job")
    maps = kube.api.items("/api/v1/namespaces/shop/configmaps")
    assert [each["metadata"]["name"] for each in maps] == ["kept", "marker"]
    assert jobs.items() < running_jobs(kube).items()
    assert kube.api.find("/apis/multicluster.x-k8s.io/v1alpha1/appliedworks/shop.web")
    assert not condition(made, "Applied")["message"] and "used as it is" in condition(found, "Applied")["message"]
