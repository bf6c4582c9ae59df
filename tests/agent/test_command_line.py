"""Bad input gets one line that names the cause, and files work as people really save them."""

import base64
import sys

import pytest

from claims_agent.errors import AgentError
from claims_agent.settings import RunSettings, read_ca
from testbed.agent import COMMAND
from testbed.processes import checkout_env, run
from tests.agent.harness import SECRET, restore_secret
from tests.agent.servers import make_tls

TOKEN = f"crj1.{'0' * 16}.{'s' * 43}.{'p' * 43}"


@pytest.fixture
def refusal(kube, command):
    def refusal(verb, *flags, code=1):
        ended = command(verb, f"--kubeconfig={kube.kubeconfig}", *flags)
        (line,) = ended.stderr.splitlines()
        assert (ended.returncode, line[:7]) == (code, "error: ")
        return line

    return refusal


def test_bad_flags_are_named_and_change_nothing(refusal, registry, kube, tmp_path):
    (garbage := tmp_path / "garbage").write_text("token: [hunter2\n")
    url = f"--registry={registry.url}"
    for arguments, cause in [
        (["run"], "give its URL in --registry"),
        (["run", "--registry=registry.invalid"], "--registry: give a URL"),
        (["run", url], "give --join-token-file or --join-token"),
        (["run", url, f"--join-token={TOKEN[:-1]}"], "--join-token: the join token is malformed"),
        (["run", url, f"--join-token={TOKEN}", f"--join-token-file={garbage}"], "not both"),
        (["run", url, f"--join-token-file={garbage}"], "must hold one join token"),
        (["run", url, f"--join-token-file={tmp_path}"], "--join-token-file: cannot read"),
        (["run", url, "--join-token-file=/dev/zero"], "larger than 1 MiB"),
        (["run", url, f"--join-token-file={TOKEN}"], "this is the token itself"),
        (["run", url, f"--join-token-file={tmp_path / 'none'}"], "is missing or empty"),
        (["run", url, "--name=Geneva"], "--name: 'Geneva' is not a DNS label"),
        (["run", url, "--enable=work,wrok"], "'wrok' is not a feature"),
        (["run", url, "--key-days=nan"], "--key-days"),
        (["run", url, "--health-listen=8080"], "use HOST:PORT"),
        (["run", url, f"--health-listen=127.0.0.1:{kube.port}"], "cannot listen"),
        (["run", url, f"--ca-file={garbage}"], "holds no PEM certificate"),
        (["run", url, f"--kubeconfig={garbage}"], f"cannot use the kubeconfig {garbage}: line 2: "),
        (["run", url, f"--kubeconfig={tmp_path / 'none'}"], "is not a file"),
        (["run", url, f"--kubeconfig={kube.write_kubeconfig('stranger', 'wrong')}"], "401"),
        (["run", url, "--context=none"], "none"),
        (["leave"], "has not joined"),
        (["leave", "--local"], "has not joined"),
        (["rotate-key"], "has not joined"),
        (["credential"], "no audience"),
        (["credential", "--audience=x"], "has not joined"),
        (["credential", "--audience=x"], "the plugin's own kubeconfig runs the plugin"),
    ]:
        said = refusal(*arguments)
        assert cause in said
        assert "hunter2" not in said
        assert "s" * 43 not in said
    assert kube.api.find(SECRET) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--nmae=a"], "No such option"),
        (["run", "--key-days=soon"], "--key-days"),
        (["run", "--log-level=loud"], "'debug', 'info'"),
        (["leave", "now"], "claims-agent leave --help"),
        (["join"], "No such command"),
    ],
)
def test_misuse_is_one_line_too(command, arguments, cause):
    ended = command(*arguments)
    (line,) = ended.stderr.splitlines()
    assert (ended.returncode, line[:7]) == (2, "error: ")
    assert cause in line


def test_help_and_version(command, monkeypatch):
    monkeypatch.setattr("claims_agent.main.version", {"cluster-registry": "1.2.3"}.get)
    for arguments, words in [([], "rotate-key"), (["run", "-h"], "--join-token-file"), (["--version"], "1.2.3")]:
        ended = command(*arguments)
        assert (ended.returncode, words in ended.stdout) == (0, True)


@pytest.mark.parametrize("content", [b'{"version": 2, "key": "hunter2"}', b"hunter2"])
def test_a_state_that_cannot_be_read_is_left_alone(refusal, kube, content):
    data = {"state.json": base64.b64encode(content).decode()}
    restore_secret(kube, {"apiVersion": "v1", "kind": "Secret", "data": data})
    said = refusal("run")
    assert "cannot read the Secret cluster-registry/claims-agent-state" in said
    assert "hunter2" not in said
    assert kube.api.get(SECRET)["data"] == data


def test_a_join_refused_for_good_exits_with_cause_and_remedy_and_a_piped_token_is_read_once(agents, kube):
    token = agents.token()
    agents.registry.http.delete(f"/v1/join-tokens/{token.split('.')[1]}").raise_for_status()
    env = checkout_env() | {"CLAIMS_AGENT_REGISTRY": agents.registry.url, "CLAIMS_AGENT_JOIN_TOKEN_FILE": "-"}
    flags = f"--kubeconfig={kube.kubeconfig}", "--log-level=ERROR"
    ended = run(*COMMAND, "run", *flags, stdin=token + "\n", check=False, env=env)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert "JoinTokenInvalid" in line
    assert line.endswith("for a new join token")


@pytest.mark.parametrize(
    "content",
    [
        f"{TOKEN}\n".encode(),
        f"{TOKEN} \r\n\r\n".encode("utf-8-sig"),
        f"{TOKEN}\r\n".encode("utf-16"),
        f'"{TOKEN}"'.encode(),
    ],
)
def test_a_token_file_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert RunSettings(join_token_file=tmp_path / "token").token().reveal() == TOKEN


def test_two_tokens_in_a_file_are_refused(tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n{TOKEN}\n")
    with pytest.raises(AgentError, match="one join token"):
        RunSettings(join_token_file=tmp_path / "token").token()


def test_a_ca_file_may_have_a_mark_comments_and_crlf(tmp_path):
    _, ca_file = make_tls(tmp_path, "ca")
    pem = ca_file.read_text()
    ca_file.write_bytes(f"# Genève\n{pem}".replace("\n", "\r\n").encode("utf-8-sig"))
    assert pem in read_ca(str(ca_file)).replace("\r", "")


def test_the_agent_imports_nothing_heavy():
    script = "import sys, claims_agent.main; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script, env=checkout_env()).stdout.split())
    assert "claims_agent.agent" in loaded
    assert not loaded & {"fastapi", "sqlalchemy", "numpy", "kubernetes.client.api.core_v1_api", "claims_agent.work"}
