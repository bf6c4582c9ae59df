"""Services across three real API servers. The tests at the end take members away, so order matters there.

`a` is dual-stack and has no CRDs until its agent makes them. `b` runs under the chart's ServiceAccount. `c` has the
upstream CRDs, cut down to v1alpha1, where those are at hand.
"""

import copy
import itertools
from contextlib import ExitStack

import pytest
import yaml

from registry.services.records import SLICE
from testbed import charts
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.kube_api import NODES
from testbed.processes import wait_until
from tests.cli.conftest import Command
from tests.fixtures.registry import ManualClock, ServedRegistry
from tests.services.clusterset import PORT, UPSTREAM, Site, condition
from tests.services.coredns import NXDOMAIN, CoreDns
from tests.services.publishing import Publisher, back_up, keep_up, restore, service

LEASE = 4
ZONE = "/api/v1/namespaces/kube-system/configmaps/clusterset-zone"
SOURCE = "multicluster.kubernetes.io/source-cluster"

_numbers = itertools.count()


def upstream_crds():
    return [yaml.safe_load(path.read_text()) for path in sorted(UPSTREAM.glob("*_service*ports.yaml"))]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    served = ServedRegistry(tmp_path_factory.mktemp("registry"), ManualClock(), lease_seconds=LEASE)
    yield served
    served.close()


@pytest.fixture(scope="module")
def members(registry, new_clusters):
    [a], (b, c) = new_clusters(1, ["--service-cluster-ip-range=10.90.0.0/16,fd00:90::/112"]), new_clusters(2)
    for crd in upstream_crds():
        crd["spec"]["versions"] = [crd["spec"]["versions"][0] | {"storage": True}]
        c.api.add_crd(crd)
    values = {"features": {"services": {"enabled": True, "dnsZone": True}}}
    kubeconfigs = {"a": a.kubeconfig, "b": charts.install_agent_chart(b, registry.url, values), "c": c.kubeconfig}
    options = {
        "join_token": registry.join_token(autoApprove=True, uses=3),
        "enable": ["services"],
        "env": {"CLAIMS_AGENT_NAMESPACE": charts.NAMESPACE},
    }
    with ExitStack() as stack:
        agents = [
            stack.enter_context(AgentProcess(registry.url, path, name=n, **options)) for n, path in kubeconfigs.items()
        ]
        yield [Site(*each) for each in zip("abc", (a, b, c), agents, strict=True)]


@pytest.fixture
def sites(members):
    """The members, in a namespace of this test's own."""
    namespace, views = f"test-{next(_numbers)}", [copy.copy(each) for each in members]
    for site in views:
        site.namespace = namespace
        site.api.add_namespace(namespace)
    return views


def ports_by_source(site):
    slices = site.made("endpointslices")
    return {each["metadata"]["labels"][SOURCE]: {p["name"]: p["port"] for p in each["ports"] or ()} for each in slices}


