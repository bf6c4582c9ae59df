"""One namespace cannot fill the registry's memory with works or pools, nor with their pending removals."""

from registry.delivery import quotas
from tests.delivery.harness import Desk, Worker
from tests.delivery.job_pools.harness import POOL, Lab, pool_spec
from tests.delivery.manifests import config_map


def refusal(response):
    return response.status_code, response.json().get("code")


def test_a_deleted_work_counts_until_its_clusters_have_removed_it(sqlite_api, monkeypatch):
    monkeypatch.setattr(quotas, "MAX_WORKS_PER_NAMESPACE", 2)
    desk, worker = Desk(sqlite_api.http), Worker(sqlite_api.join("a"))
    desk.place()
    desk.put(config_map("one"), name="one")
    desk.put(config_map("two"), name="two", placement="missing")
    assert refusal(desk.try_put(name="three")) == (409, "TooManyWorks")
    desk.put(config_map("two", changed="yes"), name="two")
    Desk(sqlite_api.http, "other").put(name="three")

    desk.delete("one")
    sqlite_api.restart()
    assert refusal(desk.try_put(name="three")) == (409, "TooManyWorks")
    worker.answer("one")
    desk.put(name="three")


def test_the_specs_of_a_namespace_are_bounded_in_size_and_may_always_halve(sqlite_api, monkeypatch):
    desk, large = Desk(sqlite_api.http), config_map("large", text="x" * 4000)
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 7000)
    desk.put(large, name="one")
    assert refusal(desk.try_put(large, name="two")) == (409, "TooManyWorks")
    desk.delete("one")
    desk.put(large, name="two")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 1)
    assert refusal(desk.try_put(config_map("large", text="y" * 4000), name="two")) == (409, "TooManyWorks")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 3500)
    desk.put(config_map("large", text="y" * 4000), name="two")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 1)
    desk.put(config_map("small"), name="two")


def test_a_deleted_pool_counts_until_its_clusters_have_deleted_its_jobs(sqlite_api, monkeypatch):
    monkeypatch.setattr("registry.delivery.job_pools.quotas.MAX_POOLS_PER_NAMESPACE", 1)
    lab, http = Lab(sqlite_api), sqlite_api.http
    worker = lab.join("a")
    lab.place()
    lab.put(1)
    lab.put(2)
    worker.start()
    assert refusal(http.put(f"{POOL}-2", json=pool_spec(1))) == (409, "TooManyJobPools")
    assert http.put("/v1/namespaces/other/job-pools/sweep", json=pool_spec(1)).status_code == 200
    http.delete(POOL)
    assert refusal(http.put(POOL, json=pool_spec(1))) == (409, "TooManyJobPools")
    worker.sync(stopped=True)
    lab.put(1)
