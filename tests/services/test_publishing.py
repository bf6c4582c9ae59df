"""What a member may say about its exports, and how often."""

import pytest

from registry.schema import jose
from registry.services.agent_api import publishing
from registry.services.records import SERVICE
from testbed.http import checked
from tests.services.publishing import HTTP, Publisher, service, services, slice_of


def refusal(response):
    return response.status_code, response.json()["code"]


def test_publications_are_signed_ordered_and_cannot_be_replayed(api):
    a, b = Publisher(api, "a"), Publisher(api, "b")
    first = a.signed({"shop/cart": a.export_of()})
    checked(a.send(first))
    a.publish({"shop/cart": None})
    cart = {"shop/cart": a.export_of()}

    assert refusal(a.send(first)) == (409, "StalePublication")
    assert refusal(a.send(a.signed(cart, sequence=4))) == (409, "StalePublication")
    assert refusal(a.send(a.signed(cart, key=jose.generate_key()))) == (401, "BadSignature")
    assert refusal(a.send({"publication": a.member.report_request().report})) == (401, "BadSignature")
    assert refusal(b.send(a.signed(cart, sequence=1))) == (401, "BadSignature")
    assert refusal(a.send(a.signed(cart, id=b.member.id))) == (422, "IdFixed")

    late, old_token = a.signed(cart), a.http.headers["Authorization"]
    a.restart()
    assert refusal(a.send(first)) == (409, "EpochSuperseded")
    old_run = a.http.post("/v1/agent/exports", json=late, headers={"Authorization": old_token})
    assert refusal(old_run) == (409, "EpochSuperseded")
    assert services(api.http) == {}


def test_a_member_cannot_touch_anothers_export_and_a_pending_one_can_do_nothing(sqlite_api):
    a, b = Publisher(sqlite_api, "a"), Publisher(sqlite_api, "b")
    a.export("shop/cart", "10.0.0.1")
    removals = dict.fromkeys(["shop/cart/one", "shop/cart/a/one", "../a/one"])
    refused = b.publish({"shop/cart": None, "shop/cart/a": None}, removals | {"shop/cart/a/two": slice_of("10.6.6.6")})
    assert list(refused) == ["shop/cart/a/two"]
    assert [(each["cluster"], each["endpoints"]) for each in service(sqlite_api)["exports"]] == [("a", 1)]

    pending = Publisher(sqlite_api, "p", autoApprove=False)
    assert pending.send(pending.signed({"shop/cart": a.export_of()})).status_code == 403
    assert pending.http.get("/v1/agent/imports").status_code == 403


def test_the_inventory_outlasts_restarts_of_both_sides(api):
    a = Publisher(api, "a")
    a.export("shop/cart", "10.0.0.1")
    before, shown = a.inventory(), service(api)
    assert (before["sequence"], sorted(before["digests"])) == (1, ["shop/cart", "shop/cart/one"])
    api.restart()
    assert (a.inventory(), service(api)) == (before, shown)
    a.restart()
    assert a.inventory() == before | {"sequence": 0}


BAD_ADDRESSES = {
    "loopback": ["127.0.0.1", "127.9.9.9", "::1"],
    "link-local": ["169.254.10.10", "fe80::1"],
    "unspecified": ["0.0.0.0", "0.1.2.3", "::"],
    "multicast": ["224.0.0.1", "239.1.1.1", "255.255.255.255", "ff02::1"],
    "IPv6 form": ["::ffff:127.0.0.1", "::ffff:a9fe:a0a", "::ffff:0.0.0.0", "::7f00:1", "64:ff9b::7f00:1"],
    "not an IP address": ["localhost", "0177.0.0.1", "2130706433", "10.0.0.1\n* A 10.6.6.6", ""],
    "canonical": ["FD00::1", "fd00::1%eth0"],
}


def test_addresses_that_are_not_anothers_to_reach_are_refused(sqlite_api):
    a = Publisher(sqlite_api, "a")
    for cause, addresses in BAD_ADDRESSES.items():
        for address in addresses:
            a.export("shop/cart", "10.0.0.1")
            bad = slice_of(address, family="IPv6" if ":" in address else "IPv4")
            refused = a.publish(slices={"shop/cart/one": bad, "shop/cart/two": slice_of("fd00::2", family="IPv6")})
            assert list(refused) == ["shop/cart/one"]
            assert cause in refused["shop/cart/one"], address
            assert sorted(a.inventory()["digests"]) == ["shop/cart", "shop/cart/two"]