def test_an_export_is_imported_everywhere_until_the_last_exporter_withdraws(sites):
    a, b, c = sites
    rules = {
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10}},
        "internalTrafficPolicy": "Local",
        "trafficDistribution": "PreferClose",
        "ports": [PORT | {"appProtocol": "kubernetes.io/h2c"}],
    }
    c.put_service(**rules)
    c.put_slice("10.3.0.1")
    a.export({"addresses": ["10.1.0.1"], "nodeName": "n1", "zone": "z1"}, type="NodePort", **rules)
    ips = {}
    for site in sites:
        imported = site.wait_for_import(type="ClusterSetIP", ipFamilies=["IPv4"], **rules)
        [derived], [slice_] = site.made("services"), site.made("endpointslices")
        ips[site.name] = imported["spec"]["ips"]
        assert (ips[site.name], imported["status"]["clusters"]) == (derived["spec"]["clusterIPs"], [{"cluster": a.id}])
        assert (derived["spec"].get("selector"), derived["spec"]["sessionAffinity"]) == (None, "ClientIP")
        assert slice_["metadata"]["labels"] == {
            "cluster-registry/import": "web",
            "endpointslice.kubernetes.io/managed-by": "claims-agent.cluster-registry",
            "kubernetes.io/service-name": derived["metadata"]["name"],
            "multicluster.kubernetes.io/service-name": "web",
            SOURCE: a.id,
        }
        [owner] = slice_["metadata"]["ownerReferences"]
        assert (owner["kind"], owner["uid"]) == ("ServiceImport", imported["metadata"]["uid"])
        assert site is c or imported["status"]["endpointSliceObjects"] == "Present"
        [endpoint] = slice_["endpoints"]
        assert (endpoint["addresses"], endpoint["hints"]) == (["10.1.0.1"], {"forZones": [{"name": "z1"}]})
        assert endpoint.get("nodeName") == ("n1" if site is a else None)
    a.wait_for_export("Valid", "True", "Valid")
    a.wait_for_export("Conflict", "False", "NoConflicts")
    assert len(c.api.items(c.path("endpointslices"), labelSelector="kubernetes.io/service-name=web")) == 1

    b.export("10.2.0.1", **rules)
    c.wait_for_addresses("10.1.0.1", "10.2.0.1")
    a.unexport()
    for site in sites:
        site.wait_for_addresses("10.2.0.1")
        assert site.wait_for_import()["spec"]["ips"] == ips[site.name]
    b.unexport()
    for site in sites:
        site.wait_until_clean()
        assert site.api.find(site.path("services", "web"))


def test_prefer_same_node_gives_every_endpoint_a_node_hint_and_only_local_ones_a_real_node(sites):
    a, b, _ = sites
    for site, address in ((a, "10.1.0.1"), (b, "10.2.0.1")):
        site.export({"addresses": [address], "nodeName": "n1", "zone": "z1"}, trafficDistribution="PreferSameNode")
    b.wait_for_addresses("10.1.0.1", "10.2.0.1")
    hints = {each["addresses"][0]: each["hints"] for made in b.made("endpointslices") for each in made["endpoints"]}
    assert hints == {
        address: {"forZones": [{"name": "z1"}], "forNodes": [{"name": node}]}
        for address, node in (("10.1.0.1", "elsewhere.clusterset.invalid"), ("10.2.0.1", "n1"))
    }


def test_the_chart_grants_what_openshift_asks_of_a_writer_of_slices(members):
    question = "can-i", "create", "endpointslices.discovery.k8s.io", "--subresource=restricted", "-A"
    account = f"--as=system:serviceaccount:{charts.NAMESPACE}:claims-agent"
    assert members[1].kube.kubectl("auth", *question, account).stdout.strip() == "yes"


def test_an_export_says_why_it_is_not_valid(sites):
    a, b, _ = sites
    b.put_export()
    b.wait_for_export("Valid", "False", "NoService")
    b.put_service(type="ExternalName", externalName="example.com")
    b.wait_for_export("Valid", "False", "InvalidServiceType")
    b.wait_for_export("Ready", "False", "Failed")
    assert a.imported() is None
    b.put_service()
    a.wait_for_import()
    b.put_export(annotations={"cluster-registry/addressing": "Nodes"})
    assert "NodeInternalIP" in b.wait_for_export("Valid", "False", "InvalidAddressing")
    a.wait_until_clean()
    b.put_export(annotations={"cluster-registry/addressing": "NodeInternalIP"})
    assert "NodePort" in b.wait_for_export("Valid", "False", "InvalidServiceType")


def test_every_exporter_hears_of_a_conflict_and_the_type_follows_the_oldest(sites, registry, capsys, monkeypatch):
    a, b, c = sites
    a.export("10.1.0.1", clusterIP="None", selector={"app": "web"})
    b.export("10.2.0.1", sessionAffinity="ClientIP")
    for site in (a, b):
        assert "oldest export, in a" in site.wait_for_export("Conflict", "True", "TypeConflict,SessionAffinityConflict")
    for site in sites:
        assert "ips" not in site.wait_for_import(type="Headless")["spec"]
        site.wait_for_addresses("10.1.0.1", "10.2.0.1")
        assert site.made("services") == []

    monkeypatch.setenv("CLUSTER_REGISTRY_URL", registry.url)
    monkeypatch.setenv("CLUSTER_REGISTRY_TOKEN", registry.admin_token)
    command = Command(capsys, monkeypatch)
    row = command("services", "list", "--conflicts", "-n", a.namespace).out.splitlines()[1].split()
    assert row[2:] == ["web", "Headless", "http:80/TCP", "a,b", "TypeConflict,SessionAffinityConflict", "2/2"]
    assert "differ in type" in command("services", "describe", "web", "-n", a.namespace).out

    a.unexport()
    b.wait_for_export("Conflict", "False", "NoConflicts")
    assert c.wait_for_import(type="ClusterSetIP", sessionAffinity="ClientIP")["spec"]["ips"]
    assert "kubernetes.io/service-name" in c.made("endpointslices")[0]["metadata"]["labels"]


