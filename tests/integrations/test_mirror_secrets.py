"""The Secrets that the mirror keeps for Argo CD and for upstream's secretreader plugin."""

import json
import re
from base64 import b64decode

import pytest
import yaml
from kubernetes.client import Configuration

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.transport import Transport
from claims_agent.workers import StopSignal, Workers
from registry.cli.main import run as run_command
from registry.mirror.secret_controller import SecretController
from registry.mirror.secret_manifests import ArgoSecrets, TokenSecrets
from testbed import charts
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.processes import run, wait_until
from testbed.tools import CHECKOUT, binary
from tests.integrations.calls import PROFILES

SECRETS = "/api/v1/namespaces/default/secrets"


@pytest.fixture
def kubeconfig(kube):
    """With only the permissions that the manual lists."""
    [role] = re.findall(r"```yaml\n([^`]*kind: Role\n[^`]*)```", (CHECKOUT / "docs/mirror.md").read_text())
    role = yaml.safe_load(role)
    metadata = {"name": "secrets-mirror", "namespace": "default"}
    binding = {
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    for each in (role, binding, {"apiVersion": "v1", "kind": "ServiceAccount"}):
        kube.api.apply({"apiVersion": role["apiVersion"]} | each | {"metadata": metadata})
    return kube.service_account_kubeconfig("default", metadata["name"])


@pytest.fixture(autouse=True)
def _keep_logging(monkeypatch):
    monkeypatch.setattr("registry.server.logs.configure_logging", lambda: None)  # It is for a whole process.


def viewer_token(http):
    return checked(http.post("/v1/tokens", json={"name": "argocd", "role": "viewer"})).json()["token"]


def controller(api, token, kubeconfig, kind, stop):
    source = Configuration(host=api.url, api_key={"BearerToken": f"Bearer {token}"})
    return SecretController(
        KubeApi(Transport(lambda: source)), KubeApi.connect(kubeconfig), kind("test", "default"), 60, stop
    )


def held(kube):
    return {each["metadata"]["name"]: each for each in kube.api.items(SECRETS)}


def data(secret):
    return {key: b64decode(value).decode() for key, value in secret["data"].items()}


def test_secrets_follow_the_fleet_and_spare_what_is_not_the_mirrors(api, kube, kubeconfig):
    def sync():
        results = [
            controller(api, token, kubeconfig, each, StopSignal()).run_once() for each in (ArgoSecrets, TokenSecrets)
        ]
        assert [result.failures for result in results] == [[], []]
        return [str(each) for result in results for each in result.taken]

    token, on = viewer_token(api.http), {"gateway": True}
    api.join("a", on, labels={"env": "prod", "app.kubernetes.io/instance": "x"})
    api.join("taken", on), api.join("off")
    kube.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "taken", "namespace": "default"}})
    theirs = held(kube)["taken"]
    assert sync() == ["Secret default/taken exists and is not this mirror's; it is left alone"]
    first = held(kube)
    assert first.keys() == {"a", "taken", "cluster-registry.a", "cluster-registry.taken"}
    labels = first["cluster-registry.a"]["metadata"]["labels"]
    assert labels.items() >= {"argocd.argoproj.io/secret-type": "cluster", "env": "prod"}.items()
    assert "app.kubernetes.io/instance" not in labels
    assert api.core.gateway_tokens.authenticate(data(first["a"])["token"]).only_gateway_of == "a"
    sync()
    assert held(kube) == first, "a restart wrote them again"

    added = {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "now"}}, "stringData": {"shard": "2"}}
    kube.api.patch(f"{SECRETS}/cluster-registry.a", added)
    api.patch("a", labels={"env": None})
    api.clock.advance(30)
    api.http.delete("/v1/clusters/taken")
    sync()
    second = held(kube)
    argo = second["cluster-registry.a"]
    assert (second.keys(), second["taken"]) == ({"a", "taken", "cluster-registry.a"}, theirs)
    assert json.loads(data(argo)["config"])["bearerToken"] == data(second["a"])["token"] != data(first["a"])["token"]
    assert (data(argo)["shard"], argo["metadata"]["annotations"]["argocd.argoproj.io/refresh"]) == ("2", "now")
    assert "env" not in argo["metadata"]["labels"]


