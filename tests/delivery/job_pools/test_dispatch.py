"""Where jobs go, and what they reserve."""

from tests.delivery.job_pools.harness import PLACEMENT, POOL, counts, jobs, pool_spec, template


def test_a_job_reserves_from_dispatch_to_its_end_and_is_counted_once(lab):
    a = lab.join("a", cpu=10)
    lab.place()
    assert counts(lab.put(4)["status"]) == (4, 0, 0, 0)
    assert lab.free_cpus("a") == 6

    started = a.start()
    a.member.report(resources={"available": {"cpu": "7"}}, usage={"lab/batch": {"cpu": "3", "pods": "3"}})
    assert (counts(lab.status()), lab.free_cpus("a")) == ((0, 4, 0, 0), 6)
    lab.api.restart()
    assert lab.free_cpus("a") == 6

    assert a.sync(succeeded=started).discard == jobs(0, 1, 2, 3)
    a.member.report(resources={"available": {"cpu": "10"}}, usage={})
    assert (lab.status()["phase"], lab.free_cpus("a")) == ("Succeeded", 10)


def test_pools_and_placements_never_share_the_same_room(sqlite_lab):
    lab = sqlite_lab
    a = lab.join("a", cpu=10)
    lab.place("web", requests={"cpu": "1"}, replicas=3)
    lab.place()
    lab.put(5)
    other = lab.api.http.put(f"{POOL}-2", json=pool_spec(5)).json()["status"]
    assert (other["clusters"][0]["pending"], other["reason"]) == (2, "ClustersFull")

    a.sync(succeeded=a.start().lowest(1))
    lab.settle()
    assert lab.api.http.get(f"{POOL}-2").json()["status"]["clusters"][0]["pending"] == 3


def test_weights_hold_as_jobs_end_and_room_caps_them(sqlite_lab):
    lab = sqlite_lab
    a, _, _ = lab.join("a", cpu=9), lab.join("b", cpu=100), lab.join("unweighted", cpu=100)
    lab.place(weights=[{"clusters": ["a"], "weight": 3}, {"clusters": ["b"], "weight": 1}])
    lab.put(100, parallelism=8)
    assert lab.in_flight() == {"a": 6, "b": 2}
    a.sync(succeeded=a.start())
    assert lab.in_flight() == {"a": 6, "b": 2}
    lab.put(100, parallelism=20)
    assert lab.in_flight() == {"a": 9, "b": 11}


def test_a_fallback_takes_only_what_the_first_tier_cannot_hold(sqlite_lab):
    lab = sqlite_lab
    own, cloud = lab.join("own", labels={"tier": "own"}), lab.join("cloud", cpu=100, labels={"tier": "cloud"})
    lab.api.declare("no-agent", labels={"tier": "own"}, resources={"available": {"cpu": "100"}})
    lab.place(labelSelector="tier=own", fallbacks=["tier=cloud"], maxClusters=1, requests={"cpu": "64"})
    lab.put(3)
    assert lab.in_flight() == {"own": 3}
    lab.put(10)
    assert lab.in_flight() == {"own": 4, "cloud": 6}

    for worker in (own, cloud):
        worker.sync(succeeded=worker.start())
    lab.put(12)
    assert lab.in_flight() == {"own": 2}


def test_changing_the_placement_redirects_jobs_that_have_not_started(lab):
    a, b = lab.join("a"), lab.join("b")
    lab.place(clusters=["a"])
    lab.put(6)
    a.sync(unfinished=jobs(0))

    lab.place(clusters=["b"])
    late = a.sync(unfinished=jobs(0, 1, 2))
    assert (late.started, late.discard, late.offered) == (jobs(0), jobs(1, 2), jobs())
    assert b.start() == jobs(1, 2, 3, 4)

    lab.place("other", clusters=["a"])
    lab.put(6, placement="other")
    assert (a.offered(), a.sync().placement) == (jobs(5), "other")
    a.member.report(resources={"available": {"cpu": "3"}}, usage={"lab/batch": {"cpu": "1", "pods": "1"}})
    assert lab.free_cpus("a") == 2


def test_a_waiting_pool_says_why_and_goes_on_when_it_can(sqlite_lab):
    lab = sqlite_lab
    assert lab.put(2)["status"]["reason"] == "PlacementMissing"
    lab.place(replicas=1)
    assert lab.status()["reason"] == "PlacementHasReplicas"
    refused = lab.api.http.put(f"{POOL}-2", json=pool_spec(1))
    assert (refused.status_code, refused.json()["code"]) == (422, "PlacementHasReplicas")
    lab.place()
    assert lab.status()["reason"] == "NoEligibleCluster"
    a = lab.join("a", cpu=0)
    assert (lab.status()["reason"], "cpu=1" in lab.status()["message"]) == ("NoRoom", True)
    a.member.report(resources={"available": {"cpu": "2"}})
    assert (a.offered(), lab.status()["reason"]) == (jobs(0, 1), None)

    lab.api.patch("a", taints=[{"key": "maintenance", "effect": "NoSchedule"}])
    assert a.offered() == jobs()
    lab.api.patch("a", taints=[])
    assert a.offered() == jobs(0, 1)
    lab.api.http.delete(PLACEMENT)
    assert a.offered() == jobs()


def test_a_huge_pool_that_requests_nothing_is_bounded_in_flight_and_in_storage(sqlite_lab):
    lab = sqlite_lab
    workers = lab.join("a", cpu=0), lab.join("b", cpu=0)
    lab.place()
    lab.put(2**31 - 1, template=template())
    assert (lab.in_flight(), lab.status()["reason"]) == ({"a": 500, "b": 500}, "ParallelismReached")

    def stored_bytes_after(rounds):
        for worker in workers * rounds:
            started = worker.start()
            every_other = jobs(*[job.number for job in started.jobs()][::2])
            worker.sync(succeeded=every_other, failed=started - every_other)
        lab.settle()
        tables = lab.api.registry.pool_indexes
        return sum(len(each.encode()) for table in (tables.pools, tables.cluster_jobs) for each in table.values())

    early = stored_bytes_after(2)
    assert stored_bytes_after(8) < early + 100
    assert counts(lab.status())[2:] == (5000, 5000)
    assert lab.status()["failedIndexes"].startswith("1,3,5,")


def test_a_cluster_that_refuses_or_ignores_jobs_is_passed_over_until_it_is_well(sqlite_lab):
    lab = sqlite_lab
    a, b = lab.join("a"), lab.join("b")
    lab.place()
    lab.put(4)
    assert a.sync(problem="exceeded quota").blocked
    assert lab.in_flight() == {"b": 4}

    lab.api.pass_time(32, alive=[a.member, b.member])
    status = lab.status()
    assert (counts(status), status["reason"]) == ((4, 0, 0, 0), "JobsRefused")
    assert status["clusters"][0]["problem"] == "exceeded quota"
    assert "--enable work" in status["clusters"][1]["problem"]

    a.sync(problem=None)
    assert a.start() == jobs(0, 1, 2, 3)


def test_a_pool_obeys_its_placements_expression_and_follows_its_affinity(sqlite_lab):
    lab = sqlite_lab
    for name in "abc":
        lab.join(name)
    lab.place("serving", clusters=["a"])
    lab.place(antiAffinity=[{"placement": "lab/serving"}], expression="cluster.name != 'c'")
    lab.put(100)
    assert lab.in_flight() == {"b": 4}
    lab.place("serving", clusters=["b"])
    assert lab.in_flight()["a"] == 4