def test_each_port_of_the_union_reaches_only_the_clusters_that_have_it(sites):
    a, b, c = sites
    a.export("10.1.0.1")
    b.export("10.2.0.1", ports=[PORT | {"port": 81}, {"name": "admin", "port": 90}])
    b.put_slice("10.2.0.1", ports=[{"name": "http", "port": 8081}, {"name": "admin", "port": 9090}])
    c.export("10.3.0.1", ports=[{"port": 70}])
    c.put_slice("10.3.0.1", ports=[{"port": 7070}])
    union = [PORT, {"name": "admin", "port": 90, "protocol": "TCP"}, {"port": 70, "protocol": "TCP"}]
    expected = {a.id: {"http": 8080}, b.id: {"admin": 9090}, c.id: {"unnamed": 7070}}
    for site in sites:
        site.wait_for_export("Conflict", "True", "PortConflict")
        site.wait_for_import(ports=union)
        site.wait(lambda site=site: ports_by_source(site) == expected, "the slices' ports")
        assert [each["name"] for each in site.made("services")[0]["spec"]["ports"]] == ["http", "admin", "unnamed"]


def test_only_declared_labels_and_annotations_travel_and_refusals_are_told(sites):
    a, b, c = sites

    def metadata():
        found = c.wait_for_import()["metadata"]
        return found["labels"], found.get("annotations")

    mark = {"cluster-registry/import": "web"}
    a.put_service(metadata={"labels": {"private": "x"}, "annotations": {"private": "x"}})
    a.put_export(annotations={"private": "x"}, exportedLabels={"tier": "web"}, exportedAnnotations={"owner": "shop"})
    assert metadata() == (mark | {"tier": "web"}, {"owner": "shop"})
    b.export()
    for site in (a, b):
        site.wait_for_export("Conflict", "True", "LabelsConflict,AnnotationsConflict")

    a.put_export(exportedLabels={"kubernetes.io/service-name": "kube-dns"})
    assert "reserved" in a.wait_for_export("Ready", "False", "Failed")
    a.export("10.1.0.2", name="other")
    c.wait_for_addresses("10.1.0.2", name="other")
    assert metadata() == (mark | {"tier": "web"}, {"owner": "shop"})
    a.put_export(exportedLabels={"track": "new"})
    c.wait(lambda: metadata() == (mark | {"track": "new"}, None), "the new labels")

    a.put_slice("239.1.1.1", service="other")
    assert "multicast" in a.wait_for_export("Ready", "False", "Failed", "other")
    c.wait_for_addresses(name="other")
    a.put_slice("10.1.0.3", service="other")
    a.wait_for_export("Ready", "True", "Exported", "other")
    c.wait_for_addresses("10.1.0.3", name="other")


def test_each_cluster_gives_the_ip_families_that_it_has(sites):
    a, b, _ = sites
    a.export(ipFamilyPolicy="RequireDualStack", ipFamilies=["IPv6", "IPv4"])
    six, four = a.wait_for_import(ipFamilies=["IPv6", "IPv4"])["spec"]["ips"]
    assert (six[:8], four[:6]) == ("fd00:90:", "10.90.")
    assert len(b.wait_for_import(ipFamilies=["IPv4"])["spec"]["ips"]) == 1
    a.put_service(ipFamilyPolicy="SingleStack", ipFamilies=["IPv6"])
    a.wait_for_import(ipFamilies=["IPv6"], ips=[six])
    assert "ips" not in b.wait_for_import(ready=("False", "IPFamilyNotSupported"))["spec"]


