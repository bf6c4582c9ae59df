"""Pools, elastic pools and quotas as the registry stores and shows them, and moving a member to another set."""

import pytest

from registry.schema import jose
from testbed.http import checked
from testbed.processes import wait_until
from tests.delivery.harness import Worker, WorksApi
from tests.delivery.manifests import config_map

GPU = "nvidia.com/gpu"
POOLS = [
    {
        "labels": {"kind": "plain"},
        "allocatable": {"cpu": "16"},
        "nodeRoom": [{"count": 2, "free": {"cpu": "5"}}],
        "usage": {"shop/web": {"cpu": "1", "pods": "1"}},
    },
    {
        "labels": {"kind": "gpu"},
        "taints": [{"key": GPU, "effect": "NoSchedule"}],
        "allocatable": {"cpu": "8", GPU: "4"},
        "nodeRoom": [{"count": 1, "free": {"cpu": "8", GPU: "4"}}],
    },
]
UNTAINTED = {"resources": {"available": {"cpu": "10"}}, "nodeRoom": POOLS[0]["nodeRoom"]}
ELASTIC = {"labels": {}, "taints": [], "allocatable": {"cpu": "4"}, "maxNodes": 5}


def room(http, name="a"):
    return checked(http.get(f"/v1/clusters/{name}/room")).json()


def test_room_by_pool_and_holder_as_far_as_the_caller_may_see(sqlite_api):
    api = sqlite_api
    quotas = {"shop": {"cpu": "50"}, "bank": {"cpu": "60"}}
    api.join("a", UNTAINTED | {"nodePools": POOLS, "usage": POOLS[0]["usage"], "quotaRoom": quotas})
    WorksApi(api.http).place(replicas=3, requests={"cpu": "1"})
    WorksApi(api.http, "bank").place("ledger", replicas=1, requests={"cpu": "1"})
    api.restart()

    whole = room(api.http)
    assert (whole["allocatable"]["cpu"], whole["reserved"]["cpu"], whole["free"]) == (
        "24",
        "3",
        {"cpu": "15", GPU: "4"},
    )
    assert [(pool["nodes"], pool["free"]["cpu"], len(pool["holders"])) for pool in whole["pools"]] == [
        (2, "7", 2),
        (1, "8", 0),
    ]
    web = {"placement": "shop/web", "running": {"cpu": "1", "pods": "1"}, "reserved": {"cpu": "2", "pods": "2"}}
    ledger = {"placement": "bank/ledger", "running": {}, "reserved": {"cpu": "1", "pods": "1"}}
    assert (whole["holders"], whole["quotaRoom"]) == ([ledger, web], quotas)

    team = api.user("viewer", namespaces=["shop"])
    assert room(team)["holders"] == [web, ledger | {"placement": None}]
    assert team.get("/v1/rooms").json()["items"] == [room(team)]
    assert "bank" not in str(room(team))
    assert not {"shop", "bank", "nodePools"} & set(team.get("/v1/clusters").text.split('"'))
    [totals] = team.get("/v1/rooms?totalsOnly=true").json()["items"]
    assert (totals["free"], totals["pools"]) == (whole["free"], [])

    api.add_set("other")
    outsider = api.user("viewer", clusterSets=["other"])
    assert outsider.get("/v1/clusters/a/room").status_code == 404
    assert outsider.get("/v1/rooms").json()["items"] == []


def test_an_admins_elastic_pools_replace_the_agents(sqlite_api):
    api = sqlite_api
    member = api.join("a", {"nodePools": [], "elastic": [ELASTIC]})
    assert (room(api.http)["elastic"], "elastic" in api.cluster("a")) == ({"cpu": "20"}, False)
    stated = [ELASTIC | {"maxNodes": 1}]
    assert api.patch("a", elastic=stated)["elastic"] == stated
    member.report(elastic=[ELASTIC, ELASTIC])
    api.patch("a", labels={"env": "prod"})
    assert room(api.http)["elasticPools"] == stated
    api.patch("a", elastic=None)
    assert room(api.http)["elastic"] == {"cpu": "40"}


