"""What a sync writes, refuses and prunes."""

import pytest

from registry.delivery.records import ASSIGNMENT
from registry.fleet.rate_limits import TokenBuckets
from registry.sync import steps, syncer
from testbed.http import checked
from tests.fixtures.member import SimulatedMember
from tests.sync.documents import CONFIG, JOB, SECRET, document, exported, sync, try_sync, whole_fleet

DRAIN = {"key": "drain", "effect": "NoExecute"}
GPU = {"key": "gpu", "effect": "NoSchedule"}
KEEPER = document("Placement", "shop/keeper")


def last_audit_entry(api):
    return max(entry["revision"] for entry in api.http.get("/v1/audit").json()["items"])


def etags(api):
    in_shop = [f"namespaces/shop/{each}" for each in ("quota", "placements/web", "works/web", "job-pools/batch")]
    return [api.http.get(f"/v1/{path}").headers["etag"] for path in ("clustersets/edge", "clusters/paris", *in_shop)]


def taints(api, name):
    return [taint["key"] for taint in api.cluster(name)["taints"]]


@pytest.mark.parametrize("turn_seconds", [60, -1], ids=["one transaction", "one for each step"])
def test_a_fleet_is_checked_whole_written_once_and_pruned(sqlite_api, monkeypatch, turn_seconds):
    monkeypatch.setattr(syncer, "_OWNER_TURN_SECONDS", turn_seconds)
    api, fleet = sqlite_api, whole_fleet()
    empty, audited = exported(api.http), last_audit_entry(api)
    counted = document("Placement", "shop/counted", replicas=1)
    circle = [document("Placement", f"shop/{a}", affinity=[{"placement": f"shop/{b}"}]) for a, b in ("ab", "ba")]
    for bad, cause in [
        ([document("Cluster", "x", clusterSet="typo")], "Cluster x: spec.clusterSet: there is no cluster set typo"),
        ([document("Cluster", "x", labels={"cluster-registry/x": "y"})], "is reserved"),
        ([document("Cluster", "x", source="Agent", claims={})], "claims: with source Agent"),
        ([document("Cluster", "x", id="paris")], "cluster id paris is given 2 times"),
        ([document("Placement", "shop/x", replica=1)], "Placement shop/x: spec.replica: unknown field"),
        ([counted, document("JobPool", "shop/x", placement="counted", count=1, template=JOB)], "has replicas"),
        ([fleet[0]], "JobPool shop/batch is given 2 times"),
        (circle, "in a circle"),
    ]:
        assert cause in try_sync(api.http, *fleet, *bad).json()["detail"]
    assert len(sync(api.http, *fleet, dryRun=True)) == len(fleet)
    assert (exported(api.http), last_audit_entry(api)) == (empty, audited)

    assert [each.split()[1] for each in sync(api.http, *fleet)] == [each["kind"] for each in reversed(fleet)]
    assert api.http.get("/v1/namespaces/shop/placements/anywhere").json()["status"]["decisions"] == [
        {"cluster": "paris"}
    ]
    # Controllers may still be following the first sync. They edit no object, and add nothing to the audit trail.
    edits, audited = etags(api), last_audit_entry(api)
    assert sync(api.http, *fleet, prune=True) == sync(api.http, *exported(api.http), source="other") == []
    assert (etags(api), last_audit_entry(api)) == (edits, audited)

    pages, query = [], {"limit": 2}
    while (page := api.http.get("/v1/documents", params=query).json())["continue"]:
        pages, query = pages + page["items"], query | {"continue": page["continue"]}
    assert pages + page["items"] == exported(api.http)

    assert sync(api.http, KEEPER) == ["Create Placement shop/keeper"]
    assert [each.split()[1] for each in sync(api.http, KEEPER, prune=True)] == [each["kind"] for each in fleet]
    assert exported(api.http) == [*empty, KEEPER]


def test_an_export_gives_the_same_fleet_in_an_empty_registry(api, serve, tmp_path):
    sync(api.http, *whole_fleet())
    api.join("geneva", {"labels": {"topology.kubernetes.io/region": "eu"}}, labels={"env": "prod"})
    team = api.user("scheduler", namespaces=["lab"], clusterSets=["edge"])
    checked(team.put("/v1/namespaces/lab/placements/web", json={}))
    checked(team.put("/v1/namespaces/lab/works/web", json={"placement": "web", "manifests": [CONFIG]}))
    documents, other = exported(api.http, secrets=True), serve(tmp_path / "other")

    assert try_sync(other.http, *exported(api.http)).json()["code"] == "Redacted"
    sync(other.http, *documents)

    assert exported(other.http, secrets=True) == documents
    assert other.cluster("geneva")["labels"] == {"env": "prod"}
    assert other.http.get("/v1/namespaces/lab/works/web").json()["rights"] == "Team"
    assert other.http.get("/v1/rooms").json()["items"][-1] == api.http.get("/v1/rooms").json()["items"][-1]


