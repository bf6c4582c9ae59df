"""Real kubectl, a real API server and an agent with only its chart's permissions. tests/lab/ has the real pods.

The agent reaches two replicas through a proxy and a load balancer. Callers use the second, which has two workers.
"""

import json
import os
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from registry.cli.main import run as run_command
from testbed.agent import AgentProcess
from testbed.charts import NAMESPACE, install_agent_chart
from testbed.http import checked
from testbed.ports import free_port
from testbed.processes import run, wait_until
from testbed.registry import RegistryProcess
from testbed.tools import binary
from tests.agent.servers import make_tls
from tests.deploy.tls_proxy import tls_proxy
from tests.gateway.harness import LoadBalancer

GATEWAY = {"enabled": True, "roles": {"admin": "cluster-admin"}, "namespaces": {"shop": "cluster-admin"}}
PROXY = "/v1/clusters/geneva/proxy"


@pytest.fixture(scope="module")
def fleet(new_clusters, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gateway")
    with ExitStack() as stack:
        first = stack.enter_context(RegistryProcess(directory))
        second = RegistryProcess(directory, flags=["--workers=2"]).launch()
        stack.callback(second.close)
        [kube] = new_clusters()
        kube.api.add_namespace("shop")
        balancer = stack.enter_context(LoadBalancer(first.port, second.port))
        _, proxy_ca = make_tls(directory, "proxy")
        pair = directory / "proxy-server.pem"
        proxy_url, _ = stack.enter_context(tls_proxy(pair, pair, balancer.port))
        url = f"https://127.0.0.1:{free_port()}"  # Nothing listens there, so the proxy is the only way.
        agent = AgentProcess(
            url,
            install_agent_chart(kube, url, {"features": {"gateway": GATEWAY}}),
            join_token=first.join_token(autoApprove=True, labels={"env": "prod"}),
            name="geneva",
            enable=["gateway"],
            flags=[f"--namespace={NAMESPACE}", f"--ca-file={proxy_ca}"],
            env={"HTTPS_PROXY": proxy_url, "https_proxy": proxy_url, "NO_PROXY": "", "no_proxy": ""},
        )
        stack.enter_context(agent)
        second.wait_ready()
        agent.wait_until(lambda: second.http.get(f"{PROXY}/version").is_success, "the gateway")
        yield SimpleNamespace(first=first, registry=second, kube=kube, agent=agent, directory=directory, url=url)


@pytest.fixture
def cli(fleet, monkeypatch, capsys):
    for name in [name for name in os.environ if name.startswith("CLUSTER_REGISTRY_")]:
        monkeypatch.delenv(name)

    def cli(*arguments, token=None, code=0):
        for name in ("CLUSTER_REGISTRY_URL", "CLUSTER_REGISTRY_CA_FILE"):
            monkeypatch.setenv(name, fleet.registry.cli_env[name])
        monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", token or fleet.registry.admin_token)
        result = subprocess.CompletedProcess(arguments, run_command(arguments), *capsys.readouterr())
        assert result.returncode == code, result.stderr
        return result

    return cli


@pytest.fixture
def kubectl_as(fleet, cli):
    def kubectl_as(name, role, **limits):
        issued = checked(fleet.registry.http.post("/v1/tokens", json={"name": name, "role": role, **limits})).json()
        path = fleet.directory / f"{name}.kubeconfig"
        path.write_text(cli("kubeconfig", "--cluster", "geneva", token=issued["token"]).stdout)
        command = [binary("kubectl"), f"--kubeconfig={path}", f"--cache-dir={fleet.directory / 'cache'}"]

        def kubectl(*arguments, **options):
            return run(*command, *arguments, **options)

        kubectl.command, kubectl.token_id = command, issued["id"]
        return kubectl

    return kubectl_as


def config_map(name, **data):
    return yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})


