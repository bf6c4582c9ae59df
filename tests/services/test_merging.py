"""How exports become services, and who sees them."""

import json

from registry.cli.main import run
from registry.client import services as calls
from registry.client.cache import Cache
from registry.client.clients import Client
from registry.services.records import SERVICE
from tests.fixtures.member import SimulatedMember
from tests.services.publishing import HTTP, Publisher, keep_up, service, services

AFFINITY = {"sessionAffinity": "ClientIP", "sessionAffinitySeconds": 10}
DISAGREEMENTS = {
    "TypeConflict": {"type": "Headless"},
    "SessionAffinityConflict": {"sessionAffinity": "None", "sessionAffinitySeconds": None},
    "SessionAffinityConfigConflict": {"sessionAffinitySeconds": 20},
    "LabelsConflict": {"labels": {"tier": "web"}},
    "AnnotationsConflict": {"annotations": {"owner": "shop"}},
    "InternalTrafficPolicyConflict": {"internalTrafficPolicy": "Local"},
    "TrafficDistributionConflict": {"trafficDistribution": "PreferClose"},
    "IPFamilyConflict": {"ipFamilies": ["IPv6"]},
}


def reasons(shown):
    return [each["reason"] for each in shown["conflicts"]]


def exporters(shown):
    return [each["cluster"] for each in shown["exports"]]


def test_the_oldest_export_wins_each_conflict_whenever_it_arrives(api):
    young, old = Publisher(api, "a"), Publisher(api, "b")
    young.export("shop/cart", age=10, **AFFINITY)
    for reason, fields in DISAGREEMENTS.items():
        old.export("shop/cart", age=20, **AFFINITY | fields)
        shown = service(api)
        assert (reasons(shown), exporters(shown)) == ([reason], ["b", "a"])
        assert fields.items() <= shown.items()
    old.publish({"shop/cart": None})
    assert (reasons(service(api)), service(api)["ipFamilies"]) == ([], ["IPv4"])
    young.publish({"shop/cart": None})
    assert service(api) is None


def test_ports_are_united_by_name_and_then_by_number(sqlite_api):
    a, b = Publisher(sqlite_api, "a"), Publisher(sqlite_api, "b")
    dns = {"name": "dns", "port": 53, "protocol": "UDP"}
    a.export("shop/cart", age=5, ports=[HTTP, dns])
    for ports, added, conflict in [
        ([dns, HTTP], [], []),
        ([HTTP], [], ["PortConflict"]),
        ([HTTP | {"port": 81}, dns], [], ["PortConflict"]),
        ([HTTP | {"name": "web"}, dns], [], ["PortConflict"]),
        ([HTTP | {"appProtocol": "h2c"}, dns], [], ["PortConflict"]),
        ([{"name": "dns-tcp", "port": 53}], [("dns-tcp", 53)], ["PortConflict"]),
    ]:
        b.export("shop/cart", ports=ports)
        shown = service(sqlite_api)
        assert [(each["name"], each["port"]) for each in shown["ports"]] == [("http", 80), ("dns", 53), *added]
        assert reasons(shown) == conflict


