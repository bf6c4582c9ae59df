"""Where jobs go, and what they reserve."""

from tests.delivery.job_pools.harness import PLACEMENT, POOL, counts, jobs, pool_spec, template


def test_a_job_reserves_from_dispatch_to_its_end_and_is_counted_once(scenario):
    a = scenario.join("a", cpu=10)
    scenario.place()
    assert counts(scenario.put(4)["status"]) == (4, 0, 0, 0)
    assert scenario.free_cpus("a") == 6

    started = a.start()
    a.member.report(resources={"available": {"cpu": "7"}}, usage={"lab/batch": {"cpu": "3", "pods": "3"}})
    assert (counts(scenario.status()), scenario.free_cpus("a")) == ((0, 4, 0, 0), 6)
    scenario.api.restart()
    assert scenario.free_cpus("a") == 6

    assert a.sync(succeeded=started).discard == jobs(0, 1, 2, 3)
    a.member.report(resources={"available": {"cpu": "10"}}, usage={})
    assert (scenario.status()["phase"], scenario.free_cpus("a")) == ("Succeeded", 10)


def test_pools_and_placements_never_share_the_same_room(sqlite_scenario):
    scenario = sqlite_scenario
    a = scenario.join("a", cpu=10)
    scenario.place("web", requests={"cpu": "1"}, replicas=3)
    scenario.place()
    scenario.put(5)
    other = scenario.api.http.put(f"{POOL}-2", json=pool_spec(5)).json()["status"]
    assert (other["clusters"][0]["pending"], other["reason"]) == (2, "ClustersFull")

    a.sync(succeeded=a.start().lowest(1))
    scenario.settle()
    assert scenario.api.http.get(f"{POOL}-2").json()["status"]["clusters"][0]["pending"] == 3


def test_weights_hold_as_jobs_end_and_room_caps_them(sqlite_scenario):
    scenario = sqlite_scenario
    a, _, _ = scenario.join("a", cpu=9), scenario.join("b", cpu=100), scenario.join("unweighted", cpu=100)
    scenario.place(weights=[{"clusters": ["a"], "weight": 3}, {"clusters": ["b"], "weight": 1}])
    scenario.put(100, parallelism=8)
    assert scenario.in_flight() == {"a": 6, "b": 2}
    a.sync(succeeded=a.start())
    assert scenario.in_flight() == {"a": 6, "b": 2}
    scenario.put(100, parallelism=20)
    assert scenario.in_flight() == {"a": 9, "b": 11}


def test_a_fallback_takes_only_what_the_first_tier_cannot_hold(sqlite_scenario):
    scenario = sqlite_scenario
    own, cloud = scenario.join("own", labels={"tier": "own"}), scenario.join("cloud", cpu=100, labels={"tier": "cloud"})
    scenario.api.declare("no-agent", labels={"tier": "own"}, resources={"available": {"cpu": "100"}})
    scenario.place(labelSelector="tier=own", fallbacks=["tier=cloud"], maxClusters=1, requests={"cpu": "64"})
    scenario.put(3)
    assert scenario.in_flight() == {"own": 3}
    scenario.put(10)
    assert scenario.in_flight() == {"own": 4, "cloud": 6}

    for worker in (own, cloud):
        worker.sync(succeeded=worker.start())
    scenario.put(12)
    assert scenario.in_flight() == {"own": 2}


def test_changing_the_placement_redirects_jobs_that_have_not_started(scenario):
    a, b = scenario.join("a"), scenario.join("b")
    scenario.place(clusters=["a"])
    scenario.put(6)
    a.sync(unfinished=jobs(0))

    scenario.place(clusters=["b"])
    late = a.sync(unfinished=jobs(0, 1, 2))
    assert (late.started, late.discard, late.offered) == (jobs(0), jobs(1, 2), jobs())
    assert b.start() == jobs(1, 2, 3, 4)

    scenario.place("other", clusters=["a"])
    scenario.put(6, placement="other")
    assert (a.offered(), a.sync().placement) == (jobs(5), "other")
    a.member.report(resources={"available": {"cpu": "3"}}, usage={"lab/batch": {"cpu": "1", "pods": "1"}})
    assert scenario.free_cpus("a") == 2