def test_an_import_takes_pools_and_derives_the_untainted_totals(sqlite_api):
    sqlite_api.declare("a", nodePools=POOLS, elastic=[ELASTIC])
    cluster = sqlite_api.cluster("a")
    assert cluster["resources"] == {"allocatable": {"cpu": "16"}, "available": {"cpu": "10"}}
    assert (cluster["nodeRoom"], cluster["elastic"]) == (POOLS[0]["nodeRoom"], [ELASTIC])
    again = sqlite_api.http.post("/v1/clusters:import", json={"items": [{"name": "a", "nodePools": POOLS}]})
    assert again.json()["unchanged"] == 1

    long_labels = {f"{'a' * 200}.example/k{number}": "v" for number in range(100)}
    for fields, cause in [
        ({"nodePools": POOLS * 17}, "at most 32"),
        ({"nodePools": [POOLS[0] | {"nodeRoom": POOLS[0]["nodeRoom"] * 30}] * 3}, "64 groups"),
        ({"nodePools": [POOLS[0] | {"varyingLabels": {"kind": []}}]}, "label kind"),
        ({"elastic": [ELASTIC | {"labels": long_labels}] * 4}, "65536 bytes"),
        ({"elastic": [ELASTIC | {"maxNodes": -1}]}, "maxNodes"),
        ({"elastic": [ELASTIC | {"allocatable": {}}]}, "allocatable"),
    ]:
        refused = sqlite_api.http.post("/v1/clusters:import", json={"items": [{"name": "a", **fields}]})
        assert (refused.status_code, cause in refused.json()["detail"]) == (422, True)


def test_a_condition_says_what_the_agent_cannot_see(sqlite_api):
    member = sqlite_api.join("a", UNTAINTED)

    def reasons():
        return [(each["type"], each["reason"]) for each in sqlite_api.cluster("a")["conditions"]]

    assert reasons() == [("CapacityIncomplete", "AgentOutdated")]
    assert sqlite_api.query(replicas=10, requests={"cpu": "1"})["satisfied"]
    assert [(pool["nodes"], pool["free"]) for pool in room(sqlite_api.http)["pools"]] == [(2, {"cpu": "10"})]
    member.report(nodePools=POOLS, capacityProblem="the agent may not list resourcequotas")
    assert reasons() == [("CapacityIncomplete", "PartlyObserved")]
    member.report(capacityProblem=None)
    assert reasons() == []


@pytest.mark.parametrize(
    ("sets", "target", "status"), [(["default"], "prod", 403), (["prod"], "prod", 404), (None, "typo", 422)]
)
def test_a_move_needs_both_sets(sqlite_api, sets, target, status):
    sqlite_api.add_set("prod")
    sqlite_api.declare("a")
    admin = sqlite_api.user("admin", clusterSets=sets)
    assert admin.patch("/v1/clusters/a", json={"clusterSet": target}).status_code == status
    assert sqlite_api.cluster("a")["clusterSet"] == "default"


def test_a_move_reaches_identity_access_placements_and_works(sqlite_api):
    api = sqlite_api
    api.add_set("prod")
    member = api.join("a", {"claims": {"clusterset.k8s.io": "default"}})
    a, b = Worker(member), Worker(api.join("b"))
    team = WorksApi(api.user("scheduler", clusterSets=["default"], namespaces=["shop"]))
    team.place(maxClusters=1, prefer=[{"weight": 1, "claimSelector": "clusterset.k8s.io"}])
    team.put(config_map("settings"))
    a.answer()
    api.join_token(rejoin="a")

    preview = checked(api.http.patch("/v1/clusters/a?dryRun=true", json={"clusterSet": "prod"})).json()
    assert [each["cluster"] for each in preview["removals"]] == ["a"]
    assert member.heartbeat()["standing"] == "Current"

    assert api.patch("a", clusterSet="prod")["claims"] == {"clusterset.k8s.io": "prod"}
    assert team.http.get("/v1/clusters/a").status_code == 404
    assert not any(each["rejoin"] for each in api.http.get("/v1/join-tokens").json()["items"])
    assert member.heartbeat()["standing"] == "Vacant"
    assert member.open().heartbeat()["standing"] == "Current"
    member.report()
    assert (api.cluster("a")["health"], api.cluster("a")["taints"]) == ("Ready", [])
    token = member.http.get("/v1/clusters/a/identity?audience=x").json()["token"]
    assert jose.unsafe_peek(token)[1]["sub"] == "cluster:prod:a-id"

    b.answer()
    wait_until(lambda: a.order()["action"] == "Remove", "the work to leave the moved cluster")
