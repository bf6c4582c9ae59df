"""Real kubectl and the official Python client, through the kubeconfig that the command prints."""

import json
from contextlib import redirect_stdout
from functools import partial

import pytest
import yaml
from kubernetes import client, config, dynamic, watch

from registry.cli.main import run as run_command
from testbed.http import checked
from testbed.processes import Process, run
from testbed.tools import binary
from tests.integrations.calls import declare, names, numbered, place

KIND = {"group": "multicluster.x-k8s.io", "version": "v1alpha1", "plural": "clusterprofiles"}


@pytest.fixture(scope="module")
def kubeconfig(registry):
    geneva = {"name": "geneva", "clusterSet": "eu", "kubernetesVersion": "v1.34.3", "claims": {"gpu": "h100"}}
    declare(registry.http, *numbered(5), geneva | {"labels": {"env": "prod"}, "endpoint": {"server": "https://g.test"}})
    place(registry.http, labelSelector="env=prod")
    path = registry.data_dir.with_name("kubeconfig")
    with path.open("w") as file, redirect_stdout(file):
        assert run_command(["kubeconfig", f"--data-dir={registry.data_dir}"]) == 0
    return path


def command(kubeconfig, *arguments):
    return binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig}.cache", *arguments


@pytest.fixture
def kubectl(kubeconfig):
    return lambda *arguments, **options: run(*command(kubeconfig, *arguments), **options)


def rows(result):
    assert result.stderr == ""
    return [line.split() for line in result.stdout.splitlines()]


def relabel(registry, name, **labels):
    checked(registry.http.patch(f"/v1/clusters/{name}", json={"labels": labels}))


def test_kubectl_reads(kubectl):
    assert {row[0] for row in rows(kubectl("api-resources"))[1:]} == {
        "namespaces",
        "clusterprofiles",
        "placementdecisions",
    }
    table = rows(kubectl("get", "clusterprofiles", "-A", "--chunk-size=2"))
    assert table[0] == ["NAMESPACE", "NAME", "HEALTH", "VERSION", "REGION", "AGE"]
    assert [row[1] for row in table[1:]] == [*numbered(5), "geneva"]
    [_, wide] = rows(kubectl("get", "clusterprofiles", "-A", "-l", "env in (prod)", "-o", "wide", "--show-labels"))
    assert wide[:5] == ["eu", "geneva", "Unmonitored", "v1.34.3", "https://g.test"]
    assert "env=prod" in wide[-1]
    assert names(yaml.safe_load(kubectl("get", "clusterprofiles", "-o", "yaml").stdout)) == numbered(5)
    assert len(rows(kubectl("get", "clusterprofiles", "-A", "--sort-by=.spec.displayName"))) == 7
    assert "h100" in kubectl("describe", "clusterprofile", "geneva", "-n", "eu").stdout
    assert rows(kubectl("get", "placementdecisions", "-n", "shop"))[1][:4] == ["web-0", "web", "1", "geneva"]
    assert [row[0] for row in rows(kubectl("get", "ns"))[1:]] == ["default", "eu"]


def test_kubectl_gets_the_first_releases_version_unless_it_names_another(kubectl):
    for kind, version in (
        ("clusterprofile", "v1alpha1"),
        ("clusterprofile.v1alpha2.multicluster.x-k8s.io", "v1alpha2"),
    ):
        shown = kubectl("get", kind, "geneva", "-n=eu", "-o=jsonpath={.apiVersion} {..cluster.server}").stdout
        assert shown == f"multicluster.x-k8s.io/{version} https://g.test"


def test_kubectl_explains_and_knows_the_category(kubectl):
    explained = kubectl("explain", "clusterprofiles").stdout
    assert "v1alpha1" in explained and "What was last learned about the cluster." in explained
    assert "The URL to call." in kubectl("explain", "clusterprofile.status.accessProviders.cluster.server").stdout
    new = kubectl("explain", "placementdecisions", "--recursive", "--api-version=multicluster.x-k8s.io/v1alpha2").stdout
    assert "v1alpha2" in new and "clusterProfileRef" in new
    assert "Always Active." in kubectl("explain", "namespaces.status.phase").stdout
    everything = json.loads(kubectl("get", "multicluster", "-A", "-o=json").stdout)
    assert names(everything) == [*numbered(5), "geneva", "web-0"]


def test_kubectl_auth_tells_who_the_caller_is_and_what_it_may_do(registry, kubectl):
    body = {"name": "team", "role": "viewer", "clusterSets": ["eu"], "namespaces": ["shop"]}
    token = checked(registry.http.post("/v1/tokens", json=body)).json()["token"]
    auth = partial(kubectl, f"--token={token}", "auth", check=False)
    user = json.loads(auth("whoami", "-o=json").stdout)["status"]["userInfo"]
    assert (user["username"], user["extra"]["cluster-registry/cluster-sets"]) == ("team", ["eu"])
    for question, answer in [
        ("watch clusterprofiles -n eu", "yes"),
        ("get clusterprofiles/c000 -n default", "no - this token does not reach cluster set default"),
        ("delete placementdecisions -n shop", "no - this API is read-only"),
        ("get /version", "yes"),
    ]:
        assert auth("can-i", *question.split()).stdout.strip() == answer
    listed = auth("can-i", "--list", "-n", "shop").stdout
    assert "placementdecisions" in listed and "clusterprofiles" not in listed
    assert "does not impersonate" in auth("can-i", "list", "ns", "--as=admin").stderr


