import secrets

import pytest
import yaml

from testbed.charts import CHARTS, helm, install_chart
from testbed.http import checked, connect
from testbed.pods import PodProcess
from testbed.ports import free_port
from testbed.processes import run
from testbed.tools import binary

CHART = "cluster-registry"


@pytest.fixture(scope="module")
def host(borrow_module_clusters):
    """The chart makes nothing outside its namespace, and each test has its own."""
    return borrow_module_clusters()[0]


def add_secret(host, namespace, name, data):
    host.api.add_namespace(namespace)
    metadata = {"name": name, "namespace": namespace}
    host.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})


def as_admin(pod, url, ca_file=None):
    token = (pod.root / "data/admin.token").read_text().strip()
    return connect(url, ca_file or pod.root / "data/ca.crt", token)


def test_sqlite_keeps_its_data_on_a_volume_through_an_upgrade_and_an_uninstall(host, private_certificate, tmp_path):
    port = free_port()
    url = f"https://127.0.0.1:{port}"
    with (
        PodProcess(host, install_chart(host, CHART, {"port": port}, "small"), tmp_path) as pod,
        as_admin(pod, url) as http,
    ):
        checked(http.post("/v1/clusters:import", json={"items": [{"name": "geneva-1"}]}))
        assert http.get("/.well-known/openid-configuration").json()["issuer"] == "https://cluster-registry.small.svc"

    certificate, key = private_certificate
    add_secret(host, "small", "own", {"tls.crt": certificate.read_text(), "tls.key": key.read_text()})
    values = {"port": port, "publicUrl": url, "tls": {"secretName": "own", "trustCa": certificate.read_text()}}
    with (
        PodProcess(host, install_chart(host, CHART, values, "small"), tmp_path) as pod,
        as_admin(pod, url, certificate) as http,
    ):
        assert http.get("/v1/clusters/geneva-1").status_code == 200

    helm(host, "uninstall", CHART, "--namespace=small")
    claim = host.api.get(f"/api/v1/namespaces/small/persistentvolumeclaims/{CHART}")
    assert "deletionTimestamp" not in claim["metadata"]


def test_replicas_share_postgres_and_a_sealing_key_from_secrets(host, postgres, tmp_path):
    database_url = postgres.create_database()
    add_secret(
        host, "large", "settings", {"url": database_url, "key": secrets.token_urlsafe(32) + "\n", "next": "n" * 40}
    )
    values = {"replicas": 2, "database": {"secretName": "settings"}, "sealingKey": {"secretName": "settings"}}
    values["backup"] = {"existingClaim": "backups", "intervalSeconds": 2592000}
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "backups", "namespace": "large"}
    host.api.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    # Real pods have an address each. These have a port each, and the second is as it would be behind a proxy.
    ports = free_port(), free_port()
    first = install_chart(host, CHART, values | {"port": ports[0], "publicUrl": "https://registry.invalid"}, "large")
    second = install_chart(host, CHART, values | {"port": ports[1], "tls": {"plainHttp": True}}, "large")

    with (
        PodProcess(host, first, tmp_path / "first") as first_pod,
        PodProcess(host, second, tmp_path / "second") as second_pod,
        as_admin(first_pod, f"https://127.0.0.1:{ports[0]}") as writer,
        as_admin(second_pod, f"http://127.0.0.1:{ports[1]}") as reader,
    ):
        checked(writer.get("/healthz", extensions={"sni_hostname": "cluster-registry.large.svc"}))
        written = checked(writer.post("/v1/clusters:import", json={"items": [{"name": "geneva-1"}]}))
        checked(reader.get("/v1/clusters/geneva-1", params={"minRevision": written.headers["X-Revision"]}))
        assert writer.get("/v1/jwks").json() == reader.get("/v1/jwks").json()
        first_pod.wait_until(lambda: list(tmp_path.glob("*/**/backups/*.backup")), "a scheduled backup")

        key = first_pod.root / "etc/cluster-registry/sealing.key"
        assert key.with_name("sealing.key.next").read_text() == "n" * 40

    assert database_url not in str(first)
    assert "--peer-listen=:8444" in first["spec"]["containers"][0]["args"]
    assert len(host.api.items("/api/v1/namespaces/large/persistentvolumeclaims")) == 1
    [service] = host.api.items("/api/v1/namespaces/large/services")
    assert service["spec"]["selector"].items() <= second["metadata"]["labels"].items()
    assert service["spec"]["ports"][0]["targetPort"] == second["spec"]["containers"][0]["ports"][0]["name"]
    helm(host, "uninstall", CHART, "--namespace=large")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("replicas=1", "set image.repository"),
        ("replicas=2", "needs PostgreSQL"),
        ("database.secretName=db", "set sealingKey.secretName"),
        ("tls.plainHttp=true,tls.secretName=own", "exclude each other"),
        ("oidc.issuer=https://login.example.com", "go together"),
        ("ingress.enabled=true", "takes its host from publicUrl"),
        ("image.repository=x,serviceMonitor.enabled=true", "set serviceMonitor.secretName"),
    ],
)
def test_values_that_cannot_work_are_refused(host, settings, cause):
    result = helm(host, "template", CHARTS / CHART, f"--set={settings}", check=False)
    assert result.returncode != 0
    assert cause in result.stderr


