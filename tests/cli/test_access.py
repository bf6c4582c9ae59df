import shlex
import stat

import pytest

from tests.client.members import join


def test_a_token_is_saved_privately_works_and_is_revoked(cli, tmp_path):
    file = tmp_path / "team.token"
    issued = cli.json("tokens", "create", "team", "--role", "scheduler", "-n", "a,b", "--ttl", "7d", "--save-to", file)
    assert "token" not in issued
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    identity = cli.json("whoami", "--token-file", file)
    assert (identity["role"], identity["namespaces"], identity["clusterSets"]) == ("scheduler", ["a", "b"], None)
    assert [issued["id"], "team", "scheduler", "*", "a,b"] in [row[:5] for row in cli("tokens", "list").rows]
    assert "Forbidden" in cli.error("tokens", "list", "--token-file", file)
    cli("tokens", "revoke", issued["id"])
    assert "--token-file" in cli.error("whoami", "--token-file", file)


def test_no_token_is_made_that_cannot_be_saved_and_no_file_is_left_without_one(cli, tmp_path):
    taken = tmp_path / "taken"
    taken.write_text("precious")
    assert "File exists" in cli.error("tokens", "create", "unsaved", "--save-to", taken)
    assert taken.read_text() == "precious"
    assert "unsaved" not in cli("tokens", "list").out

    assert "missing" in cli.error("join-tokens", "create", "--cluster-set", "missing", "--save-to", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_saved_join_token_is_not_printed(cli, tmp_path):
    file = tmp_path / "join token"
    result = cli("join-tokens", "create", "--save-to", file, "--uses", "37")
    _, token_id, secret, _ = file.read_text().split(".")
    assert shlex.split(result.out)[-2:] == ["--join-token-file", str(file)]
    assert secret not in result.out + result.err

    assert [token_id, "default", "37"] in [row[:3] for row in cli("join-tokens", "list").rows]
    cli("join-tokens", "revoke", token_id)
    assert token_id not in cli("join-tokens", "list").out


def test_an_identity_verifies_online_and_offline(cli, server, tmp_path):
    join(server, "attested")
    token = cli("clusters", "identity", "attested", "--audience", "vault", "--ttl", "2m").out
    keys = tmp_path / "jwks.json"
    keys.write_bytes(server.http.get("/v1/jwks").content)
    offline = ("verify", "-", "--jwks", keys, "--issuer", server.url, "--registry", "https://127.0.0.1:1")

    assert "cluster:default:attested-id" in cli("verify", "-", "--audience", "vault", stdin=token).out
    document = cli.json(*offline, "--audience", "vault", stdin=token)
    assert document["exp"] - document["iat"] == 120
    assert "WrongAudience" in cli.error(*offline, "--audience", "other", stdin=token)


def test_a_rotated_key_is_listed_before_it_is_used(cli):
    key = cli.json("keys", "rotate", "signing")
    assert [key["id"], "signing", "Prepared"] in [row[:3] for row in cli("keys", "list").rows]


@pytest.mark.parametrize("limit", [1, 2])
def test_the_audit_trail_is_newest_first(cli, server, declare, limit):
    name = f"audited-{limit}"
    declare(name)
    revisions = [cli.json("clusters", "label", name, f"step-{step}=done")["revision"] for step in range(3)]
    entries = cli.json("audit", "--name", name, "--limit", limit)["items"]
    assert [entry["revision"] for entry in entries] == revisions[::-1][:limit]


def test_a_watch_ends_when_its_token_is_revoked(cli, server, tmp_path, monkeypatch):
    issued = cli.json("tokens", "create", "watcher", "--save-to", tmp_path / "token")
    monkeypatch.setattr("registry.cli.listing.dump", lambda *_, **__: server.http.delete(f"/v1/tokens/{issued['id']}"))
    assert "give a valid token" in cli.error(
        "clustersets", "list", "-w", "-o", "json", "--token-file", tmp_path / "token"
    )
