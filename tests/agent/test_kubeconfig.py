"""A kubeconfig means to the agent what it means to kubectl, and credentials and CAs may change under it."""

import base64
import json
import logging
import ssl
import subprocess
import sys
import warnings

import pytest
from kubernetes.config import exec_provider, incluster_config

from claims_agent.errors import AgentError, KubeError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.kubeconfig import ConfigurationSource
from tests.agent.servers import Server, kubeconfig, make_tls


class Gate(Server):
    """Takes one token. As an API server does, it answers a wrong one with 401, and none with 403."""

    def __init__(self, token, tls=None):
        self.token, self.accepted = token, []
        super().__init__(self._answer, tls)

    def _answer(self, request):
        sent = request.headers.get("Authorization", "").partition(" ")[2]
        self.accepted += [sent] * (sent == self.token)
        request.reply({}, 200 if sent == self.token else 401 if sent else 403)


class Plugin:
    """An exec plugin that prints what it was last given, or fails."""

    def __init__(self, directory):
        self._reply, self._runs = directory / "reply", directory / "runs"
        self._version = "client.authentication.k8s.io/v1"
        script = "echo >> runs; cat reply 2>&- || { echo session expired >&2; exit 1; }"
        self.user = {"exec": {"apiVersion": self._version, "command": "sh", "args": ["-c", script]}}

    def give(self, **status):
        self._reply.write_text(json.dumps({"apiVersion": self._version, "kind": "ExecCredential", "status": status}))

    def fail(self):
        self._reply.unlink()

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.mark.parametrize("in_cluster", [True, False])
def test_the_token_on_the_wire_follows_its_file(tmp_path, monkeypatch, in_cluster):
    token, (tls, ca_file) = tmp_path / "token", make_tls(tmp_path, "ca")
    with Gate("first", tls) as server, Server(lambda request: request.reply({}, 502)) as proxy:
        token.write_text("first\n")
        path = kubeconfig(tmp_path, server.url, {"tokenFile": str(token)}, **{"certificate-authority": str(ca_file)})
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setattr("claims_agent.kube.kubeconfig._LOOPBACK", ())
        if in_cluster:
            monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
            monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(ca_file))
            monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        else:
            monkeypatch.setenv("NO_PROXY", "example.invalid, 127.0.0.0/8")
        api = KubeApi.connect(None if in_cluster else path)
        api.check_ready()
        server.token = "second"
        token.write_text("second")
        api.check_ready()
    assert server.accepted == ["first", "second"]


def test_a_plugin_runs_once_for_a_token_and_its_failure_is_told_and_passes(tmp_path):
    plugin = Plugin(tmp_path)
    with Gate("first") as server:
        path = kubeconfig(tmp_path, server.url, plugin.user)
        with pytest.raises(AgentError, match=r"returned 1\. session expired"):
            KubeApi.connect(path)
        plugin.give(token="first", expirationTimestamp="2000-01-01T00:00:00Z")
        api = KubeApi.connect(path)
        for _ in range(3):
            api.check_ready()
        assert plugin.runs == 2

        server.token = "second"
        plugin.fail()
        with pytest.raises(KubeError, match="session expired"):
            api.check_ready()
        plugin.give(token="second")
        api.check_ready()


def test_a_plugin_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("claims_agent.kube.exec_credentials.PLUGIN_SECONDS", 0.05)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sleep", "args": ["600"]}
    with pytest.raises(AgentError, match=r"exec plugin sleep gave no answer in 0\.05 s"):
        KubeApi.connect(kubeconfig(tmp_path, "https://api.invalid", {"exec": plugin}))