def test_prune_removes_only_what_its_source_made(sqlite_api):
    api, fleet = sqlite_api, whole_fleet()
    checked(api.http.put("/v1/namespaces/shop/placements/by-hand", json={}))
    by_hand, theirs = document("Placement", "shop/by-hand", replicas=0), document("Placement", "shop/theirs")
    sync(api.http, theirs, source="other")
    warnings = try_sync(api.http, *fleet, KEEPER, by_hand, theirs).json()["warnings"]
    assert any("shop/theirs belongs to the source 'other'" in each for each in warnings)
    assert try_sync(api.http, prune=True).status_code == 422

    # Objects that were deleted and made again by hand are no longer the source's.
    for path, spec in [
        ("namespaces/shop/job-pools/batch", fleet[0]["spec"]),
        ("namespaces/shop/works/web", fleet[1]["spec"]),
        ("namespaces/shop/placements/anywhere", {}),
        ("namespaces/shop/quota", {"hard": {}}),
    ]:
        checked(api.http.delete(f"/v1/{path}"))
        checked(api.http.put(f"/v1/{path}", json=spec))
    checked(api.http.delete("/v1/clusters/paris"))
    api.declare("paris", clusterSet="edge")
    api.join("later")

    result = try_sync(api.http, KEEPER, prune=True).json()
    assert [(each["action"], each["key"]) for each in result["changes"]] == [("Delete", "shop/web")]
    assert [each.split(",")[0] for each in result["warnings"]] == [
        "Cluster later has an agent",
        "ClusterSet edge still holds clusters",
    ]
    assert sync(api.http, KEEPER, by_hand, theirs, adopt=True) == [
        "Adopt Placement shop/by-hand",
        "Adopt Placement shop/theirs",
    ]
    assert sync(api.http, KEEPER, source="other", prune=True) == []
    assert len(sync(api.http, KEEPER, prune=True)) == 2


def test_a_document_is_the_whole_truth_but_for_drains_and_reports(sqlite_api):
    api = sqlite_api
    api.add_set("edge")
    member = api.join("geneva", {"claims": {"a": "b"}}, labels={"old": "x"})
    said = {"labels": {"env": "prod"}, "taints": [GPU], "endpoint": {"server": "https://geneva.example.com"}}
    sync(api.http, document("Cluster", "geneva", clusterSet="edge", **said))
    assert api.cluster("geneva")["labels"] == {"env": "prod"}

    api.patch("geneva", taints=[DRAIN, GPU])
    api.pass_time(60)
    assert sync(api.http, document("Cluster", "geneva", **said)) == sync(api.http, *exported(api.http)) == []
    assert "drain" not in str(exported(api.http))
    sync(api.http, document("Cluster", "geneva"))
    cluster = api.cluster("geneva")
    assert (cluster["labels"], cluster["clusterSet"], cluster["claims"]["a"]) == ({}, "edge", "b")
    assert "endpoint" not in cluster
    assert taints(api, "geneva") == ["drain", "cluster-registry/unreachable"]
    assert try_sync(api.http, document("Cluster", "geneva", id=f"not-{member.id}")).json()["code"] == "IdFixed"

    # A drain that a document began ends with it. One that is begun by hand later does not.
    api.declare("paris", resources={"available": {"cpu": "4"}})
    plain, drained = document("Cluster", "paris"), document("Cluster", "paris", taints=[DRAIN])
    sync(api.http, drained)
    sync(api.http, plain)
    assert taints(api, "paris") == []
    sync(api.http, drained)
    api.patch("paris", taints=[])
    sync(api.http, plain)
    api.patch("paris", taints=[DRAIN])
    assert sync(api.http, plain) == []

    # So it is with capacity, which may come from an import.
    assert api.cluster("paris")["resources"]["available"] == {"cpu": "4"}
    sync(api.http, document("Cluster", "paris", resources={"available": {"cpu": "8"}}))
    sync(api.http, plain)
    assert api.cluster("paris")["resources"]["available"] == {}


