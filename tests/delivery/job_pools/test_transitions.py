"""Each index ends exactly once, whatever happens to agents, clusters and the registry."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from registry.client.agent import new_run
from registry.schema.job_protocol import NEWS_PATH
from registry.schema.job_sets import JobSet
from tests.delivery.job_pools.harness import POOL, PoolScenario, Worker, counts, jobs, pool_spec
from tests.services.publishing import back_up, restore


def test_no_index_is_lost_or_started_twice_through_lost_replies_edits_and_restarts(scenario):
    chance = random.Random(7)
    held = {scenario.join(name, cpu=6): set() for name in "abc"}
    running = {worker: set() for worker in held}
    ended = {worker: set() for worker in held}
    starts = Counter()
    scenario.place()
    scenario.put(60, retries=1)

    for turn in range(1, 400):
        worker = chance.choice(list(held))
        failed = {job for job in ended[worker] if job.number % 10 == 0 and job.attempt == 1}
        order = worker.sync(
            unfinished=JobSet.of(held[worker] | running[worker]),
            succeeded=JobSet.of(ended[worker] - failed),
            failed=JobSet.of(failed),
        )
        if order and chance.random() < 0.8:
            released, discard = held[worker] & set(order.started.jobs()), set(order.discard.jobs())
            assert not discard & running[worker]
            starts.update(released)
            held[worker] = (held[worker] | set(order.offered.jobs())) - released - discard
            done = {job for job in sorted(running[worker]) if chance.random() < 0.8}
            running[worker] = (running[worker] | released) - done
            ended[worker] = (ended[worker] | done) - discard
        if turn % 9 == 0:
            scenario.place(clusters=chance.sample("abc", 2))
        if turn == 20:
            scenario.api.restart()
        if turn % 15 == 0:
            worker.member.open()
        if turn % 5 == 0 and scenario.status()["phase"] != "Running":
            break

    assert (counts(scenario.status()), scenario.status()["retried"]) == ((0, 0, 60, 0), 6)
    assert starts == Counter((jobs(*range(60)) | jobs(*range(0, 60, 10), attempt=2)).jobs())


def test_retries_are_bounded_and_a_vanished_job_is_not_run_again(sqlite_scenario):
    scenario = sqlite_scenario
    a = scenario.join("a")
    scenario.place()
    scenario.put(3, retries=1, failover={"afterSeconds": 0})
    a.start()
    a.sync(succeeded=jobs(0), failed=jobs(1), vanished=jobs(2))
    assert scenario.status()["clusters"][0]["lastFailure"]["reason"] == "Vanished"
    assert a.start() == jobs(1, attempt=2)

    a.sync(failed=jobs(1, attempt=2), failure={"index": 1, "attempt": 2, "reason": "DeadlineExceeded"})
    status = scenario.status()
    assert (status["phase"], counts(status), status["failedIndexes"]) == ("Failed", (0, 0, 1, 2), "1-2")
    assert status["clusters"][0]["lastFailure"]["reason"] == "DeadlineExceeded"
    assert a.offered() == jobs()


def test_a_silent_clusters_jobs_move_only_if_the_pool_says_so_and_are_recorded_once(scenario):
    a, b = scenario.join("a", cpu=3), scenario.join("b", cpu=0)
    scenario.place(tolerations=[{"operator": "Exists"}])
    scenario.put(3)
    a.sync(unfinished=jobs(0, 1))
    b.member.report(resources={"available": {"cpu": "3"}})
    scenario.api.pass_time(60, alive=[b.member])
    assert (b.start(), scenario.in_flight()) == (jobs(2), {"a": 2, "b": 1})

    scenario.put(3, failover={"afterSeconds": 30})
    assert b.offered() == jobs()
    scenario.api.pass_time(12, alive=[b.member])
    assert b.start() == jobs(0, 1, attempt=2)

    assert a.sync(succeeded=jobs(0), unfinished=jobs(1)).discard == jobs(0, 1)
    b.sync(succeeded=jobs(2) | jobs(0, 1, attempt=2))
    assert (counts(scenario.status()), scenario.status()["retried"]) == ((0, 0, 3, 0), 2)


def test_no_failover_with_nowhere_to_go_or_when_most_of_the_fleet_is_silent(sqlite_scenario):
    scenario = sqlite_scenario
    a, b, c = scenario.join("a"), scenario.join("b", cpu=0), scenario.join("c", cpu=0)
    scenario.place()
    scenario.put(2, failover={"afterSeconds": 0})
    a.start()
    scenario.api.pass_time(48, alive=[b.member, c.member])
    assert counts(scenario.status()) == (0, 2, 0, 0)

    scenario.api.pass_time(48, alive=[b.member])
    b.member.report(resources={"available": {"cpu": "4"}})
    assert b.offered() == jobs()
    scenario.api.pass_time(8, alive=[b.member, c.member])
    assert b.offered() == jobs(0, 1, attempt=2)


def test_a_cluster_that_is_removed_or_revoked_gives_up_its_jobs(scenario):
    a = scenario.join("a")
    scenario.place()
    scenario.put(3)
    a.sync(unfinished=jobs(0))
    scenario.api.http.delete("/v1/clusters/a")
    status = scenario.status()
    assert (counts(status), status["clusters"][0]["lastFailure"]["reason"]) == ((2, 0, 0, 1), "ClusterRemoved")

    scenario.put(3, failover={"afterSeconds": 600})
    b = scenario.join("b")
    assert b.start() == jobs(1, 2)
    scenario.api.http.post("/v1/clusters/b:revoke")
    assert b.send(succeeded=jobs(1, 2)).status_code == 403
    assert scenario.join("c").start() == jobs(1, 2, attempt=2)


def test_lost_jobs_are_run_again_a_bounded_number_of_times(sqlite_scenario):
    scenario = sqlite_scenario
    scenario.place()
    scenario.put(1, failover={"afterSeconds": 0})
    for attempt in range(1, 5):
        assert scenario.join(f"c{attempt}").start() == jobs(0, attempt=attempt)
        scenario.api.http.delete(f"/v1/clusters/c{attempt}")
    assert scenario.status()["phase"] == "Failed"


def test_a_member_can_report_only_for_its_own_jobs_and_only_in_its_current_run(sqlite_scenario):
    scenario = sqlite_scenario
    a, b, outsider = scenario.join("a", cpu=2), scenario.join("b", cpu=2), scenario.join("outsider", cpu=0)
    scenario.place()
    scenario.put(10)
    own, others = a.start(), b.start()
    not_its_own = JobSet(((1, 0, 2**31 - 1),)) - own

    assert outsider.sync(succeeded=not_its_own) is None
    a.sync(succeeded=not_its_own, failed=not_its_own, vanished=others, unfinished=not_its_own)
    a.sync(succeeded=own, jobNamespace="elsewhere")
    assert a.send(succeeded=[[1, 5, 4]]).status_code == 422
    assert counts(scenario.status()) == (6, 4, 0, 0)

    earlier_run = dict(a.member.http.headers)
    a.member.run = new_run()
    a.member.open().http.headers = earlier_run
    assert a.send(vanished=own).json()["code"] == "EpochSuperseded"


def test_pause_resume_cancel_and_delete(scenario):
    a = scenario.join("a")
    scenario.place()
    scenario.put(10)
    a.sync(unfinished=jobs(0, 1))
    assert scenario.act("pause")["phase"] == "Paused"
    assert a.sync(succeeded=jobs(0), unfinished=jobs(1, 2)).discard == jobs(0, 2)
    assert (a.offered(), scenario.free_cpus("a")) == (jobs(), 3)
    scenario.act("resume")
    assert a.start() == jobs(2, 3, 4)

    assert scenario.act("cancel")["phase"] == "Cancelling"
    order = a.sync(succeeded=jobs(1), unfinished=jobs(2, 3, 4))
    assert (order.action, order.discard, scenario.free_cpus("a")) == ("Stop", jobs(1), 1)
    assert a.sync(stopped=True) is None
    status = scenario.status()
    assert (status["phase"], counts(status), status["cancelled"]) == ("Cancelled", (0, 0, 2, 0), 8)
    assert scenario.api.http.post(f"{POOL}:resume").json()["code"] == "PoolCancelled"
    assert scenario.api.http.put(POOL, json=pool_spec(11)).json()["code"] == "PoolCancelled"

    assert scenario.api.http.delete(POOL).status_code == 204
    scenario.settle()
    tables = scenario.api.registry.pool_indexes
    assert (len(tables.pools), len(tables.templates), len(tables.cluster_jobs), scenario.free_cpus("a")) == (0, 0, 0, 4)


def test_a_deletion_is_desired_state_that_waits_for_the_cluster_and_spares_a_namesake(scenario):
    a = scenario.join("a")
    scenario.place()
    scenario.put(3)
    a.start()
    scenario.api.http.delete(POOL)
    scenario.api.restart()
    assert (a.sync().action, scenario.free_cpus("a")) == ("Stop", 1)

    scenario.api.http.put(POOL, json=pool_spec(3))
    assert a.sync(stopped=True) is None
    assert a.sync(succeeded=jobs(0), unfinished=jobs(1)) is None
    assert (counts(scenario.status()), scenario.in_flight()) == ((3, 0, 0, 0), {"a": 3})


def test_a_restored_pool_is_paused_and_deletes_no_job_until_it_is_resumed(sqlite_scenario, tmp_path):
    scenario, a = sqlite_scenario, sqlite_scenario.join("a", cpu=2)
    scenario.place()
    scenario.put(6)
    a.start()
    back_up(scenario.api, tmp_path / "backup")
    a.sync(succeeded=jobs(0), unfinished=jobs(1))
    assert a.start() == jobs(2)
    scenario.api.stop()
    restore(scenario.api, tmp_path / "backup")
    scenario.api.start()
    a.member.open()
    assert (scenario.status()["phase"], scenario.status()["reason"]) == ("Paused", "Restored")
    assert (a.sync(unfinished=jobs(1, 2)).discard, a.offered()) == (jobs(), jobs())
    assert scenario.act("resume")["reason"] != "Restored"
    assert a.sync(unfinished=jobs(1, 2)).discard == jobs(2)
    a.sync(unfinished=jobs(1), vanished=jobs(0))
    assert (a.start(), scenario.status()["failedIndexes"]) == (jobs(2), "0")


def test_an_agent_waiting_on_another_replica_hears_of_offers_and_of_a_deletion(postgres, serve):
    url = postgres.create_database()
    scenario, replica = PoolScenario(serve(database_url=url)), serve(database_url=url)
    member = scenario.join("a").member
    scenario.place()
    replica.http.get("/v1/clusters", params={"minRevision": scenario.api.core.fleet.revision})
    member.http.base_url = replica.url

    def news_after(cursor, change):
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(member.http.get, NEWS_PATH, params={"cursor": cursor, "waitSeconds": 50})
            change()
            return waiting.result(20).json()["cursor"]

    offered = news_after("", lambda: scenario.put(2))
    assert offered
    assert news_after(offered, lambda: scenario.api.http.delete(POOL)) not in ("", offered)
    assert Worker(scenario, member).sync().action == "Stop"