def test_a_missing_plugin_is_named_with_its_install_hint(tmp_path):
    user = Plugin(tmp_path).user
    user["exec"] |= {"command": "./absent", "installHint": "Install it with:\n  make plugin\n"}
    with pytest.raises(AgentError, match=r"exec plugin \./absent was not found\. Install it with: make plugin"):
        KubeApi.connect(kubeconfig(tmp_path, "https://api.invalid", user))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("hunter2", "printed no ExecCredential"),
        ({"status": {"token": ["hunter2"]}}, "printed no ExecCredential"),
        ({"apiVersion": "v0", "status": {"token": "hunter2"}}, "printed v0, not"),
        ({"status": {"clientKeyData": "hunter2"}}, "neither a token nor a certificate"),
    ],
)
def test_a_plugins_bad_reply_is_explained_without_its_secrets(tmp_path, reply, cause):
    user = Plugin(tmp_path).user
    head = {"apiVersion": user["exec"]["apiVersion"], "kind": "ExecCredential"}
    (tmp_path / "reply").write_text(reply if isinstance(reply, str) else json.dumps(head | reply))
    with pytest.raises(AgentError, match=cause) as error:
        KubeApi.connect(kubeconfig(tmp_path, "https://api.invalid", user))
    assert "hunter2" not in str(error.value)


def test_a_plugin_gets_its_variables_and_cluster_and_may_give_a_certificate(tmp_path):
    plugin, (tls, ca_file) = Plugin(tmp_path), make_tls(tmp_path, "ca")
    _, client_ca = make_tls(tmp_path, "client")
    tls.load_verify_locations(client_ca)
    tls.verify_mode = ssl.CERT_REQUIRED
    certificate, marker, key = (tmp_path / "client-server.pem").read_text().partition("-----END CERTIFICATE-----\n")
    plugin.give(clientCertificateData=certificate + marker, clientKeyData=key)
    plugin.user["exec"] |= {
        "args": ["-c", 'printenv KUBERNETES_EXEC_INFO > "$OUT"; cat reply'],
        "env": [{"name": "OUT", "value": "request"}],
        "provideClusterInfo": True,
        "interactiveMode": "Never",
    }
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    with Server(lambda request: request.reply({}), tls) as server:
        cluster = {"certificate-authority": str(ca_file), "extensions": extensions}
        KubeApi.connect(kubeconfig(tmp_path, server.url, plugin.user, **cluster)).check_ready()
    given = json.loads((tmp_path / "request").read_text())["spec"]["cluster"]
    assert (given["server"], given["config"]) == (server.url, {"audience": "a"})


def test_a_token_takes_precedence_over_a_plugin(tmp_path):
    with Gate("t") as server:
        KubeApi.connect(kubeconfig(tmp_path, server.url, Plugin(tmp_path).user | {"token": "t"})).check_ready()
    assert not (tmp_path / "runs").exists()


def test_the_client_and_logging_are_not_patched():
    assert exec_provider.subprocess is subprocess
    assert not logging.getLogger().filters


def test_a_plugins_failure_is_told_in_a_terminal_too(tmp_path, monkeypatch):
    with (tmp_path / "terminal").open("w+") as terminal, monkeypatch.context() as patch:
        terminal.isatty = lambda: True
        for stream in ("stdin", "stdout", "stderr"):
            patch.setattr(sys, stream, terminal)
        with pytest.raises(AgentError, match="returned 1"):
            KubeApi.connect(kubeconfig(tmp_path, "https://api.invalid", Plugin(tmp_path).user))


def test_impersonation_is_refused_only_where_it_is_asked_for(tmp_path, monkeypatch):
    plain = kubeconfig(tmp_path, "https://api.invalid", {"token": "t", "as-user-extra": None}, name="plain")
    masked = kubeconfig(tmp_path, "https://api.invalid", {"token": "t", "as": "viewer"}, name="masked")
    monkeypatch.setenv("KUBECONFIG", f"{plain}:{masked}")
    KubeApi.connect(None)
    with pytest.raises(AgentError, match="its user has `as`"):
        KubeApi.connect(None, "masked")


