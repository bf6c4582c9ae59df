"""Real Kubernetes API servers on loopback, any number of them over one etcd.

There is no kubelet: callers create Nodes and Pods and set their status.
"""

import itertools
import json
import secrets
import signal
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from testbed.http import answers, connect
from testbed.kube_api import CRDS, NAMESPACES, NODES, KubeApi, Object
from testbed.ports import free_port
from testbed.processes import Argument, Process, run
from testbed.tools import binary

# These servers are short-lived, so they trade memory for less time spent collecting garbage.
GO_ENV = {"GOGC": "300"}
SIGNING_KEY = "service-accounts.key"


def write_signing_key(path: Path) -> None:
    """The key with which an API server signs the tokens of ServiceAccounts."""
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))


def api_server_flags(name: str, directory: Path, etcd_url: str, service_cidr: str, tokens: Path) -> list[str]:
    """Those that every API server here has. `directory` holds its `SIGNING_KEY`, and gets its certificate."""
    return [
        f"--etcd-servers={etcd_url}",
        f"--etcd-prefix=/{name}",
        "--watch-cache=false",  # This etcd is too old to keep the cache consistent.
        f"--cert-dir={directory}",
        f"--service-cluster-ip-range={service_cidr}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={directory / SIGNING_KEY}",
        f"--service-account-signing-key-file={directory / SIGNING_KEY}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        "--enable-priority-and-fairness=false",
    ]


def kubeconfig_for(name: str, url: str, ca_file: str, user: str, token: str, namespace: str | None = None) -> Object:
    context = {"cluster": name, "user": user} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority": ca_file}}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": name, "context": context}],
    }


class Etcd(Process):
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.url = f"http://127.0.0.1:{free_port()}"
        self._numbers = itertools.count(1)
        self._clusters: list[KubeCluster] = []
        peer = f"http://127.0.0.1:{free_port()}"
        command: list[Argument] = [
            binary("etcd"),
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=50",
            "--election-timeout=250",
        ]
        super().__init__(command, directory / "etcd.log", env=GO_ENV)

    def ready(self) -> bool:
        return answers(f"{self.url}/health")

    def start_clusters(self, count: int, flags: Sequence[str] = ()) -> list["KubeCluster"]:
        """Start new, empty clusters side by side. They end with this etcd at the latest."""
        clusters = [KubeCluster(self, next(self._numbers), flags).launch() for _ in range(count)]
        self._clusters += clusters
        return [cluster.wait_ready() for cluster in clusters]

    def start_cluster(self, flags: Sequence[str] = ()) -> "KubeCluster":
        return self.start_clusters(1, flags)[0]

    def close(self) -> None:
        for cluster in self._clusters:
            cluster.close()
        super().close()


class KubeCluster(Process):
    """One kube-apiserver with RBAC on. `api`, `kubectl` and `kubeconfig` act as its administrator."""

    def __init__(self, etcd: Etcd, number: int, flags: Sequence[str] = ()) -> None:
        self.name = f"cluster-{number}"
        self.directory = etcd.directory / self.name
        self.directory.mkdir(parents=True)
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.service_cidr = f"10.{(95 + number) % 256}.0.0/16"
        self.ca_file = self.directory / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("admin", self.token)
        self._controllers: list[Process] = []

        tokens = self.directory / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        write_signing_key(self.directory / SIGNING_KEY)
        command: list[Argument] = [
            binary("kube-apiserver"),
            *api_server_flags(self.name, self.directory, etcd.url, self.service_cidr, tokens),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *flags,
        ]
        super().__init__(command, self.directory / "kube-apiserver.log", env=GO_ENV)

    @cached_property
    def api(self) -> KubeApi:
        return KubeApi(connect(self.url, self.ca_file, self.token))

    @property
    def uid(self) -> str:
        """The UID of kube-system, which is a cluster's id unless it claims another."""
        return str(self.api.get(f"{NAMESPACES}/kube-system")["metadata"]["uid"])

    def ready(self) -> bool:
        paths = ("/readyz", f"{NAMESPACES}/kube-system", f"{NAMESPACES}/default")
        return all(answers(self.url + path, self.ca_file, self.token) for path in paths)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        """Stop at once: a graceful stop waits a minute for open watches, and the state is in etcd."""
        super().stop(how)

    def close(self) -> None:
        self._stop_controllers()
        if "api" in vars(self):
            self.api.http.close()
        super().close()

    def kubectl(self, *arguments: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl-cache'}")
        return run(binary("kubectl"), *options, *arguments, stdin=stdin, check=check)

    def write_kubeconfig(self, user: str, token: str, namespace: str | None = None) -> Path:
        config = kubeconfig_for(self.name, self.url, str(self.ca_file), user, token, namespace)
        path = self.directory / f"{user}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """A kubeconfig with the permissions of an existing ServiceAccount."""
        token = self.kubectl("create", "token", name, f"--namespace={namespace}").stdout.strip()
        return self.write_kubeconfig(f"{namespace}.{name}", token, namespace)

    def start_controllers(self, *controllers: str) -> Process:
        """Run kube-controller-manager with only these, such as "deployment", "replicaset", "job", "namespace"."""
        flags = (f"--controllers={','.join(controllers)}", "--kube-api-qps=200", "--kube-api-burst=400")
        return self._start_component("kube-controller-manager", *flags)

    def start_scheduler(self) -> Process:
        """Run kube-scheduler, which binds pods to the Nodes that callers have created."""
        return self._start_component("kube-scheduler", "--kube-api-qps=500", "--kube-api-burst=500")

    def reset(self) -> None:
        """Remove what tests usually leave behind, for a fraction of the cost of a new cluster.

        Gone are nodes, all custom objects, and the pods, Secrets and Leases of every namespace. CRDs, namespaces,
        RBAC, other built-in kinds and the cluster's uid stay.
        """
        self._stop_controllers()
        if not self.running:
            self.start()
        self.api.delete(NODES)
        kinds = [("/api/v1", "pods"), ("/api/v1", "secrets"), ("/apis/coordination.k8s.io/v1", "leases")]
        for crd in self.api.items(CRDS):
            version = next(each["name"] for each in crd["spec"]["versions"] if each["served"])
            kinds.append((f"/apis/{crd['spec']['group']}/{version}", crd["spec"]["names"]["plural"]))
        for root, plural in kinds:
            for namespace in {each["metadata"].get("namespace") for each in self.api.items(f"{root}/{plural}")}:
                self.api.delete(f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}")

    def _start_component(self, program: str, *flags: str) -> Process:
        alone = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        process = Process([binary(program), *alone, *flags], self.directory / f"{program}.log", env=GO_ENV)
        self._controllers.append(process)
        return process.start()

    def _stop_controllers(self) -> None:
        while self._controllers:
            self._controllers.pop().close()
