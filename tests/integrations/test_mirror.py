"""The mirror, from a real registry into a real API server that starts with no CRDs."""

import json
import re
import signal

import pytest
import yaml
from kubernetes.client import Configuration

from claims_agent.errors import KubeError
from claims_agent.kube.api import KubeApi
from claims_agent.kube.transport import Transport
from claims_agent.workers import StopSignal
from registry.cli.main import run as run_command
from registry.mirror.controller import MirrorController
from registry.mirror.definitions import definition_of
from registry.mirror.manifests import Copier
from registry.mirror.target import Target
from testbed.http import checked
from testbed.kube_api import CRDS
from testbed.processes import Process, checkout_env, wait_until
from testbed.registry import COMMAND
from testbed.tools import CHECKOUT
from tests.integrations.calls import (
    CLAIMS,
    DECISIONS,
    NEW_ROOT,
    PROFILES,
    ROOT,
    chosen,
    chosen_after_each,
    declare,
    events_until,
    get,
    names,
    numbered,
    place,
)
from tests.integrations.conformance import check_decisions, check_discovery, check_profiles
from tests.services.clusterset import UPSTREAM


@pytest.fixture(scope="module")
def cluster(new_clusters):
    return new_clusters(1)[0]


@pytest.fixture(scope="module")
def kubeconfig(cluster):
    """With only the permissions that the manual lists."""
    [role] = re.findall(r"```yaml\n([^`]*kind: ClusterRole\n[^`]*)```", (CHECKOUT / "docs/mirror.md").read_text())
    name = cluster.api.create(yaml.safe_load(role))["metadata"]["name"]
    cluster.kubectl("create", "serviceaccount", "mirror")
    cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", "--serviceaccount=default:mirror")
    return cluster.service_account_kubeconfig("default", "mirror")


@pytest.fixture(autouse=True)
def _empty(cluster):
    for path in (PROFILES, DECISIONS):
        for namespace in {each["metadata"]["namespace"] for each in cluster.api.items(path)}:
            cluster.api.delete(f"{ROOT}/namespaces/{namespace}/{path.rpartition('/')[2]}")


@pytest.fixture
def runner(api, kubeconfig):
    def make(name="test", profile_namespace=None):
        source = Configuration(host=api.url, api_key={"BearerToken": f"Bearer {api.admin_token}"})
        target = KubeApi.connect(kubeconfig)
        return MirrorController(
            KubeApi(Transport(lambda: source)), target, Copier(name, profile_namespace), StopSignal()
        )

    return make


def mirrored(cluster, path=PROFILES):
    return [f"{each['metadata']['namespace']}/{each['metadata']['name']}" for each in cluster.api.items(path)]


def sync(runner):
    outcome = runner.run_once()
    assert outcome.failures == []
    return outcome


def test_the_command_follows_repairs_and_outlasts_the_registry(registry, cluster, kubeconfig, tmp_path):
    def until_held(*expected):
        process.wait_until(lambda: mirrored(cluster) == list(expected), f"the profiles {expected}")

    declare(registry.http, "a", {"name": "b", "clusterSet": "eu", "claims": CLAIMS})
    place(registry.http, clusters=["b"])
    body = {"name": "mirror", "role": "viewer"}
    (token := tmp_path / "token").write_text(checked(registry.http.post("/v1/tokens", json=body)).json()["token"])
    flags = f"--data-dir={registry.data_dir}", f"--token-file={token}", f"--kubeconfig={kubeconfig}"
    with Process([*COMMAND, "mirror", *flags], tmp_path / "log", env=checkout_env()) as process:
        process.wait_until(lambda: chosen(cluster.api.items(DECISIONS)) == ["b"], "the decision")
        copies, originals = cluster.api.items(PROFILES), get(registry.http, PROFILES)["items"]
        assert [each["status"] for each in copies] == [each["status"] for each in originals]
        assert (
            cluster.api.get("/api/v1/namespaces/eu")["metadata"]["labels"]["clusterset.multicluster.x-k8s.io"] == "eu"
        )

        cluster.api.delete(f"{ROOT}/namespaces/default/clusterprofiles/a")
        until_held("default/a", "eu/b")

        registry.kill()
        unknown = {"name": "unknown", "namespace": "default", "labels": copies[0]["metadata"]["labels"]}
        cluster.api.create(copies[0] | {"metadata": unknown})
        process.wait_until(lambda: "changing nothing" in process.output(), "a pass without the registry")
        assert mirrored(cluster) == ["default/a", "default/unknown", "eu/b"]

        registry.start()
        checked(registry.http.delete("/v1/clusters/a"))
        until_held("eu/b")
        assert cluster.api.items(PROFILES) == copies[1:], "an unchanged profile was written again"
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert token.read_text() not in process.output()


