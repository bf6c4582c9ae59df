"""One namespace cannot fill the registry's memory with works or pools, nor with their pending removals."""

from registry.delivery import quotas
from tests.delivery.harness import Worker, WorksApi
from tests.delivery.job_pools.harness import POOL, PoolScenario, pool_spec
from tests.delivery.manifests import config_map


def refusal(response):
    return response.status_code, response.json().get("code")


def test_a_deleted_work_counts_until_its_clusters_have_removed_it(sqlite_api, monkeypatch):
    monkeypatch.setattr(quotas, "MAX_WORKS_PER_NAMESPACE", 2)
    works_api, worker = WorksApi(sqlite_api.http), Worker(sqlite_api.join("a"))
    works_api.place()
    works_api.put(config_map("one"), name="one")
    works_api.put(config_map("two"), name="two", placement="missing")
    assert refusal(works_api.try_put(name="three")) == (409, "TooManyWorks")
    works_api.put(config_map("two", changed="yes"), name="two")
    WorksApi(sqlite_api.http, "other").put(name="three")

    works_api.delete("one")
    sqlite_api.restart()
    assert refusal(works_api.try_put(name="three")) == (409, "TooManyWorks")
    worker.answer("one")
    works_api.put(name="three")


def test_the_specs_of_a_namespace_are_bounded_in_size_and_may_always_halve(sqlite_api, monkeypatch):
    works_api, large = WorksApi(sqlite_api.http), config_map("large", text="x" * 4000)
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 7000)
    works_api.put(large, name="one")
    assert refusal(works_api.try_put(large, name="two")) == (409, "TooManyWorks")
    works_api.delete("one")
    works_api.put(large, name="two")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 1)
    assert refusal(works_api.try_put(config_map("large", text="y" * 4000), name="two")) == (409, "TooManyWorks")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 3500)
    works_api.put(config_map("large", text="y" * 4000), name="two")
    monkeypatch.setattr(quotas, "MAX_BYTES_PER_NAMESPACE", 1)
    works_api.put(config_map("small"), name="two")


def test_a_deleted_pool_counts_until_its_clusters_have_deleted_its_jobs(sqlite_api, monkeypatch):
    monkeypatch.setattr("registry.delivery.job_pools.quotas.MAX_POOLS_PER_NAMESPACE", 1)
    scenario, http = PoolScenario(sqlite_api), sqlite_api.http
    worker = scenario.join("a")
    scenario.place()
    scenario.put(1)
    scenario.put(2)
    worker.start()
    assert refusal(http.put(f"{POOL}-2", json=pool_spec(1))) == (409, "TooManyJobPools")
    assert http.put("/v1/namespaces/other/job-pools/sweep", json=pool_spec(1)).status_code == 200
    http.delete(POOL)
    assert refusal(http.put(POOL, json=pool_spec(1))) == (409, "TooManyJobPools")
    worker.sync(stopped=True)
    scenario.put(1)
