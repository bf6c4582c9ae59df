"""The generated zone, served by a real CoreDNS."""

from claims_agent.services import zone
from claims_agent.services.manifests import DesiredImport, Source
from registry.schema.service_exchange import Slice
from registry.schema.services import MultiClusterService
from tests.services.coredns import NXDOMAIN, CoreDns
from tests.services.publishing import HTTP, slice_of

SUFFIX = ".svc.clusterset.local."


def records(key, *sources, ips=(), ports=(HTTP,)):
    namespace, name = key.split("/")
    type_ = "ClusterSetIP" if ips else "Headless"
    service = MultiClusterService(name=name, namespace=namespace, cluster_set="s", exports=(), type=type_, ports=ports)
    plan = DesiredImport(
        service, [Source(cluster, "s", Slice.model_validate(each), False) for cluster, each in sources]
    )
    return {key: zone.records_of(plan, ips)}


def pod(address, hostname=None, **fields):
    return {"address": address, "hostname": hostname, **fields}


def test_the_zone_answers_as_the_specification_says(tmp_path):
    services = (
        records("shop/cart", ("a", slice_of(pod("10.0.0.9", "cart-0"))), ips=["10.96.0.7", "fd00::7"])
        | records(
            "shop/db",
            ("a", slice_of(pod("10.0.0.1", "db-0"), pod("10.0.0.2", "db-1", ready=False), "10.0.0.3")),
            ("b", slice_of(pod("10.1.0.1", "db-0"), port=81)),
            ("a", slice_of("fd00::", family="IPv6", ports=[])),
        )
        | records("shop/down", ("a", slice_of(pod("10.0.0.4", ready=False))))
    )
    with CoreDns(tmp_path, zone.zone_of(services)[0]) as dns:
        assert (dns.ask("cart.shop.svc"), dns.ask("cart.shop.svc", "AAAA")) == ({"10.96.0.7"}, {"fd00::7"})
        assert (
            dns.ask("cart.shop.svc", "SRV")
            == dns.ask("_http._tcp.cart.shop.svc", "SRV")
            == {(80, "cart.shop" + SUFFIX)}
        )
        assert dns.ask("db.shop.svc") == {"10.0.0.1", "10.0.0.3", "10.1.0.1"}
        assert dns.ask("db.shop.svc", "AAAA") == {"fd00::"}
        assert (dns.ask("db-0.a.db.shop.svc"), dns.ask("db-0.b.db.shop.svc")) == ({"10.0.0.1"}, {"10.1.0.1"})
        with_port = {(8080, f"{host}.a.db.shop{SUFFIX}") for host in ("db-0", "10-0-0-3")}
        assert dns.ask("db.shop.svc", "SRV") == dns.ask("_http._tcp.db.shop.svc", "SRV") == with_port
        assert dns.ask("10-0-0-3.a.db.shop.svc") == {"10.0.0.3"}
        for name in ("down", "unexported", "db-1.a.db", "cart-0.a.cart", "a.cart"):
            assert dns.ask(f"{name}.shop.svc") == NXDOMAIN
        assert dns.ask("a.db.shop.svc") == set()

        dns.load(zone.zone_of(records("shop/cart", ips=["10.96.0.8"]))[0])
        dns.wait_until(lambda: dns.ask("cart.shop.svc") == {"10.96.0.8"}, "the reload")


def test_a_dotted_id_is_unambiguous_and_an_overlong_name_spoils_nothing(tmp_path):
    long = "x" * 63
    services = records(
        "shop/db", ("eu.prod", slice_of(pod("10.0.0.1", "db-0"))), ("prod", slice_of(pod("10.1.0.1", "eu")))
    ) | records(f"{long}/{long}", (long, slice_of(pod("10.2.0.1", long))), ports=[HTTP | {"name": long}])
    services |= records("shop/cart", ips=["10.96.0.7"], ports=[HTTP | {"name": long}])
    with CoreDns(tmp_path, zone.zone_of(services)[0]) as dns:
        assert (dns.ask("db-0.eu.prod.db.shop.svc"), dns.ask("eu.prod.db.shop.svc")) == ({"10.0.0.1"}, {"10.1.0.1"})
        assert (dns.ask(f"{long}.{long}.svc"), dns.ask("cart.shop.svc")) == ({"10.2.0.1"}, {"10.96.0.7"})


def test_coredns_starts_on_an_empty_zone_and_follows_it_there_and_back(tmp_path):
    empty, filled = zone.zone_of({})[0], zone.zone_of(records("shop/cart", ips=["10.96.0.7"]))[0]
    with CoreDns(tmp_path, empty) as dns:
        for text, answer in ((filled, {"10.96.0.7"}), (empty, NXDOMAIN)):
            dns.load(text)
            dns.wait_until(lambda answer=answer: dns.ask("cart.shop.svc") == answer, "the reload")


def test_no_address_or_name_spoils_the_records_after_it(tmp_path):
    odd = ["010.0.0.1", "10.0.0", "None", "", "fe80::1%eth0", "10.0.0.1\n$INCLUDE missing"]
    services = records("shop/a", ips=[*odd, "10.96.0.1"]) | records("shop/b", ("a", slice_of(*odd, "::ffff:10.0.0.2")))
    for length in range(36, 64):  # Names on both sides of the longest that DNS allows.
        services |= records(f"{'n' * 63}/{'s' * length}", ("c" * 63, slice_of(pod("10.0.0.3", "h" * 50))))
    services |= records("zz/last", ips=["10.96.0.7"])
    with CoreDns(tmp_path, zone.zone_of(services)[0]) as dns:
        assert (dns.ask("a.shop.svc"), dns.ask("last.zz.svc")) == ({"10.96.0.1"}, {"10.96.0.7"})
        assert dns.ask(f"{'h' * 50}.{'c' * 63}.{'s' * 53}.{'n' * 63}.svc") == {"10.0.0.3"}


def test_a_full_zone_leaves_out_the_largest_services():
    pods = slice_of(*(f"10.0.{n // 250}.{n % 250}" for n in range(8000)))
    text, left_out = zone.zone_of(records("shop/big", ("a", pods)) | records("shop/cart", ips=["10.96.0.7"]))
    assert left_out == ["shop/big"]
    assert "cart.shop.svc A 10.96.0.7" in text
    assert "big" not in text
