"""Every way of going back in time, under agents, a mirror and kubectl, and then a new sealing key."""

import os
from contextlib import ExitStack, contextmanager

from registry.cli.main import run
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.ports import free_port
from testbed.postgres import Postgres
from testbed.processes import Process, checkout_env, wait_until
from testbed.registry import COMMAND, RegistryProcess
from testbed.tools import binary
from tests.delivery.harness import WorksApi
from tests.delivery.job_pools.harness import template
from tests.delivery.manifests import config_map
from tests.integrations.calls import PROFILES, declare, get, names
from tests.services.clusterset import Site


class Fleet:
    def __init__(self, clusters, directory, stack):
        self.directory, self.stack, self.flags = directory, stack, []
        self.registry = registry = stack.enter_context(RegistryProcess(directory, lease_seconds=8))
        # One client throughout, since the CA and the admin token outlive every restore.
        self.http = stack.enter_context(registry.client(registry.admin_token))
        token, self.logs = registry.join_token(autoApprove=True, uses=2), []
        for name, kube in zip("ab", clusters, strict=True):
            agent = AgentProcess(
                registry.url, kube.kubeconfig, join_token=token, name=name, enable=["work", "services"]
            )
            self.logs.append(stack.enter_context(agent))
        mirror = [*COMMAND, "mirror", f"--data-dir={registry.data_dir}", f"--kubeconfig={clusters[0].kubeconfig}"]
        self.logs.append(stack.enter_context(Process(mirror, directory / "mirror.log", env=checkout_env())))
        self.a, self.b = (Site(*each) for each in zip("ab", clusters, self.logs, strict=False))

    def until(self, condition, what):
        return wait_until(condition, what, timeout=120, logs=[*self.logs, self.registry])

    def command(self, verb, *flags):
        arguments = [verb, str(self.directory / "backup"), f"--data-dir={self.registry.data_dir}"]
        assert run([*arguments, *self.flags, *flags]) == 0

    @contextmanager
    def restored_while_serving(self):
        self.command("backup")
        yield
        self.command("restore", "--force")

    @contextmanager
    def restored_while_stopped(self, url=None):
        self.command("backup")
        yield
        self.registry.stop()
        if url:
            self.flags = [f"--database-url={url}"]
            self.registry = RegistryProcess(self.directory, lease_seconds=8, database_url=url, port=self.registry.port)
            self.stack.callback(self.registry.close)
        self.command("restore", "--force")
        self.registry.start()

    @contextmanager
    def failed_over(self, primary, port):
        standby = self.stack.enter_context(Postgres(standby_of=primary, port=port))
        yield
        primary.crash()
        standby.promote()

    def kubectl_watch(self):
        registry = self.registry
        access = (
            f"--server={registry.url}",
            f"--token={registry.admin_token}",
            f"--certificate-authority={registry.ca_file}",
        )
        files = f"--kubeconfig={os.devnull}", f"--cache-dir={self.directory}/kubectl"
        command = [binary("kubectl"), *access, *files, "get", "clusterprofiles", "-A", "-w", "-o=name"]
        return Process(command, self.directory / "kubectl.log")


