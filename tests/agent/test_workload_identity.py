"""A real API server's keys and tokens, from the agent's report to kubectl."""

import json

from joserfc.jwk import RSAKey

from registry.schema import jose
from testbed.processes import checkout_env, run
from testbed.registry import COMMAND
from testbed.tools import binary
from tests.agent.harness import Agents, raised, until
from tests.fixtures.service_accounts import exchange_form


def test_the_agent_publishes_its_clusters_keys_and_follows_them(registry, new_clusters, tmp_path):
    issuer = {"url": registry.url, "audiences": ["peer"], "certificateAuthority": registry.ca_file.read_text()}
    rule = {"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}
    config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [rule]}
    (tmp_path / "authentication.json").write_text(json.dumps(config))
    [kube] = new_clusters(1, [f"--authentication-config={tmp_path / 'authentication.json'}"])
    kube.kubectl("create", "serviceaccount", "web")

    def mint(audience=f"{registry.url}/v1/clusters/a"):
        return kube.kubectl("create", "token", "web", f"--audience={audience}").stdout

    def exchange(token):
        return registry.http.post("/v1/oauth/token", data=exchange_form(token, "peer"))

    with Agents(registry, kube) as agents:
        agent = agents.join(features=("workload-identity",))
        first, subject = mint(), f"workload:default:{kube.uid}:default:web"
        assert jose.unsafe_peek(exchange(first).json()["access_token"])[1]["sub"] == subject
        assert "names 0 clusters" in exchange(mint("https://kubernetes.default.svc")).text

        (tmp_path / "token").write_text(first)
        flags = f"--registry={registry.url}", f"--ca-file={registry.ca_file}", f"--subject-token-file={tmp_path}/token"
        arguments = [*map(str, COMMAND[1:]), "exchange", "--audience=peer", *flags]
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "args": arguments}
        kubeconfig = json.loads(kube.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] = {"exec": plugin | {"command": str(COMMAND[0])}}
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        options = f"--kubeconfig={tmp_path}/kubeconfig", f"--cache-dir={tmp_path}", "-o=jsonpath={..username}"
        assert run(binary("kubectl"), "auth", "whoami", *options, env=checkout_env()).stdout == subject

        kube.stop()
        agents.expect(lambda it: "cannot read /" in raised(it))
        assert exchange(first).is_success, "an outage of the API server withdrew its keys"
        (kube.directory / "service-accounts.key").write_bytes(RSAKey.generate_key(2048).as_pem(private=True))
        kube.start()
        second = mint()
        until(lambda: exchange(second).is_success, "the new key")
        assert not exchange(first).is_success
        assert "cannot read" not in raised(registry.cluster("a"))

        agent.stop()
        agents.start()
        until(lambda: not exchange(second).is_success, "an agent without the feature to withdraw the keys")
