import asyncio
from functools import partial

import pytest

from registry.cli.main import run
from registry.delivery.reconciler import reconcile
from registry.delivery.records import work_of
from testbed.http import checked
from tests.delivery.harness import WorksApi, outcome
from tests.scheduling.conftest import Scene

CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {}}


class Fleet(Scene):
    """Placements, and works that follow them."""

    def __init__(self, api):
        super().__init__(api)
        self.works_api = WorksApi(api.http)
        self.workers = []
        """Members that carry out every order at once."""

    def work(self, name="web", *manifests, **fields):
        self.works_api.put(*manifests or [CONFIG_MAP], name=name, **{"placement": name} | fields)

    def settle(self):
        """Until placements have moved, and works have followed."""
        fleet, indexes = self.api.core.fleet, self.api.registry.work_indexes

        async def reconcile_works():
            works = {key for key, _ in indexes.works.items()} | {work_of(key) for key, _ in indexes.assignments.items()}
            await asyncio.gather(*(fleet.write(partial(reconcile, indexes=indexes, key=key)) for key in works))

        async def workers_with_orders():
            unanswered = (each for key, each in indexes.assignments.items() if not indexes.current_status(key, each))
            clusters = {each.cluster for each in unanswered if each.cluster in indexes.clusters}
            return [worker for worker in self.workers if worker.name in clusters]

        settled_at = None
        while settled_at != fleet.revision:
            settled_at = fleet.revision
            super().settle()
            for worker in self.api.on_loop(workers_with_orders):
                checked(worker.send(*map(outcome, worker.poll()["items"])))
            self.api.on_loop(reconcile_works)

    def preview(self, method, path, body=None, http=None, **params):
        self.settle()
        return checked((http or self.http).request(method, path, json=body, params={"dryRun": "true"} | params)).json()

    def simulate(self, lose, http=None):
        self.settle()
        return checked((http or self.http).post("/v1/placements:simulate", json={"lose": lose})).json()


@pytest.fixture
def fleet(sqlite_api):
    return Fleet(sqlite_api)


@pytest.fixture
def cli(fleet, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "contexts.yaml"))
    monkeypatch.setenv("CLUSTER_REGISTRY_URL", fleet.api.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", fleet.api.admin_token)
    monkeypatch.setenv("CLUSTER_REGISTRY_NAMESPACE", "shop")

    def command(*arguments, code=0):
        fleet.settle()
        capsys.readouterr()
        exit_code = run([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert exit_code == code, printed.err
        return printed

    return command