def go_back(fleet, namespace, way):
    a, b, http, works_api = fleet.a, fleet.b, fleet.http, WorksApi(fleet.http, namespace, fleet.logs)
    pool = f"{works_api.root}/job-pools/sweep"

    def put(name, value, placement="stays"):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}
        works_api.put(manifest, name=name, placement=placement)

    def held(site):
        found = site.api.items(f"/api/v1/namespaces/{namespace}/configmaps")
        return {each["metadata"]["name"]: each["data"]["value"] for each in found}

    def run_jobs(count):
        spec = {"placement": "stays", "count": 9, "parallelism": count, "template": template()}
        checked(http.put(pool, json=spec))
        fleet.until(lambda: len(started_jobs()) == count, f"{count} jobs")

    def started_jobs():
        found = a.api.items(f"/apis/batch/v1/namespaces/{namespace}/jobs")
        return {each["metadata"]["uid"] for each in found if not each["spec"]["suspend"]}

    def mirrored():
        return set(names(a.api.find(PROFILES) or {"items": []}))

    def strays():
        return [(each["cluster"], each["name"], each["reason"]) for each in get(http, "/v1/works/strays")["items"]]

    works_api.place("stays", clusters=["a"])
    works_api.place("moves", clusters=["a"])
    put("edited", "1")
    put("moved", "1", "moves")
    run_jobs(1)
    fleet.until(lambda: held(a) == {"edited": "1", "moved": "1"}, "the works")

    with way:
        put("edited", "2")
        works_api.place("moves", clusters=["b"])
        put("new", "1", "moves")
        declare(http, f"{namespace}-lost")
        a.export("10.0.0.1", name=namespace)
        run_jobs(2)
        fleet.until(lambda: (held(a), held(b)) == ({"edited": "2"}, {"moved": "1", "new": "1"}), "the changes")
        fleet.until(lambda: f"{namespace}-lost" in mirrored() and b.imported(namespace), "the copy and the import")
        jobs, imported = started_jobs(), b.imported(namespace)["metadata"]["uid"]

    def made_before_broken():
        on_b, on_a = held(b), held(a)
        assert "moved" in on_b or "moved" in on_a
        return (on_a, on_b) == ({"edited": "1", "moved": "1"}, {"new": "1"})

    fleet.until(made_before_broken, "the restored works")
    assert strays() == [("b", "new", "UnknownWork")]
    works_api.until_true("Available", "edited")
    works_api.delete("new")
    fleet.until(lambda: not held(b) and not strays(), "the stray to go")

    fleet.until(lambda: f"{namespace}-lost" not in mirrored(), "the mirror to go back")
    with fleet.kubectl_watch() as kubectl:
        kubectl.wait_until(lambda: "/b\n" in kubectl.output(), "the list")
        declare(http, f"{namespace}-after")
        kubectl.wait_until(lambda: f"{namespace}-after" in kubectl.output(), "an event")
    fleet.until(lambda: f"{namespace}-after" in mirrored(), "the mirror to follow")

    fleet.until(lambda: namespace in [each["name"] for each in get(http, "/v1/services")["items"]], "the export")
    assert b.imported(namespace)["metadata"]["uid"] == imported

    status = get(http, pool)["status"]
    assert (status["phase"], status["reason"], started_jobs()) == ("Paused", "Restored", jobs)
    checked(http.delete(pool))


def rotate_sealing_key(fleet):
    def versions():
        return [
            each["metadata"]["resourceVersion"] for each in fleet.a.api.items("/api/v1/namespaces/standby/configmaps")
        ]

    before, data_dir = versions(), fleet.registry.data_dir
    (data_dir / "sealing.key.next").write_text("n" * 40)
    http = fleet.registry.client(
        checked(fleet.http.post("/v1/tokens", json={"name": "x", "role": "admin"})).json()["token"]
    )
    assert run(["rotate-sealing-key", f"--data-dir={data_dir}", *fleet.flags]) == 0
    with http:
        works_api = WorksApi(http, "rotated", fleet.logs)
        works_api.place(clusters=["a", "b"])
        works_api.put(config_map("web"))
        works_api.until_true("Available")
        WorksApi(http, "standby").until_true("Available", "edited")
    assert versions() == before


def test_every_kind_of_restore_ends_in_a_true_state(borrow_clusters, tmp_path):
    clusters = borrow_clusters(2)
    with Postgres() as primary, ExitStack() as stack:
        fleet, standby_port = Fleet(clusters, tmp_path, stack), free_port()
        url = primary.create_database().replace(f":{primary.port}", f":{primary.port},127.0.0.1:{standby_port}")
        go_back(fleet, "sqlite-serving", fleet.restored_while_serving())
        go_back(fleet, "sqlite-stopped", fleet.restored_while_stopped())
        go_back(fleet, "postgresql-stopped", fleet.restored_while_stopped(url))
        go_back(fleet, "postgresql-serving", fleet.restored_while_serving())
        go_back(fleet, "standby", fleet.failed_over(primary, standby_port))
        rotate_sealing_key(fleet)
        assert all(process.running for process in fleet.logs)