def test_only_a_registry_that_answers_can_have_a_secret_deleted(api, kube, kubeconfig):
    token, stop = viewer_token(api.http), StopSignal()
    member = api.join("a", {"gateway": True})
    running = controller(api, token, kubeconfig, TokenSecrets, stop)
    running.start(Workers(stop))
    try:
        wait_until(lambda: held(kube).keys() == {"a"}, "the first Secret")
        kube.api.delete(f"{SECRETS}/a")
        wait_until(lambda: held(kube).keys() == {"a"}, "the Secret to be put back")
        member.report(gateway=False)
        api.join("b", {"gateway": True}), api.join("c", {"gateway": True})
        wait_until(lambda: held(kube).keys() == {"a", "b", "c"}, "the new members' Secrets")
        api.http.delete("/v1/clusters/c")
        wait_until(lambda: held(kube).keys() == {"a", "b"}, "the Secret of a member that left to go")
    finally:
        stop.set()

    before = held(kube)
    with_empty_cache = controller(api, token, kubeconfig, TokenSecrets, StopSignal())._reconcile
    with_empty_cache([], before.values(), refresh=False)
    api.stop()
    with pytest.raises(KubeError):
        with_empty_cache([], before.values(), refresh=False)
    assert held(kube) == before


def test_the_command_refuses_an_admin_token_and_bad_flags(api, kube, kubeconfig, capsys):
    api.join("a", {"gateway": True})
    once = ["mirror", "--once", "--secrets-only", f"--data-dir={api.settings.data_dir}", f"--kubeconfig={kubeconfig}"]
    for flags, words in [
        (["--argocd-secrets=default"], "run the mirror with a viewer token"),
        (["--token-secrets=Not Valid"], "--token-secrets: 'Not Valid' is not a DNS label"),
        (["--token-secrets=default", "--token-ttl=2d"], "--token-ttl: must be from 1m to 24h"),
        ([], "--secrets-only needs"),
    ]:
        assert run_command([*once, *flags]) == 1
        assert words in capsys.readouterr().err
    assert held(kube) == {}


def test_a_kubeconfig_from_each_kind_of_secret_reaches_a_real_member(registry, kube, tmp_path):
    """The mirror has its chart's flags and permissions. The one API server is both its cluster and the member."""
    token = viewer_token(registry.http)
    values = {
        "registryUrl": registry.url,
        "token": {"secretName": "mine"},
        "privateCa": registry.ca_file.read_text(),
        "secrets": {"argocdNamespace": "default", "secretreaderNamespace": "default"},
    }
    pod = charts.install_chart(kube, "cluster-registry-mirror", values)["spec"]
    (tmp_path / "token").write_text(token)
    (tmp_path / "ca.crt").write_text(values["privateCa"])
    flags = [each.replace("/etc/mirror", str(tmp_path)) for each in pod["containers"][0]["args"]]
    flags.append(f"--kubeconfig={kube.service_account_kubeconfig(charts.NAMESPACE, pod['serviceAccountName'])}")

    def whoami(cluster, bearer):
        kubeconfig = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": bearer}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        options = f"--kubeconfig={tmp_path / 'config'}", f"--cache-dir={tmp_path}", "-o=jsonpath={..username}"
        result = run(binary("kubectl"), "auth", "whoami", *options, check=False)
        return result.stdout or result.stderr

    join_token = registry.join_token(autoApprove=True)
    with AgentProcess(registry.url, kube.kubeconfig, join_token=join_token, name="a", enable=["gateway"]) as agent:
        agent.wait_until(lambda: registry.http.get("/v1/clusters/a/proxy/version").is_success, "the gateway")
        assert run_command(["mirror", "--once", *flags]) == 0
        secrets = held(kube)

        argo = data(secrets["cluster-registry.a"])
        config = json.loads(argo["config"])
        for_argo = {"server": argo["server"], "certificate-authority-data": config["tlsClientConfig"]["caData"]}
        assert (argo["name"], whoami(for_argo, config["bearerToken"])) == ("a", "cluster-registry:argocd")

        [profile] = kube.api.items(PROFILES)
        [provider] = profile["status"]["accessProviders"]
        [extension] = provider["cluster"]["extensions"]
        assert (provider["name"], extension["name"]) == (
            "cluster-registry-gateway",
            "client.authentication.k8s.io/exec",
        )
        bearer = data(secrets[extension["extension"]["clusterName"]])["token"]
        assert whoami(provider["cluster"], bearer) == "cluster-registry:argocd"

        assert token not in (bearer, config["bearerToken"])
        elsewhere = registry.client(bearer).get("/v1/clusters/b/proxy/version")
        assert (elsewhere.status_code, "only for the gateway of cluster a" in elsewhere.text) == (403, True)
        checked(registry.http.delete(f"/v1/tokens/{token.split('.')[1]}"))
        assert registry.client(bearer).get("/v1/clusters/a/proxy/version").status_code == 401
