"""Works on two real clusters. East's agent has only what its chart grants, and both run the workload controllers."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import yaml

from testbed import charts
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.kube import KubeCluster
from testbed.registry import RegistryProcess
from tests.delivery.harness import Desk, condition, holds
from tests.delivery.manifests import config_map, definition, deployment, job, named, replace, secret

WORK = {"enabled": True}
INVENTORIES = "/apis/multicluster.x-k8s.io/v1alpha1/appliedworks"


@dataclass
class Site:
    kube: KubeCluster
    agent: AgentProcess

    def find(self, manifest, namespace):
        return self.kube.api.find(self.path(manifest, namespace))

    def path(self, manifest, namespace):
        return self.kube.api.path_of(manifest | {"metadata": {"namespace": namespace} | manifest["metadata"]})

    def until(self, test, what):
        return self.agent.wait_until(test, what)

    def start_pods(self, namespace, count):
        """As a kubelet would."""
        path = f"/api/v1/namespaces/{namespace}/pods"
        pods = self.until(lambda: len(found := self.kube.api.items(path)) == count and found, f"{count} pods")
        for pod in pods:
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
            self.kube.api.set_status(f"{path}/{pod['metadata']['name']}", {"phase": "Running", "conditions": [ready]})
        return pods


@dataclass
class Fleet:
    registry: RegistryProcess
    east: Site
    west: Site

    def desk(self, namespace, *clusters, team=False):
        http = self.registry.http
        if team:
            body = {"name": namespace, "role": "scheduler", "namespaces": [namespace]}
            http = self.registry.client(checked(http.post("/v1/tokens", json=body)).json()["token"])
        desk = Desk(http, namespace, [self.east.agent, self.west.agent, self.registry])
        desk.place(clusters=clusters or ["east"], tolerations=[{"operator": "Exists"}])
        return desk


@pytest.fixture(scope="module")
def fleet(new_clusters, tmp_path_factory):
    with ExitStack() as stack:
        registry = stack.enter_context(RegistryProcess(tmp_path_factory.mktemp("delivery")))
        east, west = new_clusters(2)
        chart = charts.install_agent_chart(east, registry.url, {"features": {"work": WORK}})
        sites = []
        for name, kube, kubeconfig, flags in (
            ("east", east, chart, [f"--namespace={charts.NAMESPACE}"]),
            ("west", west, west.kubeconfig, []),
        ):
            kube.start_controllers("deployment", "replicaset", "clusterrole-aggregation", "garbagecollector")
            token = registry.join_token(autoApprove=True, labels={"site": name})
            agent = AgentProcess(registry.url, kubeconfig, join_token=token, name=name, enable=["work"], flags=flags)
            sites.append(Site(kube, stack.enter_context(agent)))
        for name in ("east", "west"):
            registry.wait_for_cluster(name, health="Ready")
        yield Fleet(registry, *sites)


def reasons(status):
    return [condition(each, "Applied")["reason"] for each in status["clusters"][0]["manifestConditions"]]


def test_shares_and_overrides_arrive_and_a_move_is_made_before_it_is_broken(fleet):
    east, west, desk, web = fleet.east, fleet.west, fleet.desk("shop"), deployment("web")
    desk.divide(east=2, west=1)
    desk.put(
        web,
        overrides=[{"labelSelector": "site=west", "images": [{"to": "mirror.example"}]}],
        options=[{"feedback": [{"name": "ready", "jsonPath": ".status.readyReplicas", "type": "Integer"}]}],
    )
    assert not holds(desk.until_true("Applied"), "Available")
    pods = east.start_pods("shop", 2) + west.start_pods("shop", 1)
    images = [pod["spec"]["containers"][0]["image"] for pod in pods]
    assert images == ["nginx:1.27", "nginx:1.27", "mirror.example/library/nginx:1.27"]
    assert pods[0]["metadata"]["labels"]["cluster-registry/placement"] == "web"
    status = desk.until_true("Available")
    assert (status["summary"]["readyReplicas"], status["summary"]["replicas"]) == (3, 3)
    [manifest] = status["clusters"][0]["manifestConditions"]
    assert manifest["feedback"] == [{"name": "ready", "type": "Integer", "value": 2}]
    assert manifest["identifier"] == {
        "ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments",
        "namespace": "shop", "name": "web",
    }  # fmt: skip

    desk.divide(west=3)
    desk.until(lambda status: status["clusters"][1]["replicas"] == 3 and holds(status["clusters"][1], "Applied"))
    assert east.find(web, "shop")["spec"]["replicas"] == 2
    west.start_pods("shop", 3)
    desk.until(lambda status: [each["cluster"] for each in status["clusters"]] == ["west"])
    assert east.find(web, "shop") is None and east.kube.api.find(f"{INVENTORIES}/shop.web") is None


def test_drift_is_corrected_and_what_others_own_is_left(fleet):
    east, desk = fleet.east, fleet.desk("drift")
    web, settings, seed = deployment("web", replicas=2), config_map("settings", k="ours"), config_map("seed", k="first")
    space, once = named("v1", "Namespace", "drift"), job("once")
    options = [
        {"target": {"kind": "Deployment"}, "ignoreFields": ["/spec/replicas", "/spec/paused"]},
        {"target": {"name": "seed"}, "createOnly": True},
    ]
    desk.put(web, settings, seed, once, space, options=options)
    desk.until_true("Applied")
    east.kube.kubectl("scale", "deployment/web", "--replicas=7", "--namespace=drift")
    east.kube.api.patch(east.path(space, None), {"metadata": {"labels": {"theirs": "kept"}}})
    east.kube.api.patch(east.path(seed, "drift"), {"data": {"k": "theirs"}})
    east.kube.api.patch(east.path(settings, "drift"), {"data": {"k": "drifted", "extra": "theirs"}})
    east.until(lambda: east.find(settings, "drift")["data"] == {"k": "ours", "extra": "theirs"}, "the correction")
    east.kube.api.delete(east.path(settings, "drift"))
    east.until(lambda: east.find(settings, "drift"), "the object to be made again")

    desk.put(deployment("web", "nginx:2", replicas=2), settings, seed, once, space, options=options)
    desk.until_true("Applied")
    spec = east.find(web, "drift")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (7, "nginx:2")
    assert east.find(seed, "drift")["data"] == {"k": "theirs"}
    assert east.find(space, None)["metadata"]["labels"]["theirs"] == "kept"


def test_a_manifest_that_fails_is_named_and_the_rest_proceed(fleet):
    east, desk = fleet.east, fleet.desk("errors")
    desk.put(config_map("taken", k="first"), name="first")
    desk.put(job("once"))
    desk.until_true("Applied", "first"), desk.until_true("Applied")
    uid = east.find(job("once"), "errors")["metadata"]["uid"]
    east.kube.api.create(config_map("theirs", "errors", k="theirs"))
    broken = secret("broken") | {"data": {"password": 31415926}}
    unserved = named("example.com/v1", "Unheard", "x")
    desk.put(job("once", "busybox:2"), config_map("taken"), config_map("theirs"), unserved, broken, config_map("fine"))
    status = desk.until_true("Degraded")
    assert reasons(status) == [
        "ImmutableField", "OwnedByAnotherWork", "AlreadyExists", "KindNotServed", "AppliedManifestFailed",
        "AppliedManifestComplete",
    ]  # fmt: skip
    assert condition(status, "Applied")["reason"] == "AppliedWorkFailed"
    assert "31415926" not in json.dumps(status) + east.agent.output()
    assert east.find(job("once"), "errors")["metadata"]["uid"] == uid
    assert east.find(config_map("theirs"), "errors")["data"] == {"k": "theirs"}

    shared = named("v1", "Namespace", "errors")
    adopt = [{"target": {"kind": "ConfigMap"}, "adopt": True}]
    desk.put(config_map("taken"), config_map("theirs", k="ours"), shared, options=adopt)
    assert reasons(desk.until_true("Degraded")) == ["OwnedByAnotherWork", *["AppliedManifestComplete"] * 2]
    assert "annotations" not in east.find(shared, None)["metadata"]
    assert east.find(config_map("theirs"), "errors")["data"] == {"k": "ours"}
    desk.delete()
    east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/errors.web"), "the removal")
    left = east.kube.api.items("/api/v1/namespaces/errors/configmaps")
    assert [(each["metadata"]["name"], each["data"]) for each in left] == [("taken", {"k": "first"})]


def test_definitions_go_first_and_containers_of_other_peoples_objects_stay(fleet):
    east, desk = fleet.east, fleet.desk("kinds")
    widget, spaces = (
        named("example.com/v1", "Widget", "w"),
        [named("v1", "Namespace", each) for each in ("kinds", "own")],
    )
    reader = named("rbac.authorization.k8s.io/v1", "ClusterRole", "reader")
    reader["rules"] = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    desk.put(widget, config_map("inside", "own"), reader, definition("Widget"), definition("Unused"), *spaces)
    assert holds(desk.until(lambda status: status["clusters"][0]["manifestConditions"]), "Applied")
    east.kube.api.create(named("example.com/v1", "Widget", "theirs", "kinds"))
    desk.delete()
    east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/kinds.web"), "the removal")

    def stays(manifest):
        found = east.find(manifest, "kinds")
        return found is not None and "deletionTimestamp" not in found["metadata"]

    everything = widget, reader, definition("Widget"), definition("Unused"), *spaces
    assert [each["metadata"]["name"] for each in everything if stays(each)] == ["widgets.example.com", "kinds"]


def test_a_team_has_only_what_the_members_admin_grants_it(fleet):
    east, desk = fleet.east, fleet.desk("team", team=True)
    east.kube.api.add_namespace("team")
    east.kube.api.add_crd(definition("Global", scope="Cluster"))
    desk.put(config_map("one"))
    status = desk.until_true("Degraded")
    assert reasons(status) == ["Forbidden"]
    assert "system:serviceaccount:team:default" in condition(status["clusters"][0], "Applied")["message"]

    east.kube.kubectl(
        "create", "rolebinding", "works", "--clusterrole=admin", "--serviceaccount=team:deployer", "-n=team"
    )
    east.kube.kubectl("annotate", "namespace", "team", "cluster-registry/service-account=deployer")
    desk.until_true("Applied")
    grab = named("rbac.authorization.k8s.io/v1", "RoleBinding", "grab")
    grab["roleRef"] = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    grab["subjects"] = [{"kind": "ServiceAccount", "name": "deployer", "namespace": "team"}]
    desk.put(config_map("one"), grab, named("example.com/v1", "Global", "g"))
    assert reasons(desk.until_true("Degraded")) == ["AppliedManifestComplete", "Forbidden", "NeedsAdmin"]
    desk.delete()
    east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/team.web"), "the removal")
    assert east.find(config_map("one"), "team") is None

    agents = fleet.desk(charts.NAMESPACE, team=True)
    agents.put(config_map("one"))
    assert condition(agents.until_true("Degraded")["clusters"][0], "Applied")["reason"] == "NeedsAdmin"


def test_a_cluster_may_take_only_the_works_of_teams(fleet):
    east, team, admin = fleet.east, fleet.desk("narrow", team=True), fleet.desk("narrow")
    east.kube.api.add_namespace("narrow")
    east.kube.kubectl(
        "create", "rolebinding", "w", "--clusterrole=edit", "--serviceaccount=narrow:default", "-n=narrow"
    )
    charts.install_agent_chart(east.kube, fleet.registry.url, {"features": {"work": WORK | {"adminWorks": False}}})
    try:
        admin.put(config_map("admins"), name="admins")
        team.put(secret("login", user="u", password="p"))
        team.until_true("Applied")
        team.put(secret("login", user="u"))
        team.until_true("Applied")
        assert list(east.find(secret("login"), "narrow")["data"]) == ["user"]
        assert reasons(admin.until_true("Degraded", "admins")) == ["Forbidden"]
        team.delete()
        east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/narrow.web"), "the removal")
    finally:
        charts.install_agent_chart(east.kube, fleet.registry.url, {"features": {"work": WORK}})


def test_any_text_arrives_as_it_was_written(fleet):
    desk, texts = fleet.desk("text"), config_map("texts", k="a\x85b \x7f \u2028 \ufeff \uffff \U0001f600")
    desk.put(texts)
    desk.until_true("Applied")
    assert fleet.east.find(texts, "text")["data"] == texts["data"]


def test_a_job_that_cleaned_up_after_itself_is_not_run_again(fleet):
    east, desk = fleet.east, fleet.desk("batch")
    once = job("once", ttlSecondsAfterFinished=0)
    desk.put(once)
    assert not holds(desk.until_true("Applied"), "Available")
    east.kube.api.delete(east.path(once, "batch"))
    desk.until_true("Available")
    assert east.find(once, "batch") is None


def test_the_command_applies_what_helm_prints(fleet, tmp_path):
    fleet.desk("helm", "east", "west")
    chart = tmp_path / "site"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: site\nversion: 1.0.0\n")
    hook = job("check")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "test"}
    (chart / "templates/all.yaml").write_text(yaml.safe_dump_all([config_map("page", "helm", l="en"), hook]))
    printed = charts.helm(fleet.east.kube, "template", chart).stdout
    settings = tmp_path / "work.yaml"
    settings.write_text(yaml.safe_dump({"overrides": [{"clusters": ["west"], "patch": replace("/data/l", "fr")}]}))
    command = "apply", "web", "-f", "-"

    done = fleet.registry.cli(*command, "-f", settings, "--wait", stdin=printed)
    assert done.stdout == "work helm/web created and available\n" and "left out Job 'check'" in done.stderr
    assert fleet.west.find(config_map("page"), "helm")["data"] == {"l": "fr"}


def test_an_agent_that_was_away_removes_exactly_what_it_is_told_to(fleet):
    west, desk = fleet.west, fleet.desk("away", "west")
    maps = {name: config_map(name) for name in ("kept", "dropped", "spared", "replaced", "deleted", "orphaned")}
    spare = [{"target": {"name": "spared"}, "orphan": True}]
    desk.put(maps["kept"], maps["dropped"], maps["spared"], maps["replaced"], options=spare)
    for name in ("deleted", "orphaned"):
        desk.put(maps[name], name=name)
    for name in ("web", "deleted", "orphaned"):
        desk.until_true("Applied", name)
    west.agent.stop()
    desk.put(maps["kept"], config_map("added"))
    desk.delete("deleted")
    desk.delete("orphaned", orphan=True)
    west.kube.api.delete(west.path(maps["replaced"], "away"))
    west.kube.api.create(config_map("replaced", "away"))
    west.agent.start()
    desk.until_true("Applied")
    west.until(lambda: sum("away." in each["metadata"]["name"] for each in west.kube.api.items(INVENTORIES)) == 1, "it")
    found = west.kube.api.items("/api/v1/namespaces/away/configmaps")
    assert {each["metadata"]["name"]: "labels" in each["metadata"] for each in found} == {
        "kept": True, "added": True, "spared": False, "replaced": False, "orphaned": False,
    }  # fmt: skip


def test_neither_an_older_registry_nor_leaving_deletes_anything(fleet, tmp_path):
    registry, west, desk = fleet.registry, fleet.west, fleet.desk("restore", "west")
    for name in ("web", "again"):
        desk.put(config_map(f"{name}-old"), name=name)
        desk.until_true("Applied", name)
    west.agent.stop()
    desk.delete("again")
    registry.kill()
    shutil.copytree(registry.data_dir, tmp_path / "older")
    registry.start(), west.agent.start()
    desk = fleet.desk("restore", "west")
    desk.put(config_map("web-old", v="2"), config_map("web-new"))
    for name in ("again", "unknown"):
        desk.put(config_map(f"{name}-new"), name=name)
    for name in ("web", "again", "unknown"):
        desk.until_true("Applied", name)

    registry.kill()
    shutil.rmtree(registry.data_dir)
    shutil.copytree(tmp_path / "older", registry.data_dir)
    registry.start()
    west.until(lambda: "older than the work" in west.agent.output(), "the old order to remove")
    west.until(lambda: not west.find(config_map("web-old"), "restore").get("data"), "the old spec")
    fleet.desk("restore", "west").put(config_map("marker"), name="marker")
    west.until(lambda: west.find(config_map("marker"), "restore"), "a later order")
    west.agent.stop()
    west.agent.leave()
    names = [each["metadata"]["name"] for each in west.kube.api.items("/api/v1/namespaces/restore/configmaps")]
    assert names == ["again-new", "marker", "unknown-new", "web-new", "web-old"]
