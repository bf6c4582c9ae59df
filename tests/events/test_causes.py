"""Each move names its cause."""

from testbed.http import checked
from tests.delivery.job_pools.harness import PoolScenario, jobs
from tests.fixtures.registry import LEASE
from tests.scheduling.test_unschedulable import join, stuck_on_a, wait

ONE_CPU = {"requests": {"cpu": "1"}}


def test_edits_taints_labels_and_membership(history):
    api, spec = history.api, {"labelSelector": "env=prod", "replicas": 2}
    history.clusters("a", "b", labels={"env": "prod"})
    history.put(**spec)
    assert history.events(name="web", cluster="b")[0]["message"] == "it was created, with 1 of its replicas on b"

    history.drain("a")
    assert history.moves() == [
        "replicas on a went from 1 to 0: taint drain:NoExecute is not tolerated; moved to b",
        "replicas on b went from 1 to 2: it had to leave a: taint drain:NoExecute is not tolerated",
    ]
    api.patch("a", taints=[])
    history.rebalance()
    assert history.moves() == [
        "replicas on b went from 2 to 1: the placement was rebalanced; moved to a",
        "replicas on a went from 0 to 1: the placement was rebalanced",
    ]
    api.patch("b", labels={"env": "dev"})
    assert "label env is 'dev', which does not match 'env=prod'; moved to a" in history.moves()[0]
    history.put(**spec | {"replicas": 3})
    assert history.moves() == ["replicas on a went from 2 to 3: the placement was edited (replicas)"]

    checked(api.http.post("/v1/clusters/a:revoke"))
    assert history.moves() == ["replicas on a went from 3 to 0: the cluster's membership was revoked"]
    api.patch("b", labels={"env": "prod"})
    assert history.moves() == [
        "replicas on b went from 0 to 3: it was waiting (NoEligibleClusters), and the cluster can now take it; "
        "its last change: label env=prod"
    ]
    checked(api.http.delete("/v1/clusters/b"))
    assert history.moves() == ["replicas on b went from 3 to 0: the cluster was removed from the registry"]
    history.delete()
    assert history.reasons(name="web")[-4:] == ["Satisfied", "MovedFrom", "Unsatisfied", "Deleted"]
    assert history.reasons(kind="Cluster", name="a") == ["Imported", "Tainted", "Untainted", "Revoked"]
    assert history.reasons(kind="Cluster", name="b") == ["Imported", "LabelsChanged", "LabelsChanged", "Removed"]


def test_a_toleration_that_runs_out_and_a_placement_that_follows(history):
    history.clusters("a")
    tolerations = [{"key": "drain", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}]
    history.put("db", maxClusters=1, tolerations=tolerations)
    history.put(affinity=[{"placement": "shop/db"}], tolerations=[{"operator": "Exists"}])
    history.clusters("b")
    history.drain("a")
    history.settle()
    history.api.clock.advance(3)
    left = {each["name"]: each["message"] for each in history.events(kind="Placement", cluster="a")}
    assert left == {
        "db": "a was left: tolerationSeconds ran out for taint drain:NoExecute; moved to b",
        "web": "a was left: its affinity to shop/db rules it out",
    }


def test_a_move_that_a_spread_or_a_followed_placement_asks_for(history):
    history.clusters("a", "c", labels={"zone": "1"})
    history.put("db")
    history.put(affinity=[{"placement": "shop/db"}])
    history.put("even", maxClusters=2, spread=[{"by": "zone", "maxSkew": 1}])
    history.clusters("b", labels={"zone": "2"})
    assert history.moves("even")[0].endswith(
        " was left: its spread by zone needs other shares; moved to b: the cluster is new"
    )
    history.put("db", clusters=["a", "c"])
    history.moves()
    history.put("db")
    assert history.moves() == ["b was chosen: a placement that its affinity or antiAffinity names has moved"]
    history.delete()
    assert history.events(cluster="b")[-1]["message"] == "it was deleted, with its decision for b"


def test_an_outage_leaves_a_trace_once_it_is_over(history):
    api = history.api
    a, *others = (api.join(name) for name in "abc")
    history.put(replicas=3, failover={"afterSeconds": 4})
    api.pass_time(LEASE + 4, alive=others)
    history.settle()
    api.pass_time(8, alive=others)
    assert "a went from 1 to 0: failover, as the cluster has been Unreachable for over 4 s" in history.moves()[0]
    api.pass_time(4, alive=[a, *others])
    assert history.reasons(cluster="a") == ["Joined", "Ready", "Created", "Unreachable", "MovedFrom", "Ready"]
    assert history.reasons(name="web") == [*["Created"] * 3, "FailoverPending", "MovedFrom", "MovedTo"]


def test_unschedulable_replicas(history):
    a, b = stuck_on_a(history), join(history, "b", 4)
    wait(history, 30, a, b)
    assert history.moves()[0] == (
        "replicas on a went from 5 to 2: its replicas were unschedulable there for 30 s; moved to b"
    )


def test_a_preemptor_is_named_to_those_who_may_read_it(history):
    history.clusters("a", cpu="4")
    history.put(replicas=4, preemptible=True, allowPartial=True, **ONE_CPU)
    checked(history.http.put("/v1/namespaces/ml/placements/train", json={"replicas": 3, "priority": 9, **ONE_CPU}))
    team = history.api.user("viewer", namespaces=["shop"])
    for http, preemptor in ((history.http, "ml/train,"), (team, "a workload")):
        _, event = history.events(http, name="web", cluster="a")
        assert event["reason"] == "Preempted"
        assert event["message"] == f"replicas on a went from 4 to 1: preempted by {preemptor} of priority 9"
    assert history.moves("train") == ["replicas on a went from 0 to 3: it took room from lower priorities"]
    assert "train" not in team.get("/v1/events").text


def test_a_large_move_has_few_events_and_one_more_cluster_has_one(history):
    history.clusters(*(f"c{number}" for number in range(150)), labels={"env": "prod"})
    history.put(labelSelector="env=prod")
    history.clusters("new", labels={"env": "prod"})
    assert history.moves() == ["new was chosen: the cluster is new"]
    history.drain("new")
    assert history.moves() == ["new was left: taint drain:NoExecute is not tolerated"]
    history.api.patch("new", taints=[])
    assert history.moves() == [
        "new was chosen: the cluster is now eligible; its last change: taint drain:NoExecute removed"
    ]
    history.put(clusters=["new"])
    assert len(history.moves()) == 20
    last = history.events(name="web")[-1]["message"]
    assert last == "its share also shrank on 130 more clusters: the placement was edited (clusters, labelSelector)"


def test_a_pool_from_start_to_end(history):
    pools = PoolScenario(history.api)
    pools.place(preemptible=True)
    pools.put(2)
    worker = pools.join("a", cpu=2)
    assert worker.offered() == jobs(0, 1)
    history.put(replicas=1, priority=5, **ONE_CPU)
    history.delete()
    pools.act("pause")
    pools.act("resume")
    worker.start()
    worker.sync(succeeded=jobs(0), failed=jobs(1))
    events = history.events(kind="JobPool")
    assert [each["reason"] for each in events] == [
        *("Created", "Waiting", "Preempted", "Paused", "Resumed", "JobsFailed", "Failed")
    ]
    assert events[2]["message"] == "1 of its jobs on a must run again: preempted by shop/web, of priority 5"
    assert events[-1]["message"] == "1 of 2 jobs succeeded, and 1 failed"
