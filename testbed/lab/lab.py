"""The lab's network and clusters, and the product installed on them as docs/deploy.md says."""

import json
import secrets
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import httpx
import yaml

from testbed.charts import RESTRICTED
from testbed.http import answers, checked, connect
from testbed.kube import GO_ENV
from testbed.kube_api import Object
from testbed.lab import debian, images
from testbed.lab.cluster import ETCD, GATEWAY, WAIT_SECONDS, LabCluster
from testbed.lab.dns import add_clusterset_zone, install_dns
from testbed.lab.namespaces import Sandbox, Shell
from testbed.leftovers import remove_scratch, scratch_directory
from testbed.processes import Argument, checkout_env, wait_until
from testbed.registry import COMMAND
from testbed.tools import CHECKOUT

T = TypeVar("T")

LEASE_SECONDS = 20
REGISTRY_NAMESPACE = "fleet"
AGENT_NAMESPACE = "cluster-registry"
LABELS = {"env": "prod"}
_CHARTS = "deploy/charts"
_FEATURES = {
    "work": {"enabled": True, "adminWorks": True},
    "services": {"enabled": True, "dnsZone": True},
    "workloadIdentity": {"enabled": True},
    "gateway": {"enabled": True, "roles": {"admin": "cluster-admin"}},
}


class Lab:
    """A running lab, known by its directory. Every cluster is a member, and the first also runs the registry."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        state = json.loads((directory / "lab.json").read_text())
        self.shell = Shell(state["enter"])
        self.clusters = [LabCluster(directory, self.shell, number + 1) for number in range(state["clusters"])]
        self.url = f"https://{self.clusters[0].address}"
        self.ca_file = directory / "ca.crt"
        self.token_file = directory / "admin.token"
        self._socket = directory / "registry.sock"
        self._image = directory / "product.tar"

    @cached_property
    def http(self) -> httpx.Client:
        """A client of the registry that acts as the administrator."""
        return self.client(self.token_file.read_text().strip())

    def client(self, token: str | None = None) -> httpx.Client:
        return connect(self.url, self.ca_file, token, via=self._socket)

    def get(self, path: str) -> Object:
        return dict(checked(self.http.get(path)).json())

    def put(self, path: str, body: Object) -> Object:
        return dict(checked(self.http.put(path, json=body)).json())

    @property
    def cli_env(self) -> dict[str, str]:
        return checkout_env() | {
            "CLUSTER_REGISTRY_URL": self.url,
            "CLUSTER_REGISTRY_TOKEN_FILE": str(self.token_file),
            "CLUSTER_REGISTRY_CA_FILE": str(self.ca_file),
        }

    def cli(self, *arguments: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run a `cluster-registry` command as the administrator. Name files by their absolute paths."""
        return self.shell.run(*COMMAND, *arguments, stdin=stdin, check=check, env=self.cli_env, timeout=WAIT_SECONDS)

    def wait(self, condition: Callable[[], T | None], what: str) -> T:
        return wait_until(condition, what, WAIT_SECONDS)

    def start_nodes(self) -> None:
        """Start those that have never run, or were killed."""
        archives = [images.busybox(), images.coredns(), *filter(Path.exists, [self._image])]
        _side_by_side(lambda cluster: cluster.start(archives), [each for each in self.clusters if not each.running])

    def load_product(self, source: Path = CHECKOUT) -> Object:
        """Give every node the image of a source tree. Returns the charts' value for it."""
        tag = images.build_product(self._image, source)
        _side_by_side(lambda cluster: cluster.load_image(self._image), self.clusters)
        return {"repository": images.PRODUCT, "tag": tag}

    def install(self, source: Path = CHECKOUT) -> None:
        """Bring the lab to a source tree's image and charts, unless it has them."""
        installed, wanted = (
            self.directory / "installed",
            f"{images.product_tag(source)} {images.digest(source, _CHARTS)}",
        )
        if installed.exists() and installed.read_text() == wanted:
            return
        self.start_nodes()
        image, charts = self.load_product(source), source / _CHARTS
        self._install_registry(charts, image)
        request = {"autoApprove": True, "uses": len(self.clusters), "labels": LABELS}
        token = checked(self.http.post("/v1/join-tokens", json=request)).json()["token"]
        _side_by_side(lambda cluster: self._install_agent(cluster, charts, image, token), self.clusters)
        if source == CHECKOUT:  # The zone of 0.1.0 stops CoreDNS for as long as it holds no service.
            self.serve_clusterset_zone()
        self.wait_for_members()
        installed.write_text(wanted)

    def serve_clusterset_zone(self) -> None:
        _side_by_side(add_clusterset_zone, self.clusters)
        for cluster in self.clusters:
            cluster.wait_for_rollout("kube-system", "coredns")

    def reset(self) -> None:
        """Undo what a test did: revive nodes, delete workloads, and restore labels and taints."""
        self.start_nodes()
        self.wait_for_members()
        self.delete_workloads()
        for cluster in self.clusters:
            path = f"/v1/clusters/{cluster.name}"
            labels = dict.fromkeys(self.get(path)["labels"]) | LABELS
            checked(self.http.patch(path, json={"taints": [], "labels": labels}))

    def delete_workloads(self) -> None:
        """Delete every job pool, work and placement, without waiting for the members to follow."""
        for kind in ("job-pools", "works", "placements"):
            for each in self.get(f"/v1/{kind}")["items"]:
                self.http.delete(f"/v1/namespaces/{each['namespace']}/{kind}/{each['name']}")

    def describe(self) -> str:
        """What to look at first when something fails."""
        parts = []
        for cluster in filter(lambda each: each.running, self.clusters):
            parts += cluster.crashes()
            commands = ["get pods -A -o wide", "events -A --types=Warning"]
            commands.append(f"logs -n {AGENT_NAMESPACE} deploy/claims-agent --tail=40")
            if cluster is self.clusters[0]:
                commands.append(f"logs -n {REGISTRY_NAMESPACE} deploy/cluster-registry --tail=40")
            for command in commands:
                result = cluster.kubectl(*command.split(), "--request-timeout=20s", check=False)
                parts.append(f"--- {cluster.name}: kubectl {command}\n{result.stdout}{result.stderr}")
        return "\n".join(parts)

    def _install_registry(self, charts: Path, image: Object) -> None:
        cluster, name = self.clusters[0], "cluster-registry"
        cluster.add_volume(name)
        values = {"image": image, "publicUrl": self.url, "leaseSeconds": LEASE_SECONDS}
        _install_chart(cluster, charts / name, REGISTRY_NAMESPACE, values)
        # In place of a load balancer.
        service = f"/api/v1/namespaces/{REGISTRY_NAMESPACE}/services/{name}"
        cluster.api.patch(service, {"spec": {"externalIPs": [cluster.address]}})
        cluster.wait_for_rollout(REGISTRY_NAMESPACE, name)
        if not self._socket.exists():
            for file in (self.token_file, self.ca_file):
                read = ("-n", REGISTRY_NAMESPACE, "exec", f"deploy/{name}", "--", "cat", f"/data/{file.name}")
                file.write_text(cluster.kubectl(*read).stdout)
            listen = f"UNIX-LISTEN:{self._socket},fork"
            self.shell.spawn("socat", listen, f"TCP:{cluster.address}:443", log=self.directory / "socat.log")
        self._wait_for_registry()

    def _install_agent(self, cluster: LabCluster, charts: Path, image: Object, token: str) -> None:
        chart = charts / "claims-agent"
        offered = yaml.safe_load((chart / "values.yaml").read_text())["features"]
        values = {
            "image": image,
            "registryUrl": self.url,
            "clusterName": cluster.name,
            "joinToken": {"value": token},
            "features": {name: feature for name, feature in _FEATURES.items() if name in offered},
        }
        _install_chart(cluster, chart, AGENT_NAMESPACE, values)
        cluster.wait_for_rollout(AGENT_NAMESPACE, "claims-agent")

    def _wait_for_registry(self) -> None:
        self.wait(lambda: answers(f"{self.url}/readyz", self.ca_file, via=self._socket), "the registry to answer")

    def wait_for_members(self) -> None:
        def all_ready() -> bool:
            return [each["health"] for each in self.get("/v1/clusters")["items"]].count("Ready") >= len(self.clusters)

        self._wait_for_registry()
        self.wait(all_ready, "every cluster to be a ready member")


