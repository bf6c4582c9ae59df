"""The series that name things, the alerts under promtool, and the dashboard under a real Prometheus."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from registry.metrics.series import MEANINGS
from testbed.http import answers, checked, connect
from testbed.ports import free_port
from testbed.processes import Process, run
from testbed.tools import CHECKOUT, binary
from tests.delivery.harness import WorkScenario
from tests.delivery.job_pools.harness import POOL, pool_spec
from tests.integrations.calls import get

RULES = CHECKOUT / "deploy/prometheus/alerts.yaml"
DASHBOARD = json.loads((CHECKOUT / "deploy/grafana/dashboard.json").read_text())
VARIABLES = {"$job": "cluster-registry", "$cluster": ".+", "$namespace": ".+", "$__rate_interval": "1m"}
RESOURCES = {"allocatable": {"cpu": "8", "memory": "2Gi"}, "available": {"cpu": "6500m", "memory": "1Gi"}}


def scrape(http):
    """By the metric's short name and its labels' values."""
    families = text_string_to_metric_families(checked(http.get("/metrics")).text)
    return {
        " ".join([each.name.removeprefix("cluster_registry_"), *each.labels.values()]): each.value
        for family in families
        for each in family.samples
    }


def with_trouble(api):
    """A fleet in which every series has a sample."""
    scenario = WorkScenario(api, "ab")
    scenario.workers["a"].member.report(resources=RESOURCES)
    checked(api.http.put("/v1/namespaces/shop/quota", json={"hard": {"cpu": "4"}}))
    scenario.works_api.place(replicas=2, requests={"cpu": "1"})
    scenario.works_api.place("huge", replicas=3, requests={"cpu": "1"})
    scenario.release(1, maxClusters=1)
    scenario.answer("a", available=False, degraded=True)
    scenario.workers["b"].member.report(healthy=False)
    checked(api.http.put(POOL, json=pool_spec(5)))
    scenario.settle()


def test_series_name_what_the_caller_may_read(api):
    with_trouble(api)
    expected = {
        "cluster_health a default Member Ready": 1,
        "cluster_health b default Member NotReady": 1,
        "cluster_allocatable a memory": 2**31,
        "cluster_available a cpu": 6.5,
        "cluster_reserved a cpu": 2,
        "placement_satisfied shop web": 1,
        "placement_problem shop huge QuotaExceeded": 1,
        "placement_unplaced_replicas shop huge": 3,
        "work_clusters shop web degraded": 1,
        "work_rollout shop web Halted ": 1,
        "job_pool_jobs lab sweep pending": 5,
        "quota_hard shop cpu": 4,
        "quota_used shop cpu": 2,
    }
    scraped = scrape(api.http)
    assert {key: scraped.get(key) for key in expected} == expected
    assert set(MEANINGS) <= {key.split()[0] for key in scraped}
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    assert [name for name in MEANINGS if f"`{name}" not in manual] == []

    text = api.user("viewer", namespaces=["lab"]).get("/metrics").text
    assert ('job_pool="sweep"' in text, "shop" in text, "huge" in text) == (True, False, False)
    checked(api.http.delete("/v1/clusters/b"))
    assert 'cluster="b"' not in api.http.get("/metrics").text


def test_past_the_bound_the_troubled_are_named_first(serve):
    api = serve(metrics_max_objects=2)
    many = {"available": {"pods": "9"} | {f"example.com/r{number}": "1" for number in range(20)}}
    for name in "cba":
        api.declare(name, resources=many)
    api.join("z").report(healthy=False)
    scraped = scrape(api.http)
    assert [key.split()[1] for key in scraped if key.startswith("cluster_health")] == ["z", "a"]
    assert (scraped["metrics_omitted Cluster sound"], scraped["metrics_omitted Cluster troubled"]) == (2, 0)
    assert sum(key.startswith("cluster_available a ") for key in scraped) == 8
    assert scraped["cluster_available a pods"] == 9


@pytest.mark.slow
def test_every_query_of_the_dashboard_finds_data(api, tmp_path):
    with_trouble(api)
    api.query()
    api.http.get("/v1/clusters/absent")
    job = {
        "job_name": "cluster-registry",
        "static_configs": [{"targets": [api.settings.listen]}],
        "authorization": {"type": "Bearer", "credentials": api.admin_token},
    }
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job], "rule_files": [str(RULES)]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_port()}"

    def filled_in(query):
        return re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], query)

    with (
        Process([binary("prometheus"), f"--web.listen-address={address}"], tmp_path / "log") as prometheus,
        connect(f"http://{address}") as http,
    ):

        def result(query):
            return get(http, "/api/v1/query", query=filled_in(query))["data"]["result"]

        prometheus.wait_until(lambda: answers(f"http://{address}/-/ready"), "Prometheus")
        prometheus.wait_until(lambda: result("rate(cluster_registry_refusals_total[1m])"), "two scrapes")
        queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
        assert queries
        assert [query for query in queries if not result(query)] == []
        for variable in DASHBOARD["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert result(selector)[0]["metric"][label]
        scraped = get(http, "/api/v1/label/__name__/values")["data"]
        assert set(re.findall(r"cluster_registry_\w+", RULES.read_text())) <= set(scraped)
        rules = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
        assert {rule["alert"].removeprefix("ClusterRegistry") for rule in rules if result(rule["expr"])} == {
            *("MembersUnhealthy", "ClusterUnhealthy", "PlacementUnsatisfied"),
            *("WorkDegraded", "RolloutHalted", "JobPoolStuck"),
        }


@pytest.mark.slow
def test_every_alert_passes_promtool():
    cases = RULES.with_name("alerts.test.yaml")
    run(binary("promtool"), "test", "rules", cases)
    rules = RULES.read_text() + RULES.with_name("agent-alerts.yaml").read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", cases.read_text()))
