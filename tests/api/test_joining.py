"""Joining binds a name, an id and a key, and only the key can act for them afterwards."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.client import agent as messages
from registry.schema import agent, jose
from registry.schema.trust import JoinTokenText
from tests.fixtures.member import SimulatedMember


def refusal(response):
    return response.status_code, response.json()["code"]


def names(api, query=""):
    return [each["name"] for each in api.http.get(f"/v1/clusters?{query}").json()["items"]]


def test_a_pending_cluster_is_placed_on_only_once_approved(api):
    api.add_set("edge")
    member = api.join("a", autoApprove=False, clusterSet="edge", labels={"env": "prod"})
    assert (member.heartbeat()["membership"], names(api, "membership=Pending")) == ("Pending", ["a"])
    assert api.query()["decisions"] == []

    assert api.http.post("/v1/clusters/a:approve").json()["membership"] == "Member"
    assert member.heartbeat()["membership"] == "Member"
    assert api.query(labelSelector="env=prod", clusterSets=["edge"])["decisions"] == [{"cluster": "a"}]


def test_join_tokens_expire_run_out_and_can_be_revoked(api):
    counted, short, revoked = api.join_token(uses=2), api.join_token(ttlSeconds=60), api.join_token()
    assert [SimulatedMember(api, name).try_join(counted).status_code for name in "ab"] == [200, 200]
    assert api.http.delete(f"/v1/join-tokens/{JoinTokenText.parse(revoked).id}").status_code == 204
    api.clock.advance(60)
    text = JoinTokenText.parse(api.join_token())
    guessed = JoinTokenText(text.id, "A" * 43, text.pin).reveal()
    assert [refusal(SimulatedMember(api, "c").try_join(token)) for token in (counted, short, revoked, guessed)] == [
        (401, "JoinTokenSpent"),
        (401, "JoinTokenExpired"),
        (401, "JoinTokenInvalid"),
        (401, "JoinTokenInvalid"),
    ]
    assert names(api) == ["a", "b"]


def test_no_secret_is_stored_or_listed(sqlite_api):
    api = sqlite_api
    secrets = [
        JoinTokenText.parse(api.join_token()).secret,
        api.user("viewer").headers["Authorization"].rpartition(".")[2],
        api.admin_token.rpartition(".")[2],
        "PRIVATE KEY",
    ]
    stored = b"".join(path.read_bytes() for path in api.settings.data_dir.glob("registry.db*"))
    shown = "".join(api.http.get(f"/v1/{path}").text for path in ("join-tokens", "tokens", "audit", "keys"))
    assert b"JoinToken" in stored
    assert [secret for secret in secrets if secret.encode() in stored or secret in shown] == []


def test_a_lost_reply_is_retried_without_spending_the_token_again(api):
    token, member = api.join_token(uses=2), SimulatedMember(api, "a")
    assert member.try_join(token).json() == member.try_join(token).json()
    assert [each["usesLeft"] for each in api.http.get("/v1/join-tokens").json()["items"]] == [1]


def test_a_name_an_id_and_a_key_are_each_taken_once(api):
    first = api.join("a")
    before, token = api.cluster("a"), api.join_token()
    same_id = SimulatedMember(api, "b", first.id).try_join(token)
    assert refusal(same_id) == (409, "IdTaken")
    assert "cluster a" in same_id.json()["detail"]
    assert refusal(SimulatedMember(api, "a", "other").try_join(token)) == (409, "NameTaken")
    assert refusal(SimulatedMember(api, "b", key=first.key).try_join(token)) == (409, "KeyTaken")
    assert refusal(SimulatedMember(api, "a", first.id).try_join(token)) == (409, "IdTaken")
    assert api.cluster("a") == before
    assert SimulatedMember(api, "b").try_join(token).status_code == 200


@pytest.mark.parametrize("shared", ["id", "token"])
def test_exactly_one_of_many_concurrent_joins_wins(database_url, serve, shared):
    replicas = [serve(database_url=database_url) for _ in range(2)]
    token = replicas[0].join_token(uses=1 if shared == "token" else 12)
    members = [SimulatedMember(replicas[n % 2], f"c{n}", "same" if shared == "id" else None) for n in range(12)]
    with ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(lambda member: member.try_join(token).status_code, members))
    assert statuses == [200] + [409 if shared == "id" else 401] * 11


def test_an_id_must_fit_a_label_and_a_dns_name(sqlite_api):
    token = JoinTokenText.parse(sqlite_api.join_token())
    member = SimulatedMember(sqlite_api, "a")
    for cluster_id in ("a_b", "UPPER", "x" * 64, "a.b.c"):
        statement = agent.JoinStatement.model_construct(name="a", id=cluster_id, token_id=token.id)
        proof = jose.sign(statement, member.key, agent.JOIN_TYPE)
        request = agent.JoinRequest(token=token.reveal(), public_key=jose.public_jwk(member.key), proof=proof)
        response = member.post("join", request)
        assert (response.status_code, response.json()["detail"][:4]) == (422, "id: ")


def test_a_rejoin_token_keeps_what_the_admin_set_and_ends_the_old_key(api):
    old = api.join("a", labels={"env": "prod", "gone": "soon"})
    before = api.patch("a", labels={"gone": None}, taints=[{"key": "keep", "effect": "NoSchedule"}])
    token = api.join_token(rejoin="a")
    assert refusal(SimulatedMember(api, "a", "another-id").try_join(token)) == (409, "RejoinMismatch")

    new = SimulatedMember(api, "a")
    assert new.try_join(token).json()["membership"] == "Member"
    new.open().report()
    after = api.cluster("a")
    assert (after["id"], after["labels"], after["taints"]) == (before["id"], {"env": "prod"}, before["taints"])
    assert refusal(old.http.post("/v1/agent/heartbeat")) == (401, "UnknownMember")
    assert refusal(old.post("session", old.session_request())) == (401, "UnknownMember")


def test_an_agent_takes_over_a_declared_cluster(api):
    api.declare("a", labels={"env": "prod"})
    member = SimulatedMember(api, "a")
    assert refusal(member.try_join(api.join_token())) == (409, "NameTaken")
    member.try_join(api.join_token(rejoin="a"))
    cluster = api.cluster("a")
    assert (cluster["source"], cluster["id"], cluster["labels"]) == ("Agent", "a-id", {"env": "prod"})


def test_revocation_stops_credentials_and_placement_at_once(api):
    member = api.join("a")
    earlier = api.join_token(rejoin="a")
    api.http.post("/v1/clusters/a:revoke")
    assert refusal(member.http.post("/v1/agent/heartbeat")) == (403, "Revoked")
    assert refusal(member.post("session", member.session_request())) == (403, "Revoked")
    assert refusal(member.try_join(api.join_token(rejoin="a"))) == (403, "Revoked")
    assert refusal(api.http.get("/v1/clusters/a/identity?audience=x")) == (409, "NotAMember")
    assert refusal(api.http.post("/v1/clusters/a:approve")) == (409, "Revoked")
    assert api.query()["decisions"] == []
    assert refusal(SimulatedMember(api, "a").try_join(earlier)) == (401, "JoinTokenInvalid")
    assert SimulatedMember(api, "a").try_join(api.join_token(rejoin="a")).json()["membership"] == "Member"


def test_a_cluster_leaves_or_is_removed_and_joins_another_set(api):
    api.add_set("edge")
    member = api.join("a")
    assert member.http.post("/v1/agent/leave").status_code == 204
    assert names(api) == []
    member = api.join("a", clusterSet="edge")
    assert api.cluster("a")["clusterSet"] == "edge"
    assert api.http.delete("/v1/clusters/a").status_code == 204
    assert refusal(member.http.post("/v1/agent/heartbeat")) == (401, "UnknownMember")


def test_a_hundred_restarts_leave_one_member_with_one_live_epoch(sqlite_api):
    member = sqlite_api.join("a")
    revision = sqlite_api.cluster("a")["revision"]
    for _ in range(100):
        member.open()
    assert (member.epoch, member.heartbeat()["standing"]) == (101, "Current")
    assert (names(sqlite_api), sqlite_api.cluster("a")["revision"]) == (["a"], revision)


def test_rotating_a_key_needs_the_old_key_and_not_only_its_token(api):
    member, new_key = api.join("a"), jose.generate_key()
    assert member.post("key", messages.rotation_request(jose.generate_key(), new_key)).status_code == 401
    assert member.post("key", messages.rotation_request(member.key, new_key)).status_code == 204
    assert refusal(member.http.post("/v1/agent/heartbeat")) == (401, "UnknownMember")
    member.key = new_key
    member.open(renew=True).report(claims={"after": "rotation"})
    assert api.cluster("a")["keyThumbprint"] == new_key.thumbprint()