def test_a_port_that_is_left_out_is_shown_with_the_one_that_won(sqlite_api, capsys):
    a, b = Publisher(sqlite_api, "a"), Publisher(sqlite_api, "b")
    a.export("shop/cart", "10.0.0.1", age=5, ports=[HTTP, {"port": 70}])
    other, many = HTTP | {"port": 8080}, [{"name": f"p{number}", "port": 1000 + number} for number in range(99)]
    for ports, left_out, is_unused, outcome in [
        ([HTTP], [], False, "the union is used"),
        ([HTTP | {"name": "web"}], [], False, "web:80/TCP of b is served as http:80/TCP"),
        ([HTTP | {"appProtocol": "h2c"}], [], False, "http:80/TCP of b is served with the appProtocol none, not h2c"),
        ([HTTP | {"protocol": "UDP"}], [80], True, "http:80/UDP of b is left out, in favour of http:80/TCP"),
        ([{"port": 71}, HTTP], [71], False, "71/TCP of b is left out, in favour of 70/TCP"),
        (many, [1098], False, "p98:1098/TCP of b is left out, past 100 ports"),
        ([other], [8080], True, "http:8080/TCP of b is left out, in favour of http:80/TCP"),
    ]:
        b.export("shop/cart", "10.1.0.1", ports=ports)
        shown = service(sqlite_api)
        oldest, later = shown["exports"]
        assert [each["port"] for each in later.get("leftOutPorts", [])] == left_out
        assert (later.get("allPortsLeftOut", False), "leftOutPorts" in oldest) == (is_unused, False)
        assert shown["conflicts"][0]["message"] == f"b and the oldest export, in a, differ in ports: {outcome}"

    data_dir = f"--data-dir={sqlite_api.settings.data_dir}"
    assert run(["services", "list", data_dir]) == run(["services", "describe", "cart", "-n", "shop", data_dir]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[-3:] == ["a,b(left-out)", "PortConflict", "1/2"]
    assert lines[-1].split()[-3:] == ["0/1", "no", "http:8080/TCP"]


def test_a_conflict_that_an_earlier_release_stored_gains_its_left_out_ports(sqlite_api):
    api = sqlite_api
    Publisher(api, "a").export("shop/cart", age=5)
    Publisher(api, "b").export("shop/cart", ports=[HTTP | {"port": 8080}])

    def forget(tx):
        stored = tx.get(SERVICE, "default/shop/cart")
        exports = tuple(each.replace(left_out_ports=(), all_ports_left_out=False) for each in stored.exports)
        tx.put(SERVICE, stored.key, stored.replace(exports=exports))

    api.on_loop(lambda: api.core.fleet.write(forget))
    api.restart()
    keep_up(api)

    assert service(api)["exports"][1]["allPortsLeftOut"]


def test_an_absurd_creation_time_does_not_displace_an_established_export(sqlite_api):
    honest, liar = Publisher(sqlite_api, "honest"), Publisher(sqlite_api, "a-liar")
    created = honest.export_of()
    honest.publish({"shop/cart": created})
    sqlite_api.clock.advance(601)
    honest.publish({"shop/cart": created | {"labels": {"edited": "later"}}})
    for created_at in ("1970-01-01T00:00:00Z", "1970-01-01T00:00:01Z", "9000-01-01T00:00:00Z"):
        liar.export("shop/cart", createdAt=created_at, type="Headless")
        assert (exporters(service(sqlite_api)), service(sqlite_api)["type"]) == (["honest", "a-liar"], "ClusterSetIP")


def test_of_exports_made_in_one_second_the_first_published_wins(sqlite_api):
    for name in "cab":
        member = SimulatedMember(sqlite_api, name, f"{name}.example")
        member.try_join(sqlite_api.join_token(autoApprove=True))
        Publisher(sqlite_api, name, member.open()).export("shop/cart")
    assert [each["clusterId"] for each in service(sqlite_api)["exports"]] == ["c.example", "a.example", "b.example"]


def test_sets_never_mix_and_limit_lists_and_watches_as_namespaces_do(api):
    api.add_set("default-2")
    a, b, other = Publisher(api, "a"), Publisher(api, "b"), Publisher(api, "o", clusterSet="default-2")
    limited = api.user("viewer", clusterSets=["default"], namespaces=["shop"])
    start = api.core.fleet.revision
    other.export("shop/cart", "10.9.0.1", type="Headless")
    a.export("bank/vault", "10.0.0.1")
    a.export("shop/cart", "10.0.0.2", {"address": "10.0.0.3", "ready": False})

    assert (exporters(service(api)), reasons(service(api))) == (["a"], [])
    assert sorted(b.imports()["slices"]) == ["bank/vault/a/one", "shop/cart/a/one"]
    assert b.changes(start)["slices"] == b.imports()["slices"]
    assert (list(other.imports()["services"]), other.changes(start)["slices"]) == (["shop/cart"], {})

    assert list(services(limited)) == ["default/shop/cart"]
    assert services(limited, clusterSet="default-2") == services(limited, namespace="bank") == {}
    for cluster_set, namespace, name in (("default-2", "shop", "cart"), ("default", "bank", "vault")):
        path = f"/v1/clustersets/{cluster_set}/namespaces/{namespace}/services/{name}"
        assert (api.http.get(path).status_code, limited.get(path).status_code) == (200, 404)
    with limited.stream("GET", "/v1/watch", params={"since": start, "kind": "MultiClusterService"}) as stream:
        event = json.loads(next(line for line in stream.iter_lines() if line.startswith("data:"))[5:])
    assert (event["type"], event["object"]["clusterSet"], event["object"]["namespace"]) == ("ADDED", "default", "shop")

    assert {"endpoints": 2, "readyEndpoints": 1}.items() <= service(api)["exports"][0].items()
    b.export("shop/cart", type="Headless")
    assert list(services(api.http, conflicted=True)) == list(services(api.http, cluster="b")) == ["default/shop/cart"]
    gauges = {"services 3.0", "services_in_conflict 1.0", "service_endpoints 4.0"}
    assert {f"cluster_registry_{each}" for each in gauges} <= set(api.http.get("/metrics").text.splitlines())
    first = api.http.get("/v1/services", params={"limit": 2}).json()
    assert list(services(api.http, **{"continue": first["continue"]})) == ["default/shop/cart"]


def test_a_cache_keeps_namesakes_in_two_sets_apart(sqlite_api):
    sqlite_api.add_set("edge")
    a, b = Publisher(sqlite_api, "a"), Publisher(sqlite_api, "b", clusterSet="edge")
    a.export("shop/cart")
    with Client(sqlite_api.url, sqlite_api.admin_token) as client, Cache(client, calls.services()) as cache:
        b.export("shop/cart")
        cache.wait_until(lambda held: sorted(held.items) == ["default/shop/cart", "edge/shop/cart"])
        b.publish({"shop/cart": None})
        cache.wait_until(lambda held: list(held.items) == ["default/shop/cart"])