def test_a_team_applies_gets_and_watches_where_the_members_rbac_lets_it_until_its_token_is_deleted(fleet, kubectl_as):
    team, viewer = kubectl_as("team", "scheduler", namespaces=["shop"]), kubectl_as("anyone", "viewer")

    who = json.loads(team("auth", "whoami", "-o=json", "--as=system:admin", "--as-group=system:masters").stdout)
    assert who["status"]["userInfo"] == {
        "username": "cluster-registry:team",
        "groups": ["cluster-registry:role:scheduler", "cluster-registry:namespace:shop", "system:authenticated"],
    }
    team("apply", "--server-side", "-f=-", stdin=config_map("large", text="é" * 400_000))
    assert fleet.kube.api.get("/api/v1/namespaces/shop/configmaps/large")["data"] == {"text": "é" * 400_000}
    assert team("get", "configmap", "large", "-o=jsonpath={.data.text}").stdout == "é" * 400_000
    assert 'User "cluster-registry:team" cannot list' in team("get", "secrets", "-A", check=False).stderr
    assert "Forbidden" in viewer("get", "configmaps", "-n=shop", check=False).stderr

    watch = [*team.command, "get", "configmaps", "--watch", "-o=name"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watching, ExitStack() as stack:
        stack.callback(watching.kill)
        assert watching.stdout.readline() == "configmap/large\n"
        team("apply", "-f=-", stdin=config_map("small"))
        assert watching.stdout.readline() == "configmap/small\n"
        checked(fleet.first.http.delete(f"/v1/tokens/{team.token_id}"))
        watching.wait(60)


def test_get_puts_members_in_one_table_and_names_those_that_did_not_answer(fleet, cli, monkeypatch):
    monkeypatch.setattr("registry.cli.member_reads._PAGE_SIZE", 2)
    for name, image, phase, ready in [
        ("web", "shop/web:1.4", "Running", "True"),
        ("crashing", "shop/cart:2", "Running", "False"),
        ("done", "shop/web:1.3", "Succeeded", "False"),
    ]:
        spec = {"containers": [{"name": "main", "image": image}]}
        fleet.kube.api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop"}, "spec": spec}
        )
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
        fleet.kube.api.set_status(f"/api/v1/namespaces/shop/pods/{name}", status)
    template = {"metadata": {"labels": {"a": "b"}}, "spec": spec}
    workload = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    metadata = {"name": "web", "namespace": "shop"}
    fleet.kube.api.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": workload})
    checked(fleet.registry.http.post("/v1/clusters:import", json={"items": [{"name": "lyon"}]}))

    def rows(*arguments):
        return [line.split() for line in cli("get", *arguments, "--clusters", "env=prod").stdout.splitlines()]

    heading, *pods = rows("pods", "-A")
    assert heading == ["CLUSTER", "NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "AGE"]
    assert [row[:3] for row in pods] == [["geneva", "shop", name] for name in ("crashing", "done", "web")]
    assert [row[2] for row in rows("po", "-A", "--failing")] == ["NAME", "crashing"]
    assert [(row[2], row[-1]) for row in rows("pods", "-A", "--image", "web:1.4")[1:]] == [("web", "shop/web:1.4")]
    assert [row[:2] for row in rows("deploy", "-n", "shop", "--image", "web:1.3")[1:]] == [["geneva", "web"]]
    assert rows("deployments.v1.apps", "-n", "shop")[1][:2] == ["geneva", "web"]
    assert "NODE" in rows("pod/web", "-n", "shop", "-o", "wide")[0]
    assert rows("namespaces", "shop")[1][:3] == ["geneva", "shop", "Active"]

    partial = cli("get", "deployments.apps", "-n", "shop", "-o", "json", code=3)
    assert partial.stderr == "no answer from lyon: the gateway is not enabled\n"
    printed = json.loads(partial.stdout)
    assert [(each["cluster"], each["object"]["kind"]) for each in printed["items"]] == [("geneva", "Deployment")]
    assert list(printed["unanswered"]) == ["lyon"]
    assert "no resource type 'pdos'" in cli("get", "pdos", "--cluster", "geneva", code=1).stderr
    for types in ("pods,deploy", "all", "", ".apps"):
        assert "give one type" in cli("get", types, code=1).stderr
    assert "--image is empty" in cli("get", "pods", "--image=", code=1).stderr
    assert "no member is called rome" in cli("get", "pods", "--cluster", "rome", code=1).stderr
    assert "--enable gateway" in cli("kubeconfig", "--cluster", "lyon", code=1).stderr


def test_the_chart_can_limit_whom_the_agent_may_impersonate(fleet):
    install_agent_chart(fleet.kube, fleet.url, {"features": {"gateway": GATEWAY | {"users": ["admin"]}}})
    stranger = fleet.registry.http.post("/v1/tokens", json={"name": "stranger", "role": "admin"}).json()["token"]
    with fleet.registry.client(stranger) as client:
        wait_until(lambda: "cannot impersonate" in client.get(f"{PROXY}/api/v1/secrets").text, "the narrower role")
    checked(fleet.registry.http.get(f"{PROXY}/api/v1/secrets"))


def test_the_gateway_outlives_the_replica_that_had_its_tunnel_and_ends_with_the_membership(fleet):
    fleet.first.kill()
    fleet.agent.wait_until(lambda: fleet.registry.http.get(f"{PROXY}/version").is_success, "the tunnel to move")

    with ExitStack() as stack:
        watch = f"{PROXY}/api/v1/namespaces?watch=true"
        # Each has a connection of its own, so they are spread over the workers.
        watches = [stack.enter_context(fleet.registry.http.stream("GET", watch)).iter_lines() for _ in range(12)]
        assert {json.loads(next(lines))["type"] for lines in watches} == {"ADDED"}
        checked(fleet.registry.http.post("/v1/clusters/geneva:revoke"))
        for lines in watches:
            with pytest.raises(Exception, match="incomplete chunked read"):
                list(lines)
