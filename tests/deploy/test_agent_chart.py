import tomllib

import pytest
import yaml

from testbed.charts import CHARTS, NAMESPACE, helm, install_chart
from testbed.http import checked
from testbed.kube_api import CRDS
from testbed.pods import PodProcess
from testbed.ports import free_port
from testbed.registry import RegistryProcess
from testbed.tools import CHECKOUT
from tests.deploy.tls_proxy import tls_proxy

CHART = "claims-agent"
UNUSED_URL = "https://127.0.0.1:1"
REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
PROPERTIES = "/apis/about.k8s.io/v1beta1/clusterproperties"


@pytest.fixture(scope="module")
def own_cluster(new_clusters):
    return new_clusters()[0]


@pytest.fixture
def host(own_cluster):
    yield own_cluster
    helm(own_cluster, "uninstall", CHART, f"--namespace={NAMESPACE}", "--ignore-not-found")


def test_the_agent_lives_its_life_under_the_charts_service_account(host, private_certificate, tmp_path):
    port = free_port()
    url = f"https://localhost:{port}"
    host.api.add_node("node-1", {"cpu": "8"})
    host.api.add_pod("web", {"cpu": "3"}, node="node-1")
    with (
        RegistryProcess(tmp_path, port=port, flags=[f"--public-url={url}"]) as registry,
        tls_proxy(*private_certificate, port) as (proxy, targets),
    ):
        values = {
            "registryUrl": url,
            "clusterName": "geneva-1",
            "healthPort": free_port(),
            "proxy": {"url": proxy, "noProxy": ["example.invalid", "10.96.0.0/12"]},
            "privateCa": private_certificate[0].read_text(),
        }
        token = {"joinToken": {"value": registry.join_token(autoApprove=True) + "\n"}}
        with PodProcess(host, install_chart(host, CHART, values | token), tmp_path / "pod") as pod:
            pod.wait_until(lambda: host.api.find(f"{PROPERTIES}/attestation.cluster-registry"), "the attestation")
            pod.wait_until(lambda: "clusterset.k8s.io" in registry.cluster("geneva-1")["claims"], "a report")
            cluster = registry.cluster("geneva-1")
            assert (cluster["id"], cluster["resources"]["available"]["cpu"]) == (host.uid, "5")
            pod.exec("claims-agent", "rotate-key")
            pod.stop()

        # A member needs no token.
        with PodProcess(host, install_chart(host, CHART, values), tmp_path / "pod") as pod:
            pod.exec("claims-agent", "leave")
            assert pod.wait() == 0

        assert registry.cluster("geneva-1") is None
    assert {each["metadata"]["name"] for each in host.api.items(PROPERTIES)} == {
        "id.k8s.io",
        "cluster.clusterset.k8s.io",
    }
    assert set(targets) == {f"localhost:{port}"}
    assert "forbidden" not in pod.output().lower()


def test_the_service_account_may_do_no_more_than_report(host):
    install_chart(host, CHART, {"registryUrl": UNUSED_URL})

    def may(verb, resource, name="", namespace=NAMESPACE):
        resource, _, group = resource.partition(".")
        asked = {"verb": verb, "resource": resource, "group": group, "name": name, "namespace": namespace}
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{NAMESPACE}"]
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:{CHART}", "groups": groups, "resourceAttributes": asked}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        return checked(host.api.http.post(REVIEWS, json=review)).json()["status"]["allowed"]

    host.wait_until(lambda: may("get", "secrets", "claims-agent-state"), "the Role to take effect")
    host.wait_until(lambda: may("delete", "clusterproperties.about.k8s.io", "id.k8s.io"), "the ClusterRole too")
    beyond = [
        "get secrets other",
        "list secrets",
        "create secrets other default",
        "create pods",
        "patch nodes",
        "create customresourcedefinitions.apiextensions.k8s.io",
        "delete clusterproperties.about.k8s.io region",
    ]
    assert [question for question in beyond if may(*question.split())] == []


def test_a_clusters_own_crd_is_left_alone_and_crds_outlive_the_release(host):
    own = yaml.safe_load((CHARTS / CHART / "definitions/core/clusterclaims.yaml").read_text())
    own["spec"]["names"]["shortNames"] = ["claim"]
    own["spec"]["versions"][0]["subresources"] = {"status": {}}
    before = host.api.apply(own)["spec"]
    host.api.delete(f"{CRDS}/clusterproperties.about.k8s.io")
    host.wait_until(lambda: len(host.api.items(CRDS)) == 1, "the other CRD to go")

    install_chart(host, CHART, {"registryUrl": UNUSED_URL})
    helm(host, "uninstall", CHART, f"--namespace={NAMESPACE}")

    assert host.api.get(host.api.path_of(own))["spec"] == before
    assert "deletionTimestamp" not in host.api.get(f"{CRDS}/clusterproperties.about.k8s.io")["metadata"]


def template(host, settings, *flags, check=True):
    settings = f"image.repository=x,registryUrl=x,features.work.enabled=true,{settings}"
    return helm(host, "template", CHARTS / CHART, f"--set={settings}", *flags, check=check)


def rendered(result, kind, name):
    documents = filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader))
    return next(each for each in documents if (each["kind"], each["metadata"]["name"]) == (kind, name))


def test_values_reach_the_command(own_cluster):
    settings = "features.services.enabled=true,extraArgs={--key-days=7},listenAddress=::,proxy.noProxy={a,b}"
    result = template(own_cluster, f"{settings},podMonitor.enabled=true,podMonitor.labels.release=prometheus")
    deployment, monitor = (rendered(result, kind, CHART) for kind in ("Deployment", "PodMonitor"))
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert container["args"][1:] == ["--health-listen=:::8081", "--enable=services,work", "--key-days=7"]
    assert {"name": "NO_PROXY", "value": "a,b"} in container["env"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"] == deployment["spec"]["selector"]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]


@pytest.mark.parametrize(
    ("flag", "every_right"),
    [
        ("--set=replicas=1", False),
        ("--set-string=features.work.adminWorks=false", False),
        ("--set=features.work.adminWorks=true", True),
    ],
)
def test_every_right_is_granted_only_when_asked_for(own_cluster, flag, every_right):
    rules = rendered(template(own_cluster, "replicas=1", flag), "ClusterRole", "claims-agent-work")["rules"]
    assert any("*" in rule["verbs"] for rule in rules) == every_right


def test_no_accounts_to_impersonate_does_not_mean_all(own_cluster):
    result = template(own_cluster, "replicas=1", "--set-json=features.work.serviceAccounts=[]", check=False)
    assert "at least one name" in result.stderr


def test_the_charts_keep_step_with_the_package():
    def contents(directory, pattern):
        return {path.name: path.read_text() for path in directory.glob(pattern)}

    assert contents(CHARTS / CHART, "definitions/*/*.yaml") == contents(CHECKOUT / "claims_agent", "**/*.yaml")
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert {yaml.safe_load(path.read_text())["appVersion"] for path in CHARTS.glob("*/Chart.yaml")} == {version}