def test_kubectl_shows_the_cause_of_a_refusal(kubectl):
    for arguments, words in [
        (("get", "placementdecision", "nope-0", "-n", "shop"), '(NotFound): placementdecisions "nope-0" not found'),
        (("get", "clusterprofile", "nope", "-n", "eu"), '(NotFound): clusterprofiles "nope" not found'),
        (("delete", "clusterprofile", "c000"), "read-only"),
        (("get", "clusterprofiles", "--token=wrong"), "must be logged in"),
    ]:
        assert words in kubectl(*arguments, check=False).stderr


@pytest.mark.parametrize("what", [("clusterprofiles",), ("clusterprofile", "c001")], ids=["all", "one"])
def test_kubectl_watches(registry, kubeconfig, tmp_path, what):
    with Process(command(kubeconfig, "get", *what, "-w", "-L", "round"), tmp_path / "log") as process:
        process.wait_until(lambda: "c001" in process.output(), "the list")
        # kubectl drops the first event of a watch on one name, so a change must not slip in ahead of it.
        process.wait_until(lambda: "cluster_registry_watchers 1.0" in registry.http.get("/metrics").text, "the watch")
        relabel(registry, "c001", round=tmp_path.name)
        process.wait_until(lambda: tmp_path.name in process.output(), "the change")


@pytest.mark.parametrize("streaming", ["false", "true"])
def test_a_go_informer_syncs_and_follows(registry, kubeconfig, tmp_path, streaming):
    arguments = "wait", "clusterprofile/c002", f"--for=jsonpath={{.metadata.labels.round}}={streaming}", "-v=6"
    env = {"KUBE_FEATURE_WatchListClient": streaming}
    with Process(command(kubeconfig, *arguments), tmp_path / "log", env=env) as process:
        process.wait_until(lambda: "watch=true" in process.output(), "the informer")
        relabel(registry, "c002", round=streaming)
        assert process.wait() == 0, process.tail()
    assert ("sendInitialEvents=true" in process.output()) == (streaming == "true")
    assert ("limit=500" in process.output()) == (streaming == "false")


def test_the_python_client(registry, kubeconfig, tmp_path):
    with config.new_client_from_config(str(kubeconfig)) as connection:
        listing = partial(client.CustomObjectsApi(connection).list_cluster_custom_object, **KIND)
        first = listing(limit=4)
        assert names(first) + names(listing(_continue=first["metadata"]["continue"])) == [*numbered(5), "geneva"]
        assert [each.metadata.name for each in client.CoreV1Api(connection).list_namespace().items] == ["default", "eu"]

        objects, start = client.CustomObjectsApi(connection), listing()["metadata"]["resourceVersion"]
        relabel(registry, "c003", round="python")
        stream = partial(watch.Watch().stream, objects.list_cluster_custom_object, timeout_seconds=1, **KIND)
        changed, bookmark = stream(resource_version=start, allow_watch_bookmarks=True)
        assert (changed["type"], changed["object"]["metadata"]["name"]) == ("MODIFIED", "c003")
        assert bookmark["type"] == "BOOKMARK"
        with pytest.raises(client.ApiException) as refused:
            list(stream(resource_version=str(10**15)))
        assert refused.value.status == 410

        resources = dynamic.DynamicClient(connection, cache_file=str(tmp_path / "discovery")).resources
        for version in ("multicluster.x-k8s.io/v1alpha1", "multicluster.x-k8s.io/v1alpha2"):
            decision = resources.get(api_version=version, kind="PlacementDecision").get("web-0", "shop")
            assert (decision.apiVersion, decision.decisions[0].clusterProfileRef.name) == (version, "geneva")


def test_the_python_clients_own_discovery(kubeconfig):
    with config.new_client_from_config(str(kubeconfig)) as connection:
        assert client.VersionApi(connection).get_code().major == "1"
        assert client.CoreApi(connection).get_api_versions().versions == ["v1"]
        assert [each.name for each in client.ApisApi(connection).get_api_versions().groups] == [KIND["group"]]
        assert [each.name for each in client.CoreV1Api(connection).get_api_resources().resources] == ["namespaces"]


def test_a_kubeconfig_for_a_limited_token_starts_in_its_set_and_can_leave_the_token_out(
    registry, kubeconfig, tmp_path, capsys
):
    body = {"name": "eu", "role": "viewer", "clusterSets": ["eu"]}
    token = checked(registry.http.post("/v1/tokens", json=body)).json()["token"]
    (tmp_path / "token").write_text(f"{token}\n")
    flags = f"--data-dir={registry.data_dir}", f"--token-file={tmp_path / 'token'}"
    assert run_command(["kubeconfig", "--no-embed-token", *flags]) == 0
    (path := tmp_path / "config").write_text(capsys.readouterr().out)
    assert token not in path.read_text()
    assert names(json.loads(run(*command(path, "get", "clusterprofiles", "-o=json")).stdout)) == ["geneva"]


def test_no_kubeconfig_for_plain_http(api, capsys):
    assert run_command(["kubeconfig", f"--data-dir={api.settings.data_dir}"]) == 1
    assert "no token over plain http" in capsys.readouterr().err
