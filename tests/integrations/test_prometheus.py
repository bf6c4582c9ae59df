"""Service discovery under a real Prometheus."""

import json

from testbed.http import answers, connect
from testbed.ports import free_port
from testbed.processes import Process
from testbed.tools import binary
from tests.integrations.calls import CLAIMS, declare, get

TARGETS = "/v1/prometheus/targets"


def addresses(http, **params):
    return {group["labels"]["cluster"]: group["targets"] for group in get(http, TARGETS, **params)}


def test_targets_are_endpoints_or_follow_a_pattern(api):
    assert get(api.http, TARGETS) == []
    declare(
        api.http,
        {"name": "a", "endpoint": {"server": "https://a.test:6443"}, "labels": {"env": "prod"}},
        {"name": "b", "endpoint": {"server": "https://[fd00::1]/k8s/b/"}, "clusterSet": "eu"},
        "c",
    )
    api.join("pending", autoApprove=False)
    assert addresses(api.http) == {"a": ["a.test:6443"], "b": ["[fd00::1]:443"]}
    assert get(api.http, TARGETS, clusterSet="eu")[0]["labels"]["__metrics_path__"] == "/k8s/b/metrics"
    assert addresses(api.http, address="{name}.test:9090", labelSelector="!env") == {
        "b": ["b.test:9090"],
        "c": ["c.test:9090"],
    }
    assert list(addresses(api.user("viewer", clusterSets=["eu"]))) == ["b"]
    assert api.http.get(TARGETS, params={"labelselector": "env"}).status_code == 422


def test_prometheus_discovers_and_scrapes(registry, tmp_path):
    # The registry stands in for a member's API server: both serve /metrics over TLS to a token.
    member = {"name": "a", "endpoint": {"server": registry.url}, "labels": {"example.com/env": "prod"}}
    declare(registry.http, member | {"claims": CLAIMS})
    # Prometheus 2.34 gives `type` no default in service discovery.
    access = {
        "authorization": {"type": "Bearer", "credentials_file": str(registry.data_dir / "admin.token")},
        "tls_config": {"ca_file": str(registry.ca_file)},
    }
    job = {
        "job_name": "cluster-registry",
        "http_sd_configs": [{"url": registry.url + TARGETS, "refresh_interval": "10s", **access}],
        "relabel_configs": [
            {"source_labels": ["__meta_cluster_registry_label_example_com_env"], "target_label": "env"}
        ],
        **access,
    }
    settings = {"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_port()}"
    with (
        Process([binary("prometheus"), f"--web.listen-address={address}"], tmp_path / "log") as prometheus,
        connect(f"http://{address}") as http,
    ):
        prometheus.wait_until(lambda: answers(f"http://{address}/-/ready"), "Prometheus")
        query = 'cluster_registry_members{health="Unmonitored",cluster="a",env="prod"}'
        [sample] = prometheus.wait_until(lambda: get(http, "/api/v1/query", query=query)["data"]["result"], "a scrape")
        assert sample["value"][1] == "1"