def test_a_cluster_gets_its_labels_when_it_joins_but_no_joiner_can_just_take_them(sqlite_api):
    api, said = sqlite_api, {"labels": {"env": "prod"}, "taints": [GPU]}
    api.add_set("edge")
    awaited = [document("Cluster", name, **said) for name in ("open", "invited")]
    pinned = document("Cluster", "pinned", id="its-id", **said)
    sync(api.http, *awaited, pinned, document("Cluster", "declared", source="Declared"))
    query = {"labelSelector": "env=prod", "tolerations": [{"operator": "Exists"}]}

    def join(name, cluster_id=None, **token):
        return SimulatedMember(api, name, cluster_id).try_join(api.join_token(**token)).json()

    for refused in (join("open", clusterSet="edge"), join("pinned"), join("declared", autoApprove=True)):
        assert refused["code"] == "NameTaken"
    assert join("open", autoApprove=True, labels={"env": "dev"})["membership"] == "Pending"
    assert join(None, "its-id", autoApprove=True)["name"] == "pinned"
    assert api.query(**query)["decisions"] == []

    assert join("invited", rejoin="invited")["membership"] == "Member"
    checked(api.http.post("/v1/clusters/open:approve"))
    for name in ("open", "invited"):
        assert (api.cluster(name)["labels"], taints(api, name)[0]) == ({"env": "prod"}, "gpu")
    assert sync(api.http, *awaited, pinned) == []
    assert api.http.get("/v1/events?name=invited").json()["items"][-1]["reason"] == "Described"


def test_a_team_syncs_its_own_namespace_and_learns_no_secret(sqlite_api):
    api = sqlite_api
    sync(api.http, *whole_fleet(), document("Placement", "shop-2/web"))
    team = api.user("scheduler", namespaces=["shop"])
    own = exported(team, secrets=True)
    assert own == exported(api.http, namespace="shop")
    assert [each["kind"] for each in own] == ["Quota", "Placement", "Placement", "Work", "JobPool"]
    assert "hunter2" not in str(own)
    assert sync(team, *own, source="team") == []
    # The rest is an admin's, or says where an admin's work runs.
    assert sync(team, *own, source="other", adopt=True) == ["Adopt Placement shop/anywhere"]

    work = document("Work", "shop/mine", placement="keeper", manifests=[SECRET])
    for forbidden in (
        whole_fleet()[1],  # A right guess at the admin's Secret.
        document("Quota", "shop", hard={}),
        document("Cluster", "paris"),
        document("ClusterSet", "new"),
        document("Placement", "shop-2/web"),
        document("Work", "shop/x", placement="x", manifests=[CONFIG | {"kind": "Namespace"}]),
    ):
        assert try_sync(team, KEEPER, work, forbidden).status_code == 403
    assert sync(team, KEEPER, work, source="team") == ["Create Placement shop/keeper", "Create Work shop/mine"]
    assert try_sync(team, KEEPER, prune=True).status_code == 403  # The admin's source, by name.

    [redacted] = [each for each in exported(team) if each["metadata"]["name"] == "mine"]
    redacted["spec"]["manifests"].append(CONFIG)
    assert sync(team, redacted, source="team") == ["Update Work shop/mine"]
    assert team.get("/v1/namespaces/shop/works/mine").json()["spec"]["manifests"] == [SECRET, CONFIG]
    redacted["spec"]["manifests"][0]["stringData"]["user"] = "admin"
    assert try_sync(team, redacted).json()["code"] == "Redacted"


def test_a_dry_run_holds_only_so_many_decisions(sqlite_api, monkeypatch):
    monkeypatch.setattr(syncer, "MAX_PREVIEWED_DECISIONS", 2)
    monkeypatch.setattr(syncer, "_OWNER_TURN_SECONDS", -1)
    sqlite_api.declare("a")
    placements = [document("Placement", f"shop/{name}") for name in "xyz"]
    assert len(sync(sqlite_api.http, *placements[:2], dryRun=True)) == 2
    assert "too many for one dry run" in try_sync(sqlite_api.http, *placements, dryRun=True).json()["detail"]
    assert len(sync(sqlite_api.http, *placements)) == 3