@pytest.mark.slow
def test_the_values_of_0_1_0_can_be_reused():
    def render(values):
        common = "image.repository=x,sealingKey.secretName=settings,sealingKey.nextSecretKey=null"
        return run(binary("helm"), "template", CHARTS / CHART, f"--set={common},{values}").stdout

    assert '{key: "next", path: sealing.key.next}' in render(
        "backup=null,oidc=null,ingress=null,serviceMonitor=null,serviceAccount=null,podLabels=null,"
        "prometheusRule=null,dashboard=null,metricsMaxObjects=null,eventRetentionDays=null"
    )
    scheduled = render("backup.existingClaim=backups,backup.intervalSeconds=null,backup.keep=null")
    assert [word for word in scheduled.split() if word.startswith("--backup")] == ["--backup-dir=/backups"]


def test_an_ingress_a_service_monitor_and_an_account_lead_to_the_registrys_pods(host):
    values = {
        "publicUrl": "https://registry.example.com",
        "ingress": {"enabled": True, "className": "nginx", "tlsSecretName": "public"},
        "tls": {"plainHttp": True, "trustedProxies": ["10.0.0.0/8", "fd00::/8"]},
        "serviceAccount": {"create": True, "annotations": {"iam.gke.io/gcp-service-account": "sql"}},
        "podLabels": {"azure.workload.identity/use": "true", "app.kubernetes.io/name": "other"},
        "workloadAudiences": ["vault", "cluster:*"],
    }
    pod = install_chart(host, CHART, values, "edge")
    [service] = host.api.items("/api/v1/namespaces/edge/services")
    [ingress] = host.api.items("/apis/networking.k8s.io/v1/namespaces/edge/ingresses")
    [rule], [port] = ingress["spec"]["rules"], service["spec"]["ports"]
    assert ingress["spec"]["tls"] == [{"hosts": [rule["host"]], "secretName": "public"}]
    assert rule["host"] == "registry.example.com"
    assert rule["http"]["paths"][0]["backend"]["service"] == {"name": CHART, "port": {"name": port["name"]}}
    assert (service["spec"]["selector"] | {"azure.workload.identity/use": "true"}) == pod["metadata"]["labels"]
    account = host.api.get(f"/api/v1/namespaces/edge/serviceaccounts/{pod['spec']['serviceAccountName']}")
    assert account["metadata"]["annotations"]["iam.gke.io/gcp-service-account"] == "sql"
    flags = {"--trusted-proxies=10.0.0.0/8,fd00::/8", "--trust-system-roots", "--workload-audience=cluster:*"}
    assert flags <= set(pod["spec"]["containers"][0]["args"])

    monitored = "--set=image.repository=x,serviceMonitor.enabled=true,serviceMonitor.secretName=scrape"
    rendered = helm(host, "template", CHART, CHARTS / CHART, "--namespace=edge", monitored).stdout
    by_kind = {each["kind"]: each for each in yaml.safe_load_all(rendered)}
    monitor, service = by_kind["ServiceMonitor"]["spec"], by_kind["Service"]
    [endpoint] = monitor["endpoints"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert endpoint["port"] == endpoint["scheme"] == service["spec"]["ports"][0]["name"]
    assert endpoint["authorization"]["credentials"] == {"name": "scrape", "key": "token"}
    arguments = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert f"--tls-name={endpoint['tlsConfig']['serverName']}" in arguments


@pytest.mark.slow
def test_the_alerts_and_the_dashboard_are_installed_as_they_are_tested():
    def render(chart, values):
        common = "image.repository=x,prometheusRule.enabled=true,prometheusRule.labels.release=main"
        text = run(binary("helm"), "template", CHARTS / chart, f"--set={common},{values}").stdout
        return {each["kind"]: each for each in yaml.load_all(text, yaml.CSafeLoader) if each}

    registry = render(CHART, "dashboard.enabled=true,metricsMaxObjects=0,eventRetentionDays=0.5")
    for by_kind, name in ((registry, "alerts.yaml"), (render("claims-agent", "registryUrl=x"), "agent-alerts.yaml")):
        assert by_kind["PrometheusRule"]["spec"] == yaml.safe_load((CHARTS.parent / "prometheus" / name).read_text())
        assert by_kind["PrometheusRule"]["metadata"]["labels"]["release"] == "main"
    assert list(registry["ConfigMap"]["data"].values()) == [(CHARTS.parent / "grafana/dashboard.json").read_text()]
    assert registry["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    arguments = registry["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--metrics-max-objects=0", "--event-retention-days=0.5"} <= set(arguments)
