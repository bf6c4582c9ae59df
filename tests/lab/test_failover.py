import pytest

from testbed.lab import workloads
from testbed.lab.workloads import Caller


@pytest.mark.kills_node
def test_a_service_fails_over_from_a_killed_node_which_is_cleared_when_it_returns(lab, namespace):
    survivor, doomed = lab.clusters
    placement = f"/v1/namespaces/{namespace}/placements/web"
    manifests = workloads.exported_server("web")
    lab.put(placement, {"replicas": 2, "clusters": [doomed.name]})
    lab.put(placement, {"replicas": 2, "failover": {"afterSeconds": 1}})
    lab.put(f"/v1/namespaces/{namespace}/works/web", {"placement": "web", "manifests": manifests})
    caller = Caller(survivor, namespace)
    caller.start(f"http://web.{namespace}.svc.clusterset.local", timeout_seconds=2)
    lab.wait(lambda: doomed.node in caller.answers(), "an answer from the other cluster")
    assert survivor.pods(namespace, "app=web") == []

    doomed.kill()

    lab.wait(lambda: len(survivor.ready_pods(namespace, "app=web")) == 2, "the replicas to start elsewhere")
    assert lab.get(f"/v1/clusters/{doomed.name}")["health"] == "Unreachable"
    lab.wait(lambda: caller.answers()[-20:] == [survivor.node] * 20, "calls to stop going to the dead node")

    lab.start_nodes()

    lab.wait(lambda: not doomed.pods(namespace), "the returned cluster to delete its copy")
    assert len(survivor.ready_pods(namespace, "app=web")) == 2