@contextmanager
def running_lab(clusters: int = 2, source: Path = CHECKOUT) -> Iterator[Lab]:
    """A new lab with the product installed. It ends with this block, or with this process however that ends."""
    directory = scratch_directory("lab")
    try:
        with Sandbox(directory / "sandbox.log") as sandbox, ThreadPoolExecutor(1) as background:
            build = background.submit(images.build_product, source=source)
            _start_network(directory, sandbox.shell, clusters)
            lab = Lab(directory)
            try:
                lab.start_nodes()
                _side_by_side(install_dns, lab.clusters)
                build.result()
                lab.install(source)
            except (TimeoutError, ChildProcessError) as error:
                error.add_note(lab.describe())
                raise
            yield lab
    finally:
        remove_scratch(directory)


def _start_network(directory: Path, shell: Shell, clusters: int) -> None:
    """A bridge that the nodes plug into, one etcd for all of them, and the files that they share."""
    shell.script(f"""
        ip link set lo up
        ip link add lab type bridge; ip address add {GATEWAY}/24 dev lab; ip link set lab up
        # Pods reach other clusters' pods by way of the gateway.
        echo 1 >/proc/sys/net/ipv4/ip_forward
    """)
    urls = (f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}")
    data = (f"--data-dir={directory / 'etcd'}", "--unsafe-no-fsync")
    shell.spawn("etcd", *urls, *data, log=directory / "etcd.log", env=GO_ENV)
    (directory / "tokens.csv").write_text(f"{secrets.token_hex(16)},admin,admin,system:masters\n")
    (directory / "lab.json").write_text(json.dumps({"enter": shell.enter, "clusters": clusters}))


def write_enter_script(lab: Lab) -> Path:
    """A script that runs a command on the lab's network, with `kubectl` and `cluster-registry` set up."""
    env = debian.programs_env() | lab.cli_env
    env["PATH"] = f"{Path(COMMAND[0]).parent}:{env['PATH']}"
    env["KUBECONFIG"] = ":".join(str(cluster.kubeconfig) for cluster in lab.clusters)
    command = shlex.join([*lab.shell.enter, "env", *(f"{name}={value}" for name, value in env.items())])
    script = lab.directory / "enter"
    script.write_text(f'#!/bin/sh\nexec {command} env --chdir="$PWD" "$@"\n')
    script.chmod(0o755)
    return script


def _install_chart(cluster: LabCluster, chart: Path, namespace: str, values: Object) -> None:
    cluster.api.add_namespace(namespace, RESTRICTED)
    options = ("--install", f"--namespace={namespace}", "--values=-")
    cluster.helm("upgrade", chart.name, chart, *options, stdin=json.dumps(values))


def _side_by_side(action: Callable[[LabCluster], None], clusters: Sequence[LabCluster]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(action, clusters))