def test_pods_of_a_headless_service_resolve_and_one_change_moves_one_slice(sites, tmp_path):
    a, b, c = sites
    for number in (2, 3):
        a.put_slice(f"10.1.0.{number}", name=f"more-{number}")
    a.export({"addresses": ["10.1.0.1"], "hostname": "web-0"}, clusterIP="None")
    c.export(name="cart")
    name, [ip] = f"web.{a.namespace}.svc", b.wait_for_import("cart")["spec"]["ips"]

    def zone():
        return b.api.get(ZONE).get("data", {}).get("db.clusterset.local", "")

    def ask(name):
        dns.load(zone())
        return dns.ask(name)

    def versions():
        made = [*b.made("endpointslices"), b.imported()]
        return {(each["metadata"]["name"], each["metadata"]["resourceVersion"]) for each in made}

    with CoreDns(tmp_path, b.wait(zone, "the zone")) as dns:
        b.wait(lambda: ask(f"cart.{a.namespace}.svc") == {ip}, "the set IP")
        b.wait(lambda: ask(name) == {"10.1.0.1", "10.1.0.2", "10.1.0.3"}, "the pods")
        assert dns.ask(f"web-0.{a.id}.{name}") == {"10.1.0.1"}

        before, sent, received = versions(), len(a.events("published")), len(b.events("imports changed"))
        a.put_slice({"addresses": ["10.1.0.1"], "hostname": "web-0", "conditions": {"ready": False}})
        b.wait(lambda: ask(name) == {"10.1.0.2", "10.1.0.3"}, "the change")
        assert dns.ask(f"web-0.{a.id}.{name}") == NXDOMAIN
    assert [(each["exports"], each["slices"]) for each in a.events("published")[sent:]] == [(0, 1)]
    assert [(each["services"], each["slices"]) for each in b.events("imports changed")[received:]] == [(0, 1)]
    assert len(versions() - before) == 1


def test_an_export_by_node_port_follows_the_nodes(sites):
    a, b, _ = sites

    def add_node(number, address=None, **options):
        b.api.add_node(f"n{number}", **options)
        addresses = {"InternalIP": address or f"192.168.0.{number}", "ExternalIP": f"203.0.113.{number}"}
        b.api.set_status(f"{NODES}/n{number}", {"addresses": [{"type": t, "address": v} for t, v in addresses.items()]})

    add_node(1)
    add_node(2, ready=False)
    add_node(3, labels={"node.kubernetes.io/exclude-from-external-load-balancers": ""})
    add_node(4, "127.0.0.1")
    node_port = b.put_service(type="NodePort")["spec"]["ports"][0]["nodePort"]
    b.put_slice({"addresses": ["10.2.0.1"], "nodeName": "n5"})
    b.put_export(annotations={"cluster-registry/addressing": "NodeInternalIP"})
    a.wait_for_addresses("192.168.0.1")
    assert ports_by_source(a) == {b.id: {"http": node_port}}
    add_node(5)
    a.wait_for_addresses("192.168.0.1", "192.168.0.5")
    b.api.delete(f"{NODES}/n1")
    b.put_export(annotations={"cluster-registry/addressing": "NodeExternalIP"})
    a.wait_for_addresses("203.0.113.4", "203.0.113.5")
    b.put_service(type="NodePort", externalTrafficPolicy="Local")
    a.wait_for_addresses("203.0.113.5")
    b.put_slice()
    a.wait_for_addresses()


def test_an_import_appears_when_its_namespace_does(sites):
    a, b, c = sites
    for site in sites:
        site.namespace += "-late"
    for site in (a, c):
        site.api.add_namespace(site.namespace)
    a.export("10.1.0.1")
    c.wait_for_import()
    assert b.api.find(f"/api/v1/namespaces/{b.namespace}") is None
    b.api.add_namespace(b.namespace)
    b.wait_for_addresses("10.1.0.1")