def test_it_touches_only_what_it_made(api, cluster, runner):
    declare(api.http, "theirs", "shared")
    sync(runner("other"))
    theirs = cluster.api.items(PROFILES)
    api.http.delete("/v1/clusters/theirs")
    declare(api.http, "ours", {"name": "shared", "labels": {"env": "prod"}})
    assert ["default/shared" in str(each) for each in sync(runner()).taken] == [True]
    assert mirrored(cluster) == ["default/ours", "default/shared", "default/theirs"]
    for name in ("ours", "shared"):
        api.http.delete(f"/v1/clusters/{name}")
    sync(runner())
    assert cluster.api.items(PROFILES) == theirs


def test_what_leaves_a_profile_leaves_its_copy_and_finalizers_stay(api, cluster, runner):
    api.declare("a", labels={"env": "prod"}, annotations={"note": "x"}, endpoint={"server": "https://a.test"})
    sync(runner())
    path = f"{ROOT}/namespaces/default/clusterprofiles/a"
    cluster.api.patch(path, {"metadata": {"finalizers": ["example.com/hold"]}})
    api.patch("a", labels={"env": None}, annotations={"note": None}, endpoint=None)
    sync(runner())
    copy = cluster.api.get(path)
    cluster.api.patch(path, {"metadata": {"finalizers": None}})
    assert copy["status"] == get(api.http, path)["status"]
    assert "env" not in copy["metadata"]["labels"] and "annotations" not in copy["metadata"]
    assert copy["metadata"]["finalizers"] == ["example.com/hold"]


def test_nothing_is_pruned_when_either_side_fails(api, cluster, runner):
    declare(api.http, "old")
    sync(runner())
    api.http.delete("/v1/clusters/old")
    cluster.api.add_namespace("closing")
    cluster.api.delete("/api/v1/namespaces/closing")
    declare(api.http, "new", {"name": "stuck", "clusterSet": "closing"})
    assert [error.status for error in runner().run_once().failures] == [403]
    api.stop()
    with pytest.raises(KubeError):
        runner().run_once()
    assert mirrored(cluster) == ["default/new", "default/old"]


def test_profiles_can_share_one_namespace(api, cluster, runner):
    declare(api.http, "a", {"name": "b", "clusterSet": "eu"})
    place(api.http)
    sync(runner(profile_namespace="kueue"))
    assert mirrored(cluster) == ["kueue/a", "kueue/b"]
    assert {each["clusterProfileRef"]["namespace"] for each in cluster.api.items(DECISIONS)[0]["decisions"]} == {
        "kueue"
    }


def test_a_cluster_that_stays_chosen_is_in_some_slice_after_every_write(api, cluster, runner, monkeypatch):
    put = Target.put  # Hundreds of profiles would take most of the time, and have no bearing on the slices.
    monkeypatch.setattr(Target, "put", lambda self, kind, copy: "decisions" in copy and put(self, kind, copy))
    fleet = numbered(206)
    rounds = [fleet[3:205], [*fleet[:120], *fleet[126:]], fleet]
    declare(api.http, *fleet)
    place(api.http, clusters=rounds[0])
    sync(runner())
    before = cluster.api.get(DECISIONS)
    for clusters in rounds[1:]:
        place(api.http, clusters=clusters)
        sync(runner())
        assert chosen(cluster.api.items(DECISIONS)) == clusters
    place(api.http, "end", maxClusters=1)
    sync(runner())
    events = events_until(cluster.api.http, DECISIONS, "end-0", resourceVersion=before["metadata"]["resourceVersion"])
    staying = set.intersection(*map(set, rounds))
    assert len(events) > 6
    assert all(view >= staying for view in chosen_after_each(before["items"], events))
    api.http.delete("/v1/namespaces/shop/placements/web")
    sync(runner())
    assert names(cluster.api.get(DECISIONS)) == ["end-0"]