BAD_EXPORTS = [
    ({"labels": {"cluster-registry/import": "x"}}, "reserved"),
    ({"labels": {"kubernetes.io/service-name": "kube-dns"}}, "reserved"),
    ({"labels": {"multicluster.kubernetes.io/source-cluster": "b"}}, "reserved"),
    ({"labels": {"app.kubernetes.io/managed-by": "Helm"}}, "reserved"),
    ({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}}, "reserved"),
    ({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}, "reserved"),
    ({"annotations": {"big": "x" * 9000}}, "limits"),
    ({"labels": {"a b": "c"}}, "not a valid key"),
    ({"labels": {"a": "b c"}}, "not a label value"),
    ({"ports": []}, "needs a port"),
    ({"ports": [HTTP, HTTP | {"port": 81}]}, "two ports"),
    ({"ports": [{"port": 65536}]}, "65535"),
    ({"ports": [{"port": 80, "name": "a b"}]}, "DNS label"),
    ({"ports": [{"port": n, "name": f"p{n}"} for n in range(1, 102)]}, "100 ports"),
    ({"ipFamilies": []}, "ipFamilies"),
    ({"sessionAffinitySeconds": 5}, "ClientIP"),
]


def test_a_bad_export_keeps_its_last_good_version_and_blocks_no_other(sqlite_api):
    a = Publisher(sqlite_api, "a")
    a.export("shop/cart", labels={"app.kubernetes.io/name": "cart", "notkubernetes.io/x": "y"})
    good = service(sqlite_api)
    for number, (fields, cause) in enumerate(BAD_EXPORTS):
        refused = a.publish({"shop/cart": a.export_of(**fields), f"shop/good-{number}": a.export_of()})
        assert list(refused) == ["shop/cart"]
        assert cause in refused["shop/cart"]
    assert service(sqlite_api) == good
    assert len(services(sqlite_api.http)) == 1 + len(BAD_EXPORTS)

    names = ["cart", "Shop/cart", "shop/a.b", "shop/cart/x", "/"]
    assert list(a.publish(dict.fromkeys(names, a.export_of()))) == names
    slices = {
        "shop/cart/host": slice_of({"address": "10.0.0.1", "hostname": "web.b"}),
        "shop/cart/family": slice_of("fd00::1"),
        "shop/cart/large": slice_of(*["10.0.0.1"] * 1001),
        "shop/cart": slice_of("10.0.0.1"),
        "shop/unexported/one": slice_of("10.0.0.1"),
    }
    assert a.publish(slices=slices).keys() == slices.keys()
    assert service(sqlite_api) == good


@pytest.mark.parametrize(("limit", "refused"), [("MAX_SLICES", "2 slices"), ("MAX_ENDPOINTS", "2 endpoints")])
def test_a_member_has_a_bounded_share(sqlite_api, monkeypatch, limit, refused):
    for name in ("MAX_EXPORTS", "MAX_EXPORTERS", limit):
        monkeypatch.setattr(publishing, name, 2)
    a, b, c = (Publisher(sqlite_api, name) for name in "abc")
    assert a.publish({f"shop/{name}": a.export_of() for name in "xyz"}) == {
        "shop/z": "a cluster may have at most 2 exports"
    }
    slices = {f"shop/x/{name}": slice_of("10.0.0.1") for name in "pqr"}
    assert a.publish(slices=slices) == {"shop/x/r": f"a cluster may publish at most {refused}"}
    assert a.publish(slices={"shop/x/p": slice_of("10.0.0.2")}) == {}
    b.export("shop/x", "10.1.0.1")
    assert "2 clusters" in c.publish({"shop/x": c.export_of()})["shop/x"]
    assert a.publish({"shop/z": a.export_of(), "shop/x": None}, {"shop/z/p": slice_of("10.0.0.1")}) == {}


def test_a_publication_is_stored_in_batches_that_shrink_as_merging_gets_dearer(sqlite_api):
    ports = [{"name": f"p{number}", "port": number} for number in range(1, 101)]
    commits, turns = [], []

    def count_merges(changes):
        if merged := sum(change.kind is SERVICE for change in changes):
            commits.append(merged)

    sqlite_api.core.fleet.feed.subscribe(count_merges)
    for name in "abc":
        member = Publisher(sqlite_api, name)
        exports = {f"shop/s{number}": member.export_of(ports=ports) for number in range(60)}
        slices = {"shop/s0/bad": slice_of("127.0.0.1"), "shop/s59/one": slice_of("10.0.0.1"), "shop/no/one": slice_of()}
        assert member.publish(exports, slices).keys() == {"shop/s0/bad", "shop/no/one"}
        inventory = member.inventory()
        assert (inventory["sequence"], inventory["digests"].keys()) == (1, {*exports, "shop/s59/one"})
        assert sum(commits) == 60
        turns.append(max(commits))
        commits.clear()
    assert 60 > turns[0] > turns[1] > turns[2]