def test_drift_is_repaired_and_other_peoples_objects_are_left_alone(sites):
    a, b, c = sites
    theirs = c.put(c.version, "ServiceImport", "web", spec={"type": "Headless", "ports": []})
    a.export("10.1.0.1")
    spec = b.wait_for_import()["spec"]
    [derived], [slice_] = (b.made(plural) for plural in ("services", "endpointslices"))
    derived_path = b.path("services", derived["metadata"]["name"])

    b.api.patch(b.path("endpointslices", slice_["metadata"]["name"]), {"endpoints": [{"addresses": ["10.6.6.6"]}]})
    b.wait_for_addresses("10.1.0.1")
    b.api.patch(derived_path, {"spec": {"selector": {"app": "x"}, "type": "NodePort"}})
    b.wait(lambda: b.api.get(derived_path)["spec"] == derived["spec"], "the repair")
    b.api.patch(b.path("serviceimports", "web"), {"spec": {"ips": ["10.6.6.6"], "ports": []}})
    b.wait_for_import(**spec)
    b.api.delete(derived_path)
    assert b.wait(lambda: b.api.find(derived_path), "a new Service")["spec"]["clusterIPs"] == spec["ips"]
    b.api.delete(b.path("serviceimports", "web"))
    b.wait_for_import(**spec)

    assert "did not make it" in c.wait(lambda: c.events("could not import a service"), "a warning")[-1]["error"]
    a.unexport()
    a.export(name="later")
    c.wait_for_import("later")
    assert (c.imported(), c.made("services"), c.made("endpointslices")) == (theirs, [], [])


@pytest.mark.skipif(not UPSTREAM.exists(), reason=f"the upstream CRDs are not in {UPSTREAM}")
def test_what_is_written_passes_strict_validation_under_the_upstream_crds(sites):
    a, b, c = sites
    a.export(sessionAffinity="ClientIP", trafficDistribution="PreferClose", ports=[PORT | {"appProtocol": "http"}])
    b.export()
    a.wait_for_export("Conflict", "True", "PortConflict,SessionAffinityConflict,TrafficDistributionConflict")
    assert c.version.endswith("v1alpha1")
    assert c.wait_for_import()["spec"].keys() == a.wait_for_import()["spec"].keys()
    written = {"serviceimports": a.imported(), "serviceexports": a.api.get(a.path("serviceexports", "web"))}
    del written["serviceimports"]["status"]["endpointSliceObjects"]  # These CRDs are older than the field.
    for crd in upstream_crds():
        b.api.add_crd(crd)
    strict = "?fieldValidation=Strict"
    for site, (plural, item) in itertools.product((b, c), written.items()):
        renamed = item | {"apiVersion": site.version, "metadata": {"name": "copy"}}
        checked(site.api.http.post(site.path(plural) + strict, json=renamed))
        status = {"json": {"status": item["status"]}, "headers": {"Content-Type": "application/merge-patch+json"}}
        checked(site.api.http.patch(site.path(plural, "copy/status") + strict, **status))
    a.export(name="later")
    b.wait_for_import("later")


def test_imports_outlast_an_outage_and_a_restart_and_then_catch_up(sites, registry):
    a, b, c = sites
    a.export("10.1.0.1")
    a.export("10.1.0.9", name="gone")
    for site in (b, c):
        site.wait_for_import("gone")
    before = b.wait_for_import()
    registry.stop()
    try:
        a.agent.wait_until(lambda: a.events("retrying"), "the outage to be noticed")
        a.put_slice("10.1.0.2")
        a.unexport("gone")
        a.put_service("new")
        a.put_export("new")
        a.wait_for_addresses("10.1.0.2")
        a.wait_for_export("Ready", "False", "Pending", "new")
        b.agent.restart()
        assert (b.addresses(), c.addresses(), c.addresses("gone")) == ({"10.1.0.1"}, {"10.1.0.1"}, {"10.1.0.9"})
    finally:
        registry.start()
    for site in (b, c):
        site.wait_for_addresses("10.1.0.2")
        site.wait_until_clean("gone")
    assert b.imported() == before