@pytest.mark.parametrize(
    ("limit", "most", "code"),
    [
        ("scheduling.placements.MAX_PER_NAMESPACE", 2, "TooManyPlacements"),
        ("scheduling.expressions.MAX_EXPRESSIONS_PER_NAMESPACE", 2, "TooManyExpressions"),
        ("delivery.quotas.MAX_WORKS_PER_NAMESPACE", 2, "TooManyWorks"),
        ("delivery.quotas.MAX_BYTES_PER_NAMESPACE", 300, "TooManyWorks"),
        ("delivery.indexes.MAX_ADMIN_ASSIGNMENTS_PER_NAMESPACE", 2, "TooManyAssignments"),
        ("delivery.job_pools.quotas.MAX_POOLS_PER_NAMESPACE", 2, "TooManyJobPools"),
    ],
)
def test_a_long_sync_meets_a_limit_before_it_writes(sqlite_api, monkeypatch, limit, most, code):
    monkeypatch.setattr(syncer, "_OWNER_TURN_SECONDS", -1)
    monkeypatch.setattr(f"registry.{limit}", most)
    sqlite_api.declare("paris")
    before, documents = exported(sqlite_api.http), []
    for name in "abc":
        documents += [
            document("Placement", f"shop/{name}", expression=f"cluster.name != '{name}'"),
            document("Work", f"shop/{name}", placement=name, manifests=[CONFIG]),
            document("JobPool", f"shop/{name}", placement=name, count=0, template=JOB),
        ]
    for dry_run in (True, False):
        assert try_sync(sqlite_api.http, *documents, dryRun=dry_run).json()["code"] == code
    assert exported(sqlite_api.http) == before
    assert len(sync(sqlite_api.http, *documents[:6])) == 6


def test_a_teams_long_sync_waits_for_its_budget(sqlite_api, monkeypatch):
    monkeypatch.setattr(syncer, "_TURN_SECONDS", -1)
    monkeypatch.setattr(steps, "_BUDGET_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(sqlite_api.registry.request_budgets, "team_log", TokenBuckets(per_second=10_000, burst=1))
    team = sqlite_api.user("scheduler", namespaces=["shop"])
    assert len(sync(team, *(document("Placement", f"shop/{name}") for name in "abc"))) == 3


def test_a_new_work_goes_only_where_the_same_sync_moves_its_placement(sqlite_api):
    api = sqlite_api
    web = document("Placement", "shop/web", affinity=[{"placement": "shop/db"}])
    placements = web, document("Placement", "shop/db", labelSelector="env=prod")

    def labelled(*envs):
        return [document("Cluster", name, labels={"env": env}) for name, env in zip("ab", envs, strict=True)]

    for name in "ab":
        api.join(name)
    warnings = try_sync(api.http, *labelled("prod", "dev"), *placements).json()["warnings"]
    assert [each.partition(",")[0] for each in warnings] == [f"Cluster {name} joined by itself" for name in "ab"]
    changed = []
    api.core.fleet.feed.subscribe(changed.extend)
    sync(api.http, *labelled("dev", "prod"), document("Work", "shop/web", placement="web", manifests=[CONFIG]))
    assert {each.key for each in changed if each.kind is ASSIGNMENT} == {"shop/web/b"}
    [left] = [
        each for each in api.http.get("/v1/events?name=db&cluster=a").json()["items"] if "left" in each["message"]
    ]
    assert "label env is 'dev'" in left["message"]


@pytest.mark.parametrize("turn_seconds", [60, -1], ids=["one transaction", "one for each step"])
def test_a_preview_uses_new_clusters_and_changed_quotas(sqlite_api, monkeypatch, turn_seconds):
    monkeypatch.setattr(syncer, "_OWNER_TURN_SECONDS", turn_seconds)
    room = {"resources": {"available": {"cpu": "8"}}}
    sized = document("Placement", "shop/sized", replicas=2, requests={"cpu": "1"})
    sync(sqlite_api.http, document("Cluster", "a", **room), document("Quota", "shop", hard={"cpu": 1}), KEEPER, sized)

    def moves(*documents, **options):
        preview = try_sync(sqlite_api.http, *documents, dryRun=True, **options).json()["preview"]
        return {each["name"]: sorted(one["cluster"] for one in each["after"]) for each in preview["placements"]}

    assert moves(document("Quota", "shop", hard={"cpu": 2})) == {"sized": ["a"]}
    assert moves(document("Cluster", "a", **room), KEEPER, sized, prune=True) == {"sized": ["a"]}
    new = document("Cluster", "b", **room), document("Placement", "shop/new", clusters=["b"])
    assert moves(*new) == {"keeper": ["a", "b"], "new": ["b"]}


def test_a_missing_placement_and_a_cluster_that_was_moved_by_hand_are_noticed(sqlite_api):
    api, work = sqlite_api, document("Work", "shop/web", placement="keeper", manifests=[CONFIG])
    missing = ["Work shop/web names the placement keeper, which will not exist"]
    assert try_sync(api.http, work, dryRun=True).json()["warnings"] == missing
    assert try_sync(api.http, work, KEEPER, document("Cluster", "a", source="Declared")).json()["warnings"] == []
    assert try_sync(api.http, work, prune=True, dryRun=True).json()["warnings"] == missing

    api.add_set("edge")
    documents = exported(api.http)
    api.patch("a", clusterSet="edge")
    assert sync(api.http, *documents) == ["Update Cluster a"]
