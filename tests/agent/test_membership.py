"""Joining, leaving, and every way of losing or doubling an identity."""

import pytest

from claims_agent.errors import AgentError
from claims_agent.membership.keys import MemberKeys
from claims_agent.state import StateStore
from registry.client.agent import AgentSession
from registry.schema import jose
from tests.agent.harness import (
    CLAIMS,
    PROPERTIES,
    SECRET,
    WAIT_SECONDS,
    add_claim_kinds,
    commands,
    connect,
    held,
    put_claim,
    raised,
    restore_secret,
    stored_state,
    taints,
    until,
)

ID_NAMES = {"id.k8s.io", "cluster.clusterset.k8s.io"}


@pytest.fixture
def other(borrow_clusters):
    return borrow_clusters(1)[0]


def test_the_set_is_claimed_only_once_approved(agents, kube):
    agents.start(agents.token(autoApprove=False, labels={"env": "prod"}), name=None)
    cluster = agents.expect(lambda it: it["claims"], kube.uid)
    assert (cluster["membership"], cluster["labels"]) == ("Pending", {"env": "prod"})
    assert held(kube).keys() == ID_NAMES
    agents.registry.http.post(f"/v1/clusters/{kube.uid}:approve").raise_for_status()
    agents.expect(lambda it: it["claims"].get("clusterset.k8s.io") == "default", kube.uid)


def test_a_member_is_never_ready_without_the_claim_of_its_set(agents, monkeypatch):
    monkeypatch.setattr("claims_agent.leader.LeaderSession._reconcile_identity", lambda *_: None)
    agents.start(agents.token())
    assert agents.expect(lambda it: it["health"] == "Ready")["claims"]["clusterset.k8s.io"] == "default"


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ([(CLAIMS, "id.k8s.io", "a_b")], "ClusterClaim id.k8s.io: 'a_b' is not a cluster id"),
        ([(PROPERTIES, "cluster.clusterset.k8s.io", "UPPER")], "'UPPER' is not a cluster id"),
        ([(PROPERTIES, "id.k8s.io", "x" * 64)], "is not a cluster id"),
        ([(CLAIMS, "id.k8s.io", "one"), (PROPERTIES, "id.k8s.io", "two")], "disagree"),
        ([(CLAIMS, "id.k8s.io", "one"), (CLAIMS, "cluster.clusterset.k8s.io", "two")], "disagree"),
    ],
)
def test_a_bad_id_is_refused_and_changes_nothing(agents, kube, claims, cause):
    add_claim_kinds(kube)
    for claim in claims:
        put_claim(kube, *claim)
    assert cause in agents.start(agents.token()).refusal()
    assert (agents.names(), kube.api.find(SECRET)) == ([], None)
    assert len(held(kube)) + len(held(kube, CLAIMS)) == len(claims)


def test_an_id_is_adopted_and_a_change_to_it_is_explained_not_overwritten(agents, kube):
    add_claim_kinds(kube)
    put_claim(kube, CLAIMS, "id.k8s.io", "geneva")
    agents.join()
    assert held(kube)["cluster.clusterset.k8s.io"] == "geneva"

    put_claim(kube, CLAIMS, "id.k8s.io", "zurich")
    cluster = agents.expect(lambda it: "ClusterClaim id.k8s.io is 'zurich'" in raised(it))
    assert cluster["id"] == "geneva"
    assert held(kube, CLAIMS)["id.k8s.io"] == "zurich"

    kube.api.delete(f"{CLAIMS}/id.k8s.io")
    agents.expect(lambda it: "zurich" not in raised(it) and it["claims"].get("id.k8s.io") == "geneva")
    until(lambda: held(kube, CLAIMS).get("id.k8s.io") == "geneva", "the claim to be put back")


def test_of_two_clusters_with_one_id_exactly_one_joins(agents, kube, other):
    for cluster in (kube, other):
        add_claim_kinds(cluster)
        put_claim(cluster, PROPERTIES, "id.k8s.io", "twin")
    token = agents.token(uses=2)
    racers = {"a": agents.start(token), "b": agents.start(token, name="b", kubeconfig=other.kubeconfig)}
    (loser,) = until(lambda: [agent for agent in racers.values() if agent.outcome.done()], "a refusal")
    (winner,) = agents.names()
    assert "IdTaken" in loser.refusal()
    agents.expect(lambda it: it["claims"].get("id.k8s.io") == "twin", winner, racers[winner])


def test_a_lost_secret_needs_a_rejoin_token_which_keeps_the_record_and_ends_the_old_key(agents, kube):
    agents.join(agents.token(labels={"env": "prod", "old": "yes"})).stop()
    patch = {"labels": {"old": None}, "taints": [{"key": "care", "effect": "NoSchedule"}]}
    before = agents.registry.http.patch("/v1/clusters/a", json=patch).raise_for_status().json()
    lost = kube.api.get(SECRET)
    kube.api.delete(SECRET)

    refusal = agents.start(agents.token(), name="b").refusal()
    assert all(part in refusal for part in ("IdTaken", "cluster a", "rejoin token"))
    agent = agents.start(agents.token(rejoin="a"), name=None)
    after = agents.expect_live()
    assert (after["id"], after["labels"], taints(after)) == (before["id"], {"env": "prod"}, {"care"})
    assert after["keyThumbprint"] != before["keyThumbprint"]

    agent.stop()
    restore_secret(kube, lost)
    assert "UnknownMember" in agents.start().refusal()


