"""What the Python client's own tests cannot show, since their registry speaks plain HTTP."""

import sys
from pathlib import Path

import pytest

from registry.client import Client, RegistryUnreachable
from registry.schema.access import TokenRequest
from registry.schema.clusters import ClusterImport, ClusterPatch
from registry.schema.taints import Taint
from testbed.processes import Process, checkout_env


@pytest.fixture
def admin(server):
    with Client(server.url, server.admin_token, ca=server.ca_file) as client:
        yield client


def test_an_untrusted_certificate_is_refused(server):
    with Client(server.url, "token") as client, pytest.raises(RegistryUnreachable, match="CERTIFICATE_VERIFY_FAILED"):
        client.whoami()


def test_the_example_plugin_moves_work_to_the_greenest_cluster_that_can_take_it(server, admin, tmp_path):
    def cluster(name, grams, cpu):
        labels = {"env": "prod", "example.com/grams-co2-per-kwh": grams}
        return {"name": name, "labels": labels, "resources": {"available": {"cpu": cpu}}}

    fleet = [cluster("coal", "800", "64"), cluster("hydro", "24", "64"), cluster("wind", "11", "2")]
    admin.import_clusters(ClusterImport.model_validate({"items": fleet}))
    token_file = tmp_path / "token"
    token_file.write_text(admin.create_token(TokenRequest(name="carbon", role="viewer")).token + "\n")
    example = Path(__file__).parents[2] / "docs/examples/carbon_scheduler.py"
    command = [sys.executable, example, server.url, token_file, server.ca_file]
    with Process(command, tmp_path / "log", env=checkout_env()) as plugin:
        plugin.wait_until(plugin.output, "the first decision")
        admin.patch_cluster("hydro", ClusterPatch(taints=[Taint(key="maintenance", effect="NoSchedule")]))
        plugin.wait_until(lambda: "coal" in plugin.output(), "a move")
        assert plugin.output().splitlines() == ['{"hydro": 10}', '{"coal": 10}']