def test_a_waiting_pool_says_why_and_goes_on_when_it_can(sqlite_scenario):
    scenario = sqlite_scenario
    assert scenario.put(2)["status"]["reason"] == "PlacementMissing"
    scenario.place(replicas=1)
    assert scenario.status()["reason"] == "PlacementHasReplicas"
    refused = scenario.api.http.put(f"{POOL}-2", json=pool_spec(1))
    assert (refused.status_code, refused.json()["code"]) == (422, "PlacementHasReplicas")
    scenario.place()
    assert scenario.status()["reason"] == "NoEligibleCluster"
    a = scenario.join("a", cpu=0)
    assert (scenario.status()["reason"], "cpu=1" in scenario.status()["message"]) == ("NoRoom", True)
    a.member.report(resources={"available": {"cpu": "2"}})
    assert (a.offered(), scenario.status()["reason"]) == (jobs(0, 1), None)

    scenario.api.patch("a", taints=[{"key": "maintenance", "effect": "NoSchedule"}])
    assert a.offered() == jobs()
    scenario.api.patch("a", taints=[])
    assert a.offered() == jobs(0, 1)
    scenario.api.http.delete(PLACEMENT)
    assert a.offered() == jobs()


def test_a_huge_pool_that_requests_nothing_is_bounded_in_flight_and_in_storage(sqlite_scenario):
    scenario = sqlite_scenario
    workers = scenario.join("a", cpu=0), scenario.join("b", cpu=0)
    scenario.place()
    scenario.put(2**31 - 1, template=template())
    assert (scenario.in_flight(), scenario.status()["reason"]) == ({"a": 500, "b": 500}, "ParallelismReached")

    def stored_bytes_after(rounds):
        for worker in workers * rounds:
            started = worker.start()
            every_other = jobs(*[job.number for job in started.jobs()][::2])
            worker.sync(succeeded=every_other, failed=started - every_other)
        scenario.settle()
        tables = scenario.api.registry.pool_indexes
        return sum(len(each.encode()) for table in (tables.pools, tables.cluster_jobs) for each in table.values())

    early = stored_bytes_after(2)
    assert stored_bytes_after(8) < early + 100
    assert counts(scenario.status())[2:] == (5000, 5000)
    assert scenario.status()["failedIndexes"].startswith("1,3,5,")


def test_a_cluster_that_refuses_or_ignores_jobs_is_passed_over_until_it_is_well(sqlite_scenario):
    scenario = sqlite_scenario
    a, b = scenario.join("a"), scenario.join("b")
    scenario.place()
    scenario.put(4)
    assert a.sync(problem="exceeded quota").blocked
    assert scenario.in_flight() == {"b": 4}

    scenario.api.pass_time(32, alive=[a.member, b.member])
    status = scenario.status()
    assert (counts(status), status["reason"]) == ((4, 0, 0, 0), "JobsRefused")
    assert status["clusters"][0]["problem"] == "exceeded quota"
    assert "--enable work" in status["clusters"][1]["problem"]

    a.sync(problem=None)
    assert a.start() == jobs(0, 1, 2, 3)


def test_a_pool_obeys_its_placements_expression_and_follows_its_affinity(sqlite_scenario):
    scenario = sqlite_scenario
    for name in "abc":
        scenario.join(name)
    scenario.place("serving", clusters=["a"])
    scenario.place(antiAffinity=[{"placement": "lab/serving"}], expression="cluster.name != 'c'")
    scenario.put(100)
    assert scenario.in_flight() == {"b": 4}
    scenario.place("serving", clusters=["b"])
    assert scenario.in_flight()["a"] == 4
