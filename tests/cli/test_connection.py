import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from registry.cli.connection import Connection
from registry.cli.main import PROGRAM, run
from testbed.ports import free_port
from testbed.processes import checkout_env
from testbed.registry import COMMAND


def test_the_data_directory_is_enough_before_or_after_the_command(offline, server):
    assert "--data-dir" in offline.error("whoami")
    assert offline.json("whoami", "--data-dir", server.data_dir)["role"] == "admin"
    assert offline.json("--data-dir", server.data_dir, "whoami")["role"] == "admin"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_token_and_ca_files_read_however_they_were_saved(offline, server, tmp_path, encoding):
    token, ca = tmp_path / "token", tmp_path / "ca"
    token.write_text(server.admin_token + "\n", encoding, newline="\r\n")
    ca.write_text("# Autorité\n" + server.ca_file.read_text(), encoding, newline="\r\n")
    assert offline.json("whoami", "--registry", server.url, "--token-file", token, "--ca-file", ca)["role"] == "admin"


def test_contexts_are_saved_chosen_and_removed(offline, server, monkeypatch, tmp_path):
    monkeypatch.chdir(server.data_dir)
    files = ("--token-file", "admin.token", "--ca-file", "ca.crt")
    offline("contexts", "set", "real", "--registry", server.url, *files)
    offline("contexts", "set", "down", "--registry", f"https://127.0.0.1:{free_port()}")
    monkeypatch.chdir(tmp_path)

    assert server.url in offline("whoami").out
    offline("contexts", "use", "down")
    assert "cannot reach" in offline.error("whoami")
    assert server.url in offline("whoami", "--context", "real").out
    offline("contexts", "remove", "down")
    assert [row[:2] for row in offline("contexts", "list").rows[1:]] == [["real", "no"]]
    assert "saved: real" in offline.error("contexts", "use", "down")
    assert server.admin_token not in (tmp_path / "config/contexts.yaml").read_text()


def test_a_contexts_token_goes_to_no_other_registry(offline, monkeypatch, tmp_path):
    token = tmp_path / "token"
    token.write_text("secret")
    offline("contexts", "set", "prod", "--registry", "https://prod.example", "--token-file", token)
    assert Connection.resolve({}).token == token
    assert Connection.resolve({"registry": "https://other.example"}).token is None

    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXT", "prod")
    assert Connection.resolve({"registry": "https://other.example"}).token is None

    monkeypatch.setenv("CLUSTER_REGISTRY_URL", "https://other.example")
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", "another")
    chosen = Connection.resolve({"context": "prod"})
    assert (chosen.url, chosen.token) == ("https://prod.example", token)


def test_a_variable_that_hides_the_chosen_context_is_named(offline, monkeypatch):
    assert offline("contexts", "set", "prod", "--registry", "https://prod.example").err == ""
    monkeypatch.setenv("CLUSTER_REGISTRY_DATA_DIR", "data")
    assert "CLUSTER_REGISTRY_DATA_DIR is set" in offline("contexts", "use", "prod").err


def test_an_unknown_certificate_authority_names_the_remedy(offline, server):
    assert "--ca-file" in offline.error("whoami", "--registry", server.url)


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("clusters lst", 2, "No such command 'lst'"),
        ("clustres list", 2, "Did you mean 'clusters'"),
        ("tokens create a --registry http://127.0.0.1:1 --save-to -", 1, "leave it out to print"),
        ("clusters label a", 2, "Missing argument"),
        ("clusters list -o xml", 2, "'xml'"),
        ("place --replicas many", 2, "'--replicas': Input should be a valid integer"),
        ("verify token --audience a --jwks keys", 2, "--issuer"),
        ("whoami --registry 127.0.0.1:8443", 1, "such as https://"),
        ("whoami --data-dir absent", 1, "absent is not a data directory"),
        (f"whoami --registry https://127.0.0.1:1 --ca-file {os.devnull}", 1, "no PEM certificate"),
        ("join-tokens create --registry https://127.0.0.1:1 --ttl 1w", 2, "'--ttl': '1w' is not a duration"),
    ],
)
def test_misuse_is_one_line(offline, line, code, cause):
    assert cause in offline.error(*line.split(), code=code)


@pytest.mark.parametrize(
    ("typed", "offered"), [("clusters ta", ["taint"]), ("clusters describe complete", ["completed-1", "completed-2"])]
)
def test_the_shell_completes_commands_and_cluster_names(cli, declare, monkeypatch, capsys, typed, offered):
    declare("completed-1")
    declare("completed-2")
    monkeypatch.setenv("_CLUSTER_REGISTRY_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"{PROGRAM} {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    with pytest.raises(SystemExit):
        run([])
    assert capsys.readouterr().out.split() == offered


def test_progress_is_drawn_on_a_terminal_and_stays_out_of_the_result(cli):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "clusters", "import", "-", "--batch-size=1"]
    env = os.environ | checkout_env() | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        process.stdin.write(b"[{name: drawn-1}, {name: drawn-2}]")
        process.stdin.close()
        drawn = b""
        with os.fdopen(screen, "rb", buffering=0) as display, suppress(OSError):  # Linux ends a terminal with EIO.
            while chunk := display.read(4096):
                drawn += chunk
        assert process.stdout.read() == b"2 created, 0 updated, 0 unchanged\n"
    assert b"2/2" in drawn


def test_light_commands_load_none_of_the_servers_packages():
    program = """
import sys
from registry.cli.main import run
for line in ("clusters list --registry http://127.0.0.1:1", "--help"):
    run(line.split())
    print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=checkout_env(), text=True).splitlines()
    after_one, after_help = set(printed[0].split()), set(printed[-1].split())
    assert "registry.cli.commands.place" in after_help - after_one
    assert after_help.isdisjoint({"fastapi", "sqlalchemy", "numpy", "kubernetes", "uvicorn", "cryptography"})
