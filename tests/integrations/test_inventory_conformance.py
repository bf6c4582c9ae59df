"""What the conformance suite of kubernetes-sigs/cluster-inventory-api asks of an inventory and of a scheduler."""

import pytest

from testbed.http import checked
from testbed.processes import wait_until
from tests.integrations.calls import MEMBER_ID, NEW_ROOT, ROOT, chosen, declare, get, names, numbered, place, watching
from tests.integrations.conformance import check_decisions, check_discovery, check_profiles


def test_the_registry_conforms_as_clusters_come_move_and_go(api):
    def settled(expected):
        wait_until(lambda: chosen(get(api.http, f"{NEW_ROOT}/placementdecisions")["items"]) == expected, "a decision")
        check_decisions(api.http, "shop", "web")

    api.join("a", {"kubernetesVersion": "v1.34.3"}), api.join("pending", autoApprove=False)
    declare(api.http, *({"name": name, "kubernetesVersion": "v1.33.0"} for name in numbered(101)))
    check_discovery(api.http)
    check_profiles(api.http, "default", ["a", *numbered(101)])
    place(api.http, minClusters=102)
    settled(["a", *numbered(101)])

    api.add_set("eu")
    api.patch("c000", clusterSet="eu")
    check_profiles(api.http, "eu", ["c000"])
    checked(api.http.delete("/v1/clusters/c001"))
    checked(api.http.post("/v1/clusters/a:revoke"))
    settled(["c000", *numbered(101)[2:]])  # The placement is now unmet, and still names no profile that is gone.


def test_the_member_id_is_the_clusters_unless_an_admin_gives_another(api):
    api.declare("a", id="id-a"), api.declare("b", labels={MEMBER_ID: "agreed"})
    api.declare("c", id="id-c", labels={MEMBER_ID: ""})
    for selector, expected in [("=id-a", "a"), ("=agreed", "b"), ("!=agreed", "ac"), (" in (id-a,id-c)", "ac")]:
        assert names(get(api.http, f"{NEW_ROOT}/clusterprofiles", labelSelector=MEMBER_ID + selector)) == list(expected)
    first = get(api.http, f"{NEW_ROOT}/clusterprofiles", labelSelector=f"{MEMBER_ID}=id-c", limit=2)
    assert (names(first), "continue" in first["metadata"]) == ([], True)


@pytest.mark.parametrize("plural", ["clusterprofiles", "placementdecisions"])
def test_both_versions_show_the_same_objects(api, plural):
    api.declare("a", endpoint={"server": "https://a.test"})
    place(api.http)
    old, new = (get(api.http, f"{root}/{plural}") for root in (ROOT, NEW_ROOT))
    renamed = {"apiVersion": NEW_ROOT.removeprefix("/apis/")}
    [item] = old["items"]
    assert item["apiVersion"] == old["apiVersion"] == ROOT.removeprefix("/apis/")
    assert new == old | renamed | {"items": [item | renamed]}
    assert (
        get(api.http, "{}/namespaces/{namespace}/{}/{name}".format(NEW_ROOT, plural, **item["metadata"]))
        == item | renamed
    )
    with watching(api.http, f"{NEW_ROOT}/{plural}") as events:
        assert next(events) == {"type": "ADDED", "object": item | renamed}