def test_the_first_current_context_wins_and_is_kept(tmp_path, monkeypatch):
    with Gate("t") as ours, Gate("t") as theirs:
        (empty := tmp_path / "empty").write_text('{"current-context": ""}')
        first, last = kubeconfig(tmp_path, ours.url, name="ours"), kubeconfig(tmp_path, theirs.url, name="theirs")
        monkeypatch.setenv("KUBECONFIG", f"{empty}:{tmp_path / 'absent'}:{first}:{last}")
        api = KubeApi.connect(None)
        api.check_ready()

        empty.write_text('{"current-context": "theirs"}')
        ours.token = "new"
        kubeconfig(tmp_path, ours.url, {"token": "new"}, name="ours")
        api.check_ready()
    assert (ours.accepted, theirs.accepted) == (["t", "new"], [])


def test_a_new_ca_is_read_when_the_old_one_no_longer_verifies(tmp_path):
    _, ca_file = make_tls(tmp_path, "ca")
    tls, new_ca_file = make_tls(tmp_path, "new")
    with Gate("t", tls) as server:
        api = KubeApi.connect(kubeconfig(tmp_path, server.url, **{"certificate-authority": str(ca_file)}))
        new_ca_file.replace(ca_file)
        with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
            api.check_ready()
        api.check_ready()


def test_skipping_the_tls_check_does_not_warn_on_each_request(tmp_path):
    with Gate("t", make_tls(tmp_path, "ca")[0]) as server, warnings.catch_warnings():
        warnings.simplefilter("error")
        KubeApi.connect(kubeconfig(tmp_path, server.url, **{"insecure-skip-tls-verify": True})).check_ready()


def test_a_proxy_gets_its_password(tmp_path):
    seen = []

    def answer(request):
        seen.append((request.path, base64.b64decode(request.headers["Proxy-Authorization"].split()[1])))
        request.reply({})

    with Server(answer) as proxy, Gate("t") as server:
        address = proxy.url.replace("//", "//me:p%40ss@")
        KubeApi.connect(kubeconfig(tmp_path, server.url, **{"proxy-url": address})).check_ready()
    assert seen == [(f"{server.url}/readyz", b"me:p@ss")]


@pytest.mark.parametrize(("host", "proxy"), [("api.invalid", "http://proxy.invalid:3128"), ("localhost", "")])
def test_the_environments_proxy_is_not_for_loopback(tmp_path, monkeypatch, host, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    assert ConfigurationSource(kubeconfig(tmp_path, f"https://{host}")).load().proxy == proxy


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda config: config["users"][0].update(config["users"][0].pop("user")), "Expected key user"),
        (lambda config: config["users"][0]["user"].update(token="hunter2\nmore"), "not one line"),
        (lambda config: config["clusters"][0]["cluster"].update({"proxy-url": "socks5://u:hunter2@p"}), "http://"),
    ],
)
def test_a_faulty_kubeconfig_is_explained_without_its_secrets(tmp_path, change, cause):
    path = kubeconfig(tmp_path, "https://api.invalid", {"token": "hunter2"})
    change(config := json.loads(path.read_text()))
    path.write_text(json.dumps(config))
    with pytest.raises(AgentError, match=cause) as error:
        KubeApi.connect(path)
    assert "hunter2" not in str(error.value)


@pytest.fixture
def strict_by_default(monkeypatch):
    """As from Python 3.13 on."""
    create = ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)


@pytest.mark.usefixtures("strict_by_default")
def test_a_legacy_ca_works_but_a_wrong_ca_or_host_does_not(tmp_path):
    def check(tls, ca_file):
        with Server(lambda request: request.reply({}), tls) as server:
            KubeApi.connect(kubeconfig(tmp_path, server.url, **{"certificate-authority": str(ca_file)})).check_ready()

    legacy, elsewhere = make_tls(tmp_path, "legacy"), make_tls(tmp_path, "elsewhere", address="127.0.0.2")
    check(*legacy)
    with pytest.raises(KubeError, match="unable to get local issuer"):
        check(legacy[0], elsewhere[1])
    with pytest.raises(KubeError, match="mismatch"):
        check(*elsewhere)
