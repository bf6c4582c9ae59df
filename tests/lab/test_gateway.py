"""kubectl on real pods through the gateway, in a member that nothing outside can dial."""

import pytest

from testbed.lab import workloads
from testbed.lab.lab import REGISTRY_NAMESPACE

# Like a NAT, it lets in only the replies to connections that were made from inside.
FIREWALL = """
table inet nat_like {
    chain inbound {
        type filter hook prerouting priority -150
        iifname "eth0" ct state new drop
    }
}
"""
# kubectl's own switches. Without them it tries a WebSocket first.
SPDY = {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false", "KUBECTL_PORT_FORWARD_WEBSOCKETS": "false"}


@pytest.fixture
def member(lab, namespace):
    cluster = lab.clusters[1]
    script = f"echo started; {{ until [ -e /tmp/go ]; do sleep 0.1; done; echo later; }} & {workloads.SERVE}"
    deployment = workloads.deployment("web", script)
    cluster.api.create(deployment | {"metadata": {"name": "web", "namespace": namespace}})
    cluster.wait_for_rollout(namespace, "web")
    cluster.shell.run("nft", "-f", "-", stdin=FIREWALL)
    yield cluster
    cluster.shell.run("nft", "delete", "table", "inet", "nat_like")


def test_logs_exec_cp_and_port_forward_over_websockets_and_spdy(lab, namespace, member, tmp_path):
    dial = f"import socket; socket.create_connection(('{member.address}', 6443), 1)"
    from_registry = ("-n", REGISTRY_NAMESPACE, "exec", "deploy/cluster-registry", "--", "python", "-c", dial)
    assert "timed out" in lab.clusters[0].kubectl(*from_registry, check=False).stderr

    (tmp_path / "kubeconfig").write_text(lab.cli("kubeconfig", "--cluster", member.name).stdout)
    [row] = lab.cli("get", "pods", "-n", namespace, "--clusters", "env=prod").stdout.splitlines()[1:]
    cluster, pod, ready, *_ = row.split()
    assert (cluster, ready) == (member.name, "1/1")

    def shell(script, env=None):
        setup = f"""
            cd {tmp_path}
            k="kubectl --kubeconfig=kubeconfig --cache-dir=cache -n {namespace}"
            wait_for() {{ until grep -q "$1" "$2"; do sleep 0.1; done; }}
        """
        return lab.shell.run("sh", "-ec", setup + script, env=env, timeout=120).stdout.splitlines()

    assert shell(f"""
        : >log; $k logs -f {pod} >log 2>&1 & trap "kill $!" EXIT
        wait_for started log; $k exec {pod} -- touch /tmp/go; wait_for later log; cat log
    """) == ["started", "later"]

    for env, protocol in (({}, "websocket"), (SPDY, "spdy/3.1")):
        output = shell(
            f"""
            echo typed | $k exec -v=8 -i {pod} -- sh -c 'cat; exit 7' 2>debug || echo "exit $?"
            head -c 3000000 /dev/urandom >sent
            $k cp sent {pod}:/tmp/file; $k cp {pod}:/tmp/file copied >/dev/null; cmp sent copied
            : >forward; $k port-forward {pod} :{workloads.PORT} >forward 2>&1 & trap "kill $!" EXIT
            wait_for Forwarding forward
            port=$(sed -n 's/.*127.0.0.1:\\([0-9]*\\) .*/\\1/p' forward)
            printf 'GET /file HTTP/1.0\\r\\n\\r\\n' | socat -t 60 - TCP:127.0.0.1:$port | tail -c 3000000 | cmp sent -
        """,
            env,
        )
        assert output == ["typed", "exit 7"]
        debug = (tmp_path / "debug").read_text().lower()
        assert ("websocket.go" in debug, "fallback" in debug) == (protocol == "websocket", False)