def test_both_directions_start_afresh_when_the_log_no_longer_reaches_back(sites, registry):
    a, _, c = sites
    a.export("10.1.0.1")
    before, listings = c.wait_for_import(), len(c.events("listed imports"))
    fleet, key = registry.core.fleet, f"default/{a.namespace}/web/a/web-one"

    def cut_the_log(_):
        fleet.feed.floor = fleet.feed.floor or fleet.revision

    fleet.feed.subscribe(cut_the_log)
    registry.on_loop(lambda: fleet.write(lambda tx: tx.delete(SLICE, key)))  # As a restore would lose it.
    c.wait(lambda: len(c.events("listed imports")) > listings, "a new listing")
    a.wait(lambda: key in fleet.table(SLICE), "the slice to be published again")
    c.wait_for_addresses("10.1.0.1")
    assert c.imported() == before


def pass_time(registry, seconds):
    seen = registry.core.heartbeats.seen
    for _ in range(seconds * 2 // LEASE):
        wait_until(lambda: all(seen.get(name) == registry.clock.now() for name in "abc"), "heartbeats")
        registry.pass_time(LEASE / 2)


def test_an_import_newer_than_a_restored_backup_keeps_its_ip(sites, registry, tmp_path):
    a, _, c = sites
    a.export("10.1.0.1", name="old")
    back_up(registry, tmp_path / "backup")
    a.unexport("old")
    a.export("10.1.0.2")
    a.export(name="dropped")
    before, _ = c.wait_for_import(), c.wait_for_import("dropped")
    c.wait_until_clean("old")

    a.agent.stop()
    a.unexport("dropped")
    restore(registry, tmp_path / "backup")
    c.wait_for_import("old")
    assert (c.imported(), c.addresses()) == (before, {"10.1.0.2"})
    a.agent.start()
    c.wait_until_clean("old")
    a.put_slice("10.1.0.3")
    c.wait_for_addresses("10.1.0.3")
    assert c.imported("dropped")
    pass_time(registry, LEASE)
    c.wait_until_clean("dropped")
    assert c.imported() == before


def test_a_lost_source_loses_its_endpoints_and_regains_them(sites, registry):
    a, _, c = sites
    a.export("10.1.0.1")
    key = f"{a.namespace}/web"
    silent = Publisher(registry, "silent")
    silent.export(key, "10.9.0.1")
    c.wait_for_addresses("10.1.0.1", "10.9.0.1")
    pass_time(registry, 5 * LEASE // 2)
    keep_up(registry)
    c.wait_for_addresses("10.1.0.1")
    assert service(registry, key)["exports"][1]["expired"]
    silent.member.heartbeat()
    c.wait_for_addresses("10.1.0.1", "10.9.0.1")


def test_a_moved_member_exports_to_and_imports_from_its_new_set(sites, registry):
    a, _, c = sites
    a.export("10.1.0.1")
    c.export("10.3.0.1")
    c.wait_for_addresses("10.1.0.1", "10.3.0.1")
    registry.add_set("other")
    registry.patch("c", clusterSet="other")
    a.wait_for_addresses("10.1.0.1")
    c.wait_for_addresses("10.3.0.1")
    registry.patch("c", clusterSet="default")
    for site in (a, c):
        site.wait_for_addresses("10.1.0.1", "10.3.0.1")


def test_leaving_and_revocation_clean_up_on_both_sides(sites, registry):
    a, b, c = sites
    for number, site in enumerate(sites, 1):
        site.export(f"10.{number}.0.1")
    for site in sites:
        site.wait_for_addresses("10.1.0.1", "10.2.0.1", "10.3.0.1")

    b.agent.leave()
    assert b.agent.wait() == 0
    a.wait_for_addresses("10.1.0.1", "10.3.0.1")
    checked(registry.http.post("/v1/clusters/c:revoke"))
    a.wait_for_addresses("10.1.0.1")
    assert c.agent.wait() != 0
    for site in (b, c):
        assert (site.imported(), site.made("services"), site.made("endpointslices")) == (None, [], [])
        assert condition(site.api.get(site.path("serviceexports", "web")), "Ready") == ("False", "Pending")
        assert site.api.find(site.path("endpointslices", "web-one"))
    assert ".svc" not in b.api.get(ZONE)["data"]["db.clusterset.local"]
