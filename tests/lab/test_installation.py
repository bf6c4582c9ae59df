"""The image and both charts, under a kubelet."""

from testbed.lab.lab import AGENT_NAMESPACE, REGISTRY_NAMESPACE


def test_members_report_their_real_nodes_and_resume_when_every_pod_is_replaced(lab):
    before = {each["name"]: each["id"] for each in lab.get("/v1/clusters")["items"]}
    first, second = lab.clusters

    first.kubectl("-n", REGISTRY_NAMESPACE, "delete", "pods", "--all")
    second.kubectl("-n", AGENT_NAMESPACE, "delete", "pods", "--all")
    first.wait_for_rollout(REGISTRY_NAMESPACE, "cluster-registry")
    second.wait_for_rollout(AGENT_NAMESPACE, "claims-agent")
    lab.wait_for_members()
    second.kubectl("label", "--overwrite", "node", second.node, "topology.kubernetes.io/region=lyon")

    lab.wait(lambda: "lyon" in lab.get("/v1/clusters/cluster-2")["labels"].values(), "a report from the new agent")
    assert {each["name"]: each["id"] for each in lab.get("/v1/clusters")["items"]} == before
    mode = first.kubectl(
        "-n", REGISTRY_NAMESPACE, "exec", "deploy/cluster-registry", "--", "stat", "-c%a", "/data/sealing.key"
    )
    assert mode.stdout.strip() == "600"  # The second mount of the volume did not open it to the group.
    second.kubectl("label", "node", second.node, "topology.kubernetes.io/region-")


def test_a_node_has_write_access_only_to_its_own_network_settings(lab):
    files = "/proc/sys/net/ipv4/ip_forward /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic"
    cgroups = "$(find /sys/fs/cgroup -maxdepth 2 -name cgroup.procs)"
    script = f"for each in {files} {cgroups}; do [ ! -w $each ] || echo $each; done"

    assert lab.clusters[0].shell.run("sh", "-c", script).stdout.split() == ["/proc/sys/net/ipv4/ip_forward"]
