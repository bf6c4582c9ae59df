"""Files as people save them: each gives the clean file's result, or a message that names the cause."""

import json
import ssl
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from registry.cli.connection import Connection
from registry.cli.contexts import contexts_file
from registry.cli.files import read_documents, read_mapping
from registry.cli.manifest_files import read_work_files
from registry.cli.output import Format, dump
from registry.schema.errors import Invalid
from tests.delivery.manifests import config_map, deployment

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="saved"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("between", ["", "\r\n", "\n---\n"])
def test_json_documents_may_follow_one_another(saved, between):
    assert read_documents(saved(f'{{"a": 1}}{between}{{"b": "---"}}\n')) == [{"a": 1}, {"b": "---"}]


def test_files_with_byte_order_marks_may_be_joined(saved):
    assert read_documents(saved("---\r\na: 1\r\n".encode("utf-8-sig") * 2)) == [{"a": 1}] * 2


def test_scalars_keep_their_meaning(saved):
    read = read_mapping(saved("{mode: 0o644, old: 0644, time: 12:30, day: 2026-01-02, commit: 12e3456, on: y}"))
    assert read == {"mode": 420, "old": 420, "time": "12:30", "day": "2026-01-02", "commit": "12e3456", "on": "y"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"labels": {"env": "dev", "env": "prod"}}', "key 'env' is given twice"),
        ("replicas: 1\nreplicas: 2", "line 2: key 'replicas' is given twice"),
        ('{"replicas": NaN}', "not valid JSON"),
        ('{"a": ' * 100_000, "nested more than"),
        (BOMB, "aliases expand"),
        ("labelSelector: !gpu", "'!gpu' is not supported; put text in quotes"),
        ("labelSelector: ! gpu", "drops the ! before 'gpu'"),
        ("replicas: 1\nkubernetesVersion: >=1.31", "line 2, column 21: .* in quotes"),
        ("requests:\n\tcpu: 1", "line 2, column 1: .* indent with spaces"),
        ("kind: List\nitems: [{a: 1}, {b: 2}]", "expected one document, found 2"),
        ("kind: List\nitems: []", "expected one document, found 0"),
    ],
    ids=lambda text: text[:30],
)
def test_what_could_be_misread_is_refused(saved, text, cause):
    with pytest.raises(Invalid, match=f"saved: .*{cause}"):
        read_mapping(saved(text))


def test_a_list_of_one_object_stands_for_it(saved):
    listed = "{apiVersion: batch/v1, kind: JobList, items: [{spec: {}}]}"
    assert read_mapping(saved(listed)) == {"apiVersion": "batch/v1", "kind": "Job", "spec": {}}


def test_printed_yaml_quotes_what_kubectl_would_not_read_as_text(capsys):
    texts = ["y", "N", "12e3456", "1.5e3", "0o17", "089", "1.30", "no"]
    dump([*texts, "v1", "1.2.3", "48Gi", 12, 1.5], Format.YAML)
    printed = capsys.readouterr().out.split()[1::2]
    assert printed == [*(f"'{text}'" for text in texts), "v1", "1.2.3", "48Gi", "12", "1.5"]


def test_hidden_directories_hold_no_manifests(saved, tmp_path):
    saved(json.dumps(config_map("one")), "..data/one.json")
    saved("on: push", ".github/workflows/test.yaml")
    (tmp_path / "one.json").symlink_to("..data/one.json")
    assert read_work_files([tmp_path]).manifests == [config_map("one")]


def test_a_kustomize_directory_is_not_taken_for_manifests(saved, tmp_path):
    saved("spec: {replicas: 2}", "a-patch.yaml")
    saved("resources: [../base]", "kustomization.yaml")
    with pytest.raises(Invalid, match="pipe `kubectl kustomize"):
        read_work_files([tmp_path])


@pytest.mark.parametrize("value", [1.3, True])
def test_a_manifests_label_that_was_not_read_as_text_is_refused(saved, value):
    manifest = deployment("web")
    manifest["spec"]["template"]["metadata"]["labels"] = {"version": value}
    with pytest.raises(Invalid, match=r"spec\.template\.metadata\.labels: version: .* put it in quotes"):
        read_work_files([saved(yaml.safe_dump(manifest))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("contexts: {a: {tokenfile: x}}", "contexts.a.tokenfile: unknown field"),
        ("contexts: {a: {}}\n---\ncontexts: {b: {}}", "expected one document, found 2"),
    ],
)
def test_a_contexts_file_is_never_saved_without_a_part_of_it(offline, saved, text, cause):
    saved(text, contexts_file())
    assert cause in offline.error("contexts", "set", "new", "--registry", "https://new.example")
    assert contexts_file().read_text() == text


def test_a_contexts_relative_path_starts_from_its_file(offline, saved):
    text = "current: a\r\ncontexts: {a: {registry: 'https://a.example', tokenFile: a.token, caFile: ~/ca}}"
    saved(text.encode("utf-16"), contexts_file())
    connection = Connection.resolve({})
    assert (connection.token, connection.ca_file) == (contexts_file().with_name("a.token"), Path.home() / "ca")


@pytest.mark.parametrize("text", ["\n", "Token 1234 is shown only this once:\nsecret\n"])
def test_a_token_file_with_no_token_or_more_is_named(offline, saved, text):
    line = offline.error("whoami", "--registry", "http://127.0.0.1:1", "--token-file", saved(text))
    assert "saved: expected a token and nothing else" in line
    assert "secret" not in line


def test_a_ca_file_that_is_not_whole_pem_is_named(cli, server, saved):
    pem = server.ca_file.read_text()
    assert "must be PEM" in cli.error("whoami", "--ca-file", saved(ssl.PEM_cert_to_DER_cert(pem)))
    assert "damaged" in cli.error("whoami", "--ca-file", saved(pem.replace(pem.splitlines()[2], "")))


def test_a_kubeconfig_takes_only_the_certificates_of_a_ca_file(cli, server, saved):
    pem = server.ca_file.read_text()
    indented = "".join(f"  {line}\r\n" for line in pem.splitlines())
    bundle = saved(f"-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n{indented}")
    [entry] = yaml.safe_load(cli("kubeconfig", "--ca-file", bundle).out)["clusters"]
    assert b64decode(entry["cluster"]["certificate-authority-data"]).decode() == pem