def test_a_cluster_restored_to_before_its_last_rotation_returns_by_a_rejoin_token(agents, kube):
    agents.join(agents.token(labels={"env": "prod"})).stop()
    backup = kube.api.get(SECRET)
    commands(kube).rotate_key()
    restore_secret(kube, backup)
    refusal = agents.start().refusal()
    assert all(part in refusal for part in ("restored to before its last key rotation", "rejoin token"))
    agents.start(agents.token(rejoin="a"))
    assert agents.expect_live()["labels"] == {"env": "prod"}


def test_restarts_leave_one_member_and_one_key(agents):
    token = agents.token()
    agents.join(token).stop()
    key = agents.registry.cluster("a")["keyThumbprint"]
    for number in range(10):
        agent = agents.start(token if number % 2 else None)
        until(lambda agent=agent: agent.agent.phase == "serving", "a session")
        agent.stop()
    agents.start(registry=None)
    cluster = agents.expect_live()
    assert (agents.names(), cluster["keyThumbprint"], cluster["taints"]) == (["a"], key, [])


@pytest.mark.parametrize(
    ("action", "code"), [("DELETE /v1/clusters/a", "UnknownMember"), ("POST /v1/clusters/a:revoke", "Revoked")]
)
def test_an_ousted_cluster_drops_its_set_and_returns_only_with_another_token(agents, kube, action, code):
    token = agents.token(uses=5)
    agent = agents.join(token)
    until(lambda: "attestation.cluster-registry" in held(kube), "the attestation")
    agents.registry.http.request(*action.split()).raise_for_status()
    assert code in agent.refusal()
    assert held(kube).keys() == held(kube, CLAIMS).keys() == ID_NAMES
    assert code in agents.start(token).refusal()

    agents.start(agents.token(rejoin="a") if code == "Revoked" else agents.token())
    assert agents.expect_live()["membership"] == "Member"


def test_a_cluster_leaves_and_joins_another_set(agents, kube, command):
    token = agents.token(uses=5)
    agent = agents.join(token)
    left = command("leave", "--kubeconfig", kube.kubeconfig)
    assert (left.returncode, left.stdout) == (0, "This cluster has left the registry.\n")
    assert agent.outcome.result(WAIT_SECONDS) is None
    assert (agents.names(), held(kube).keys(), stored_state(kube)["key"]) == ([], ID_NAMES, None)
    assert "already left" in commands(kube).leave()
    assert "left its registry" in agents.start(token).refusal()

    agents.registry.http.put("/v1/clustersets/edge", json={}).raise_for_status()
    agents.join(agents.token(clusterSet="edge"))
    assert agents.registry.cluster("a")["claims"]["clusterset.k8s.io"] == "edge"


def test_a_clone_raises_a_conflict_and_leaves_it_by_taking_a_new_id(agents, kube, other, command):
    agents.join()
    add_claim_kinds(other)
    restore_secret(other, kube.api.get(SECRET))
    for name, value in held(kube).items():
        put_claim(other, PROPERTIES, name, value)
    put_claim(other, PROPERTIES, "copy", "clone")
    clone = agents.start(kubeconfig=other.kubeconfig)
    agents.expect(lambda it: "cluster-registry/identity-conflict" in taints(it) and "copy" in it["claims"])

    put_claim(kube, PROPERTIES, "copy", "original")
    with pytest.raises(AgentError, match=r"IdentityConflict.*leave --local"):
        commands(other).leave()
    assert agents.registry.cluster("a")["claims"]["copy"] == "clone"

    assert command("leave", "--local", "--kubeconfig", other.kubeconfig).returncode == 0
    assert clone.outcome.result(WAIT_SECONDS) is None
    agents.expect(lambda it: not it["taints"] and it["claims"]["copy"] == "original")
    agents.join(name="b", kubeconfig=other.kubeconfig)
    assert agents.registry.cluster("b")["id"] == held(other)["id.k8s.io"] not in (kube.uid, other.uid)


def thumbprint_in(kube):
    return MemberKeys(StateStore(connect(kube.kubeconfig), "")).read(stored_state(kube)["key"]).thumbprint()


def test_the_key_is_rotated_under_a_running_agent(agents, kube, command):
    agent = agents.join()
    rotated = command("rotate-key", "--kubeconfig", kube.kubeconfig)
    key = agents.expect_live()["keyThumbprint"]
    assert key in rotated.stdout
    assert len(stored_state(kube)["previousKeys"]) == 1

    def attested_key():
        return jose.unsafe_peek(held(kube)["attestation.cluster-registry"])[1].get("keyThumbprint")

    until(lambda: "attestation.cluster-registry" in held(kube) and attested_key() == key, "a new attestation")
    agent.stop()
    agents.start(key_days=1e-6)
    agents.expect(lambda it: it["keyThumbprint"] != key)
    agents.expect_live()


@pytest.mark.parametrize("reached_registry", [True, False])
def test_a_crash_in_the_middle_of_a_rotation_locks_nobody_out(agents, kube, monkeypatch, reached_registry):
    agents.join().stop()
    old, rotate = thumbprint_in(kube), AgentSession.rotate_key

    def crash(session, key):
        if reached_registry:
            rotate(session, key)
        raise SystemExit

    monkeypatch.setattr(AgentSession, "rotate_key", crash)
    with pytest.raises(SystemExit):
        commands(kube).rotate_key()
    agents.start()
    assert agents.expect_live()["keyThumbprint"] == thumbprint_in(kube)
    assert (thumbprint_in(kube) != old) == reached_registry
