"""A cluster of one node, with its control plane, kubelet, kube-proxy and containerd."""

import json
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from testbed.http import answers, connect
from testbed.kube import GO_ENV, SIGNING_KEY, api_server_flags, kubeconfig_for, write_signing_key
from testbed.kube_api import NODES, KubeApi, Object
from testbed.lab import debian, images
from testbed.lab.namespaces import INIT, UNSHARE, Shell
from testbed.processes import Argument, wait_until

GATEWAY = "172.30.0.1"
ETCD = f"http://{GATEWAY}:2379"
WAIT_SECONDS = 300.0  # For any wait. Generous, since the lab shares the processor with other tests.
_EXITED = "exited, and is restarted; its status was"


class LabCluster:
    """Holds nothing that is not in the lab's directory, so any process can drive a lab that another started."""

    def __init__(self, lab_directory: Path, network: Shell, number: int) -> None:
        self.name = f"cluster-{number}"
        self.node = f"node-{number}"
        self.address = f"172.30.0.{10 + number}"
        self.url = f"https://{self.address}:6443"
        self.pod_cidr = f"10.{200 + number}.0.0/24"
        self.service_cidr = f"10.{95 + number}.0.0/16"
        self.dns_address = f"10.{95 + number}.0.10"
        self.directory = lab_directory / self.name
        self.kubeconfig = self.directory / "kubeconfig"
        self._lab_directory = lab_directory
        self._network = network
        self._token = (lab_directory / "tokens.csv").read_text().split(",")[0]
        self._ca_file = self.directory / "apiserver.crt"
        self._socket = self.directory / "api.sock"
        self._pid_file = self.directory / "node.pid"

    @cached_property
    def api(self) -> KubeApi:
        return KubeApi(connect(self.url, self._ca_file, self._token, via=self._socket))

    @property
    def running(self) -> bool:
        return self._pid_file.exists()

    @property
    def shell(self) -> Shell:
        """Runs commands on the node."""
        return self._network.inside(int(self._pid_file.read_text()), "net", "uts")

    def kubectl(self, *arguments: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl-cache'}")
        return self._network.run("kubectl", *options, *arguments, stdin=stdin, check=check, timeout=WAIT_SECONDS)

    def helm(self, *arguments: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        env = {f"HELM_{part}_HOME": str(self.directory / "helm") for part in ("CACHE", "CONFIG", "DATA")}
        command = ("helm", f"--kubeconfig={self.kubeconfig}", *arguments)
        return self._network.run(*command, stdin=stdin, check=check, env=env, timeout=WAIT_SECONDS)

    def pods(self, namespace: str, selector: str = "") -> list[Object]:
        """Those that are being deleted are included."""
        return self.api.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)

    def ready_pods(self, namespace: str, selector: str = "") -> list[Object]:
        pods = self.pods(namespace, selector)
        return [pod for pod in pods if _is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]

    def wait_for_rollout(self, namespace: str, deployment: str) -> None:
        def done() -> bool:
            for pod in self.pods(namespace):
                if any(each["restartCount"] > 3 for each in pod["status"].get("containerStatuses", ())):
                    raise ChildProcessError(f"{namespace}/{pod['metadata']['name']} keeps exiting in {self.name}")
            found = self.api.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}")
            counts = {found["status"].get(each) for each in ("replicas", "updatedReplicas", "availableReplicas")}
            is_current = found["status"].get("observedGeneration") == found["metadata"]["generation"]
            return is_current and counts == {found["spec"]["replicas"]}

        wait_until(done, f"{namespace}/{deployment} to roll out in {self.name}", WAIT_SECONDS)

    def add_volume(self, name: str, size: str = "5Gi") -> None:
        """A PersistentVolume that any claim with no storage class can bind. It outlasts a killed node."""
        path = self.directory / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [self.node]}
        spec = {
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.api.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})

    def trust_issuers(self, issuers: Sequence[Object]) -> None:
        """Accept these issuers' JWTs, with `sub` as the user. The API server notices within a minute."""
        rules = [{"issuer": each, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}} for each in issuers]
        config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": rules}
        (self.directory / "authentication.json").write_text(json.dumps(config))

    def load_image(self, archive: Path) -> None:
        self.shell.run("ctr", "--namespace=k8s.io", "images", "import", archive, timeout=WAIT_SECONDS)

    def crashes(self) -> list[str]:
        """For each component that has exited, the last lines that it wrote first."""
        parts = (log.read_text(errors="replace").partition(_EXITED) for log in sorted(self.directory.glob("*.log")))
        return [before[-3000:] + exited + after.partition("\n")[0] for before, exited, after in parts if exited]

    def kill(self) -> None:
        """End every process of the node at once, as a power cut would. The API server is one of them."""
        self._network.run("sh", "-c", f"kill -KILL {self._pid_file.read_text()}")
        self._pid_file.unlink()

    def start(self, archives: Sequence[Path]) -> None:
        """Boot the node with these images, and wait until it is ready. After `kill`, its objects are still in etcd."""
        if not self.directory.exists():
            self._configure()
            listen = f"UNIX-LISTEN:{self._socket},fork"
            self._network.spawn("socat", listen, f"TCP:{self.address}:6443", log=self.directory / "socat.log")
        self._boot()
        self._spawn("containerd", f"--config={self.directory / 'containerd.toml'}")
        self._start_api_server()
        wait_until(lambda: not self.shell.run("ctr", "version", check=False).returncode, "containerd", WAIT_SECONDS)
        for archive in archives:
            self.load_image(archive)
        readyz = f"{self.url}/readyz"
        wait_until(lambda: answers(readyz, self._ca_file, self._token, via=self._socket), readyz, WAIT_SECONDS)
        self._start_components()
        wait_until(lambda: _is_ready(self.api.find(f"{NODES}/{self.node}") or {}), self.node, WAIT_SECONDS)

    def _boot(self) -> None:
        booted = self.directory / "booted"
        booted.unlink(missing_ok=True)
        holder = ("sh", "-c", 'echo $$ >"$0"; exec "$@"', self._pid_file, *UNSHARE, "--net", "--uts")
        self._network.spawn(
            *holder, "sh", "-c", 'touch "$0"; exec "$@"', booted, *INIT, log=self.directory / "node.log"
        )
        wait_until(booted.exists, f"{self.node} to boot", WAIT_SECONDS)
        self._network.script(f"""
            ip link delete {self.node} 2>/dev/null || true
            ip link add {self.node} type veth peer name eth0 netns $(cat {self._pid_file})
            ip link set {self.node} master lab up
            ip route replace {self.pod_cidr} via {self.address}
        """)
        self.shell.script(f"""
            hostname {self.node}
            ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up
            ip route add default via {GATEWAY}
            echo 1 >/proc/sys/net/ipv4/ip_forward
            for folder in /run /var/lib /var/log; do mount -t tmpfs none $folder; done

            # The kubelet would tune the host's kernel and cgroups. Only the network's settings are the node's own.
            mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net
            for folder in /proc/sys $(findmnt --list --noheadings --types cgroup,cgroup2 --output target); do
                mount -o remount,bind,ro,nosuid,nodev,noexec $folder
            done
            mount --make-rshared /
        """)

    def _start_api_server(self) -> None:
        self._spawn(
            "kube-apiserver",
            *api_server_flags(self.name, self.directory, ETCD, self.service_cidr, self._lab_directory / "tokens.csv"),
            f"--advertise-address={self.address}",
            f"--authentication-config={self.directory / 'authentication.json'}",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_components(self) -> None:
        kubeconfig = f"--kubeconfig={self.kubeconfig}"
        alone = (kubeconfig, "--leader-elect=false", "--secure-port=0")
        plugins = "/var/lib/volume-plugins"
        self._spawn(
            "kube-controller-manager", *alone, f"--root-ca-file={self._ca_file}", f"--flex-volume-plugin-dir={plugins}"
        )
        self._spawn("kube-scheduler", *alone)
        self._spawn(
            "kubelet",
            kubeconfig,
            f"--config={self.directory / 'kubelet.json'}",
            f"--node-ip={self.address}",
            f"--volume-plugin-dir={plugins}",
        )
        self._spawn(
            "kube-proxy",
            kubeconfig,
            "--proxy-mode=nftables",
            f"--cluster-cidr={self.pod_cidr}",
            # Zero leaves these settings of the kernel alone.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )

    def _spawn(self, program: str, *arguments: str) -> None:
        """Kubernetes' components exit on errors that they cannot handle, and count on being started again."""
        restart = f'while true; do "$@"; echo "$1 {_EXITED} $?"; sleep 1; done'
        self.shell.spawn(
            "sh", "-c", restart, "sh", program, *arguments, log=self.directory / f"{program}.log", env=GO_ENV
        )

    def _configure(self) -> None:
        (self.directory / "cni").mkdir(parents=True)
        write_signing_key(self.directory / SIGNING_KEY)
        self.trust_issuers([])
        addresses = {"type": "host-local", "subnet": self.pod_cidr, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]}
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self.address,
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDomain": "cluster.local",
            "clusterDNS": [self.dns_address],
            "resolvConf": "",
            "syncFrequency": "10s",  # How soon a mounted ConfigMap follows a change.
            # The node has no cgroups and no disk of its own, so limits are not enforced and nothing is evicted.
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failCgroupV1": False,
            "failSwapOn": False,
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "1Mi"},
            "makeIPTablesUtilChains": False,
        }
        kubeconfig = kubeconfig_for(self.name, self.url, self._ca_file.name, "admin", self._token)
        for name, content in {"cni/lab.conflist": network, "kubelet.json": kubelet, "kubeconfig": kubeconfig}.items():
            (self.directory / name).write_text(json.dumps(content))
        (self.directory / "containerd.toml").write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.BUSYBOX}"
            disable_cgroup = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            cni = {{bin_dir = "{debian.programs()}/usr/lib/cni", conf_dir = "{self.directory}/cni"}}
        """)


def _is_ready(pod_or_node: Object) -> bool:
    conditions = pod_or_node.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
