"""Restarts, restores and rotations of the agent, the registry and the API server."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import httpx
from prometheus_client.parser import text_string_to_metric_families

from claims_agent import metrics
from testbed.ports import free_port
from tests.agent.harness import (
    LEASE,
    LEASE_SECONDS,
    PROPERTIES,
    commands,
    held,
    put_claim,
    raised,
    stored_state,
    taints,
    until,
)
from tests.agent.servers import Server, make_tls


def history(registry, since):
    """Every state that the cluster has had, up to a change made now."""
    registry.http.patch("/v1/clusters/a", json={"labels": {"end": "here"}}).raise_for_status()
    with registry.http.stream("GET", "/v1/watch", params={"since": since, "kind": "Cluster"}) as stream:
        for line in stream.iter_lines():
            if line.startswith("data:"):
                yield (cluster := json.loads(line[5:])["object"])
                if "end" in cluster["labels"]:
                    return


def sample(port, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics").text)
    samples = (each for family in families for each in family.samples)
    return next(each.value for each in samples if (each.name, each.labels) == (f"claims_agent_{name}", labels))


def test_a_rolling_update_and_a_crash_raise_no_alarm(agents, kube):
    token, port = agents.token(), free_port()
    old = agents.process(token)
    since = agents.expect(lambda it: "clusterset.k8s.io" in it["claims"])["revision"]

    new = agents.process(token, env={"CLAIMS_AGENT_HEALTH_LISTEN": f"127.0.0.1:{port}"})
    new.wait_until(lambda: '"standby"' in new.output(), "standby")
    assert httpx.get(f"http://127.0.0.1:{port}/readyz").status_code == 200
    assert (sample(port, "leader"), sample(port, "registry_reachable")) == (0, 0)
    old.stop()
    assert old.wait() == 0
    assert "released the lease" in old.output()
    agents.expect_live()
    until(lambda: sample(port, "reports_total", result="ok"), "a report")
    assert (sample(port, "leader"), sample(port, "registry_reachable")) == (1, 1)
    assert sample(port, "heartbeats_total", result="ok") > 0

    new.kill()
    new.start()
    agents.expect_live()
    assert f"_{new.pid}_" in kube.api.get(LEASE)["spec"]["holderIdentity"]
    assert not any("cluster-registry/identity-conflict" in taints(each) for each in history(agents.registry, since))

    logs = old.output() + new.output()
    assert all(json.loads(line)["event"] for line in logs.splitlines())
    assert token.split(".")[2] not in logs
    assert "PRIVATE KEY" not in logs

    new.kill()
    agents.expect(lambda it: it["health"] == "Unreachable" and taints(it) == {"cluster-registry/unreachable"})


def test_a_leader_that_sees_another_holder_stands_down(agents, kube):
    agent = agents.join()
    kube.api.patch(LEASE, {"spec": {"holderIdentity": "elsewhere", "leaseDurationSeconds": 3600}})
    until(lambda: agent.agent.phase == "standby", "standby")
    kube.api.patch(LEASE, {"spec": {"leaseDurationSeconds": 1}})
    agents.expect_live()


def test_a_leader_cut_off_from_its_api_server_does_not_pass_for_a_clone_of_its_successor(agents):
    old = agents.join()
    since = agents.expect_live()["revision"]

    def cut_off(*_):
        raise OSError("no route to the API server")

    old.api.transport.send = cut_off
    new = agents.start()
    until(lambda: new.agent.phase == "serving", "the standby to take over")
    taken_over = datetime.now(UTC)
    agents.expect(lambda it: datetime.fromisoformat(it["lastSeen"]) > taken_over + timedelta(seconds=2 * LEASE_SECONDS))
    assert not any("cluster-registry/identity-conflict" in taints(each) for each in history(agents.registry, since))

    del old.api.transport.send
    until(lambda: old.agent.phase == "standby", "the old leader to stand down")


def test_with_the_api_server_down_the_agent_says_so_and_keeps_what_it_knew(agents, kube):
    kube.api.add_node("n")
    agents.join()
    before = agents.expect_live()
    kube.stop()
    assert "cannot reach the API server" in raised(agents.expect(lambda it: it["health"] == "NotReady"))
    kube.start()
    agents.expect_live()
    states = list(history(agents.registry, before["revision"]))
    assert all(each["claims"].keys() == before["claims"].keys() for each in states)
    assert all(each["resources"] == before["resources"] for each in states)


def test_agents_ride_out_a_restart_and_a_restore_of_the_registry(agents, kube, borrow_clusters, tmp_path):
    registry, backup = agents.registry, tmp_path / "backup"
    agents.join()
    backed_up_key = registry.cluster("a")["keyThumbprint"]
    registry.kill()
    shutil.copytree(registry.data_dir, backup)
    until(lambda: metrics.REGISTRY.get_sample_value("claims_agent_registry_reachable") == 0, "a failed heartbeat")
    assert metrics.REGISTRY.get_sample_value("claims_agent_heartbeats_total", {"result": "error"})
    put_claim(kube, PROPERTIES, "meanwhile", "yes")
    registry.start()
    agents.expect(lambda it: "meanwhile" in it["claims"])

    commands(kube).rotate_key()
    rotated_key = agents.expect_live()["keyThumbprint"]
    late = agents.join(name="late", kubeconfig=borrow_clusters(1)[0].kubeconfig)
    registry.kill()
    shutil.rmtree(registry.data_dir)
    backup.rename(registry.data_dir)
    registry.start()

    agents.expect(lambda it: "meanwhile" in it["claims"] and it["keyThumbprint"] not in (backed_up_key, rotated_key))
    assert "UnknownMember" in late.refusal()
    assert agents.names() == ["a"]


def test_every_key_of_the_registry_rotates_with_one_agent_running_and_one_offline(agents, kube, borrow_clusters):
    (sleeper,) = borrow_clusters(1)
    agents.join()
    agents.join(name="sleeper", kubeconfig=sleeper.kubeconfig).stop()
    before = stored_state(sleeper)["anchor"]

    for purpose in ("root", "signing", "root", "ca"):
        agents.registry.http.post("/v1/keys:rotate", json={"purpose": purpose, "immediately": True}).raise_for_status()
    agents.registry.kill()
    agents.registry.start()
    agents.expect_live()
    agents.start(name="sleeper", kubeconfig=sleeper.kubeconfig)
    agents.expect_live("sleeper", sleeper)

    after = stored_state(sleeper)["anchor"]
    assert after["pin"] != before["pin"]
    assert not set(after["trust"]["certificates"]) & set(before["trust"]["certificates"])
    until(lambda: stored_state(kube)["anchor"]["pin"] == after["pin"], "the running agent to save the new root")


def test_a_member_is_not_taken_over_by_another_registry(agents, kube, serve, tmp_path):
    agents.join().stop()
    other = serve()
    bundle = other.http.get("/v1/trust-bundle").content
    with Server(lambda request: request.reply(bundle), make_tls(tmp_path, "other")[0]) as with_tls:
        for url in (with_tls.url, other.url):
            assert "is not the registry that this cluster joined" in agents.start(registry=url).refusal()
            assert "claims-agent leave" in agents.start(other.join_token(), registry=url).refusal()
    assert held(kube)["clusterset.k8s.io"] == "default"
    agents.start(registry=None)
    agents.expect_live()
