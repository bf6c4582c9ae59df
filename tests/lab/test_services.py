"""Pods that call each other by `clusterset.local`, through kube-proxy and a CoreDNS that mounts the zone."""

from testbed.lab import workloads
from testbed.lab.workloads import Caller


def test_no_request_fails_while_a_service_moves_and_its_cluster_is_drained(lab, namespace):
    placement = f"/v1/namespaces/{namespace}/placements/web"
    manifests = workloads.exported_server("web", grace_seconds=15)
    lab.put(placement, {"replicas": 2, "clusters": ["cluster-1"]})
    lab.put(f"/v1/namespaces/{namespace}/works/web", {"placement": "web", "manifests": manifests})
    callers = [Caller(cluster, namespace) for cluster in lab.clusters]
    for caller in callers:
        caller.start(f"http://web.{namespace}.svc.clusterset.local")

    def wait_until_served_only_by(cluster):
        others = [each for each in lab.clusters if each is not cluster]
        lab.wait(lambda: len(cluster.ready_pods(namespace, "app=web")) == 2, f"the pods in {cluster.name}")
        lab.wait(lambda: not any(each.pods(namespace, "app=web") for each in others), "the old pods to go")
        for caller in callers:
            assert set(caller.next_answers(10)) == {cluster.node}

    wait_until_served_only_by(lab.clusters[0])
    lab.put(placement, {"replicas": 2, "clusters": ["cluster-2"]})
    wait_until_served_only_by(lab.clusters[1])
    lab.put(placement, {"replicas": 2})
    lab.cli("drain", "cluster-2", "--timeout", "280")
    wait_until_served_only_by(lab.clusters[0])

    for caller in callers:
        assert set(caller.answers()) == {"node-1", "node-2"}


def test_names_and_ports_lead_only_to_the_clusters_that_export_them(lab, namespace):
    first, second = lab.clusters
    http, admin = (
        {"name": name, "port": port, "targetPort": workloads.PORT} for name, port in (("http", 80), ("admin", 90))
    )
    pods = {"selector": {"app": "web"}}
    everywhere = [
        workloads.deployment("web"),
        workloads.service("private", **pods),
        workloads.service("sticky", sessionAffinity="ClientIP", **pods),
        workloads.service("nearby", internalTrafficPolicy="Local", **pods),
        workloads.service("peers", clusterIP="None", **pods),
        *map(workloads.service_export, ("web", "sticky", "nearby", "peers")),
    ]
    for cluster, ports in ((first, [http]), (second, [http, admin])):
        for manifest in (*everywhere, workloads.service("web", ports=ports)):
            cluster.api.create(manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}})
    lab.wait(lambda: all(cluster.ready_pods(namespace) for cluster in lab.clusters), "the pods")

    def answers(service, domain="clusterset.local", port=80):
        """Of 30 calls from the first cluster's pod. With two endpoints, all reach the same one time in 500 million."""
        call = f"timeout 20 wget -q -O - http://{service}.{namespace}.svc.{domain}:{port} 2>/dev/null || echo failed"
        result = first.kubectl(
            "-n", namespace, "exec", "deploy/web", "--", "sh", "-c", f"for i in $(seq 30); do {call}; done"
        )
        return set(result.stdout.split())

    [remote] = second.ready_pods(namespace)
    remote_name = f"{remote['status']['podIP'].replace('.', '-')}.{lab.get('/v1/clusters/cluster-2')['id']}.peers"
    lab.wait(lambda: answers("web") == {"node-1", "node-2"}, "both exporters to answer")
    lab.wait(lambda: answers("web", port=90) == {"node-2"}, "the port that only one exporter has")
    lab.wait(lambda: answers(remote_name, port=workloads.PORT) == {"node-2"}, "one pod of the headless service")
    for service in ("sticky", "nearby"):
        slices = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
        selector = f"multicluster.kubernetes.io/service-name={service}"
        lab.wait(lambda: len(first.api.items(slices, labelSelector=selector)) == 2, "both exporters' slices")  # noqa: B023
        lab.wait(lambda: "failed" not in answers(service), f"{service} to answer")  # noqa: B023

    assert answers("sticky") in ({"node-1"}, {"node-2"})
    assert answers("nearby") == answers("web", "cluster.local") == answers("private", "cluster.local") == {"node-1"}
    assert answers("private") == {"failed"}
