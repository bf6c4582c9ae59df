"""One lab for all of these tests: a new one, or the one of `make lab` that $CLUSTER_REGISTRY_LAB names."""

import os
import secrets
from pathlib import Path

import pytest

from testbed.kube_api import NAMESPACES
from testbed.lab.lab import Lab, running_lab
from testbed.lab.namespaces import why_unavailable


@pytest.fixture(scope="package")
def shared_lab():
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    if directory := os.environ.get("CLUSTER_REGISTRY_LAB"):
        lab = Lab(Path(directory))
        lab.install()
        yield lab
    else:
        with running_lab() as lab:
            yield lab


@pytest.fixture
def lab(shared_lab):
    """Two ready members labelled env=prod, with no taint. Earlier tests' works may still be on their way out."""
    shared_lab.reset()
    return shared_lab


@pytest.fixture
def namespace(lab):
    """A new namespace in every cluster."""
    name = f"test-{secrets.token_hex(3)}"
    for cluster in lab.clusters:
        cluster.api.add_namespace(name)
    for cluster in lab.clusters:
        account = f"{NAMESPACES}/{name}/serviceaccounts/default"
        lab.wait(lambda: cluster.api.find(account), "the account without which no pod is admitted")  # noqa: B023
    yield name
    # Only what uses the processor is deleted. The namespace may hold the permissions that a work's removal needs.
    lab.delete_workloads()
    for cluster in lab.clusters:
        if cluster.running:
            cluster.api.delete(f"/apis/apps/v1/namespaces/{name}/deployments")
            cluster.api.delete(f"{NAMESPACES}/{name}/pods")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and report.failed and "lab" in item.funcargs:
        report.sections.append(("the lab", item.funcargs["lab"].describe()))
    return report
