import sys
from types import SimpleNamespace

import pytest

from claims_agent.errors import AgentError
from claims_agent.kube.api import NODES
from claims_agent.kube.informer import Informer
from registry.schema import jose
from tests.agent.harness import commands, until


@pytest.fixture
def install(monkeypatch):
    return lambda run: monkeypatch.setitem(sys.modules, "claims_agent.trial", SimpleNamespace(run=run))


def test_a_feature_runs_only_for_an_approved_member_and_can_act_as_it(agents, kube, install):
    contexts, mirrors = [], []

    def run(context):
        mirrors.append(Informer(context.kube, NODES, lambda node: True))
        mirrors[-1].start(context.workers)
        contexts.append(context)
        context.stop.wait()

    install(run)
    agent = agents.start(agents.token(autoApprove=False), features=("trial",))
    cluster = agents.expect(lambda it: it["claims"])
    assert not contexts

    agents.registry.http.post("/v1/clusters/a:approve").raise_for_status()
    (context,) = until(lambda: contexts, "the feature")
    assert (context.member.name, context.member.id, context.epoch) == ("a", kube.uid, 1)
    assert context.call("GET", "/v1/clusters/a/identity", params={"audience": "x"}, wait_seconds=1).json()["token"]
    assert jose.unsafe_peek(context.sign(context.member, "trial"))[0]["kid"] == cluster["keyThumbprint"]
    kube.api.add_node("n")
    until(lambda: mirrors[0].snapshot() == {"n": True}, "the mirror")

    agent.stop()
    assert context.stop.is_set()


def test_a_failing_feature_is_restarted_and_stops_nothing_else(agents, install):
    contexts = []

    def fail(error):
        raise error

    def run(context):
        contexts.append(context)
        match len(contexts):
            case 1:
                raise AgentError("final for the feature only")
            case 2:
                context.workers.start("part", lambda: fail(KeyError()))
            case 3:
                return
        context.stop.wait()

    install(run)
    agents.join(features=("trial",))
    until(lambda: len(contexts) == 4, "three restarts")
    assert [context.stop.is_set() for context in contexts] == [True, True, True, False]
    agents.expect_live()


def test_features_clean_up_on_leaving_and_revocation_but_not_for_an_unknown_key(agents, kube, monkeypatch):
    calls = []
    monkeypatch.setattr("claims_agent.features.FEATURES", ("trial", "work"))
    monkeypatch.setitem(sys.modules, "claims_agent.trial", SimpleNamespace(clean_up=calls.append))
    agents.join().stop()
    agents.registry.http.delete("/v1/clusters/a").raise_for_status()
    agents.start().refusal()
    assert not calls

    agent = agents.join()
    agents.registry.http.post("/v1/clusters/a:revoke").raise_for_status()
    agent.refusal()
    assert len(calls) == 1
    commands(kube).leave()
    assert len(calls) == 2