def test_one_pass_and_what_can_be_wrong(api, cluster, kubeconfig, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("registry.server.logs.configure_logging", lambda: None)  # It is for a whole process.
    once = ["mirror", "--once", f"--data-dir={api.settings.data_dir}", f"--kubeconfig={kubeconfig}"]
    api.declare("a")
    assert run_command(once) == 0
    assert mirrored(cluster) == ["default/a"]
    (tmp_path / "token").write_text("wrong")
    (tmp_path / "broken").write_text(json.dumps({"kind": "Config"}))
    for flag, words in [
        (f"--token-file={tmp_path / 'token'}", "give a valid token"),
        ("--name=Not Valid", "--name: 'Not Valid' is not a DNS label"),
        ("--name=second", "ClusterProfile default/a exists and is not this mirror's"),
        (f"--kubeconfig={tmp_path / 'broken'}", "cannot use the kubeconfig"),
    ]:
        assert run_command([*once, flag]) == 1
        assert words in capsys.readouterr().err


PLURALS = ("clusterprofiles", "placementdecisions")


def replace_crds(cluster, crd_of):
    for plural in PLURALS:
        path = f"{CRDS}/{plural}.multicluster.x-k8s.io"
        cluster.api.http.delete(path)
        wait_until(lambda path=path: not cluster.api.find(path), "the CRD to go")
        cluster.api.add_crd(crd_of(plural))
    return installed_crds(cluster)


def installed_crds(cluster):
    return [cluster.api.get(f"{CRDS}/{plural}.multicluster.x-k8s.io")["spec"] for plural in PLURALS]


def someone_elses(plural, version):
    """One version alone, upstream's where that is at hand. In v1alpha2, upstream also checks each server's URL."""
    upstream = UPSTREAM / f"multicluster.x-k8s.io_{plural}.yaml"
    crd = yaml.safe_load(upstream.read_text()) if upstream.exists() else definition_of(plural)
    [only] = crd["spec"]["versions"] = [crd["spec"]["versions"][0] | {"name": version}]
    if (plural, version) == ("clusterprofiles", "v1alpha2"):
        providers = only["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["accessProviders"]
        providers["maxItems"] = 64
        server = providers["items"]["properties"]["cluster"]["properties"]["server"]
        server |= {"maxLength": 2048, "x-kubernetes-validations": [{"rule": "isURL(self)"}]}
    return crd


@pytest.mark.parametrize("root", [NEW_ROOT, ROOT], ids=["new", "old"])
def test_it_writes_in_the_version_that_someone_elses_crds_serve_and_leaves_them_alone(api, cluster, runner, root):
    before = replace_crds(cluster, lambda plural: someone_elses(plural, root.rpartition("/")[2]))
    servers = {"a": "https://[::1]:6443/a%20b", "b": "https://b.test:port", "c": "https://c.test/%zz"}
    declare(api.http, *({"name": name, "endpoint": {"server": server}} for name, server in servers.items()))
    place(api.http)
    sync(runner())
    copies = cluster.api.items(f"{root}/clusterprofiles")
    assert ["accessProviders" in each["status"] for each in copies] == [True, False, False]
    assert chosen(cluster.api.items(f"{root}/placementdecisions")) == ["a", "b", "c"]
    api.http.delete("/v1/clusters/a")
    sync(runner())
    assert mirrored(cluster, f"{root}/clusterprofiles") == ["default/b", "default/c"]
    assert installed_crds(cluster) == before


def test_the_crds_of_the_first_release_gain_the_new_version_and_keep_their_objects(api, cluster, runner, monkeypatch):
    frozen = CHECKOUT / "tests/compatibility/crds-0.1.0"
    before = replace_crds(cluster, lambda plural: yaml.safe_load((frozen / f"{plural}.yaml").read_text()))
    declare(api.http, *({"name": name, "kubernetesVersion": "v1.34.3"} for name in "ab"))
    place(api.http)

    def forbid(*_, **__):
        raise KubeError(403, "as under the permissions of 0.1.0")

    with monkeypatch.context() as patch:
        patch.setattr(KubeApi, "patch", forbid)
        sync(runner())
    copies = cluster.api.items(PROFILES)
    assert (len(copies), installed_crds(cluster)) == (2, before)

    sync(runner())
    for plural in PLURALS:
        wait_until(lambda plural=plural: cluster.api.find(f"{NEW_ROOT}/{plural}"), "the new version")
    assert cluster.api.items(PROFILES) == copies
    check_discovery(cluster.api.http)
    check_profiles(cluster.api.http, "default", ["a", "b"])
    check_decisions(cluster.api.http, "shop", "web")
