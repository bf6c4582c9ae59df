"""Works and job pools on two real clusters. The last two tests take the registry's data away, so order matters there.

Both run the Deployment controllers. East's agent has only what its chart grants, and the test ends its Jobs. West runs
the real Job controller, and the test ends its pods.
"""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing

import pytest
import yaml

from testbed import charts
from testbed.agent import AgentProcess
from testbed.http import checked
from testbed.processes import wait_until
from testbed.registry import RegistryProcess
from tests.cli.conftest import Command
from tests.delivery.harness import condition, holds
from tests.delivery.job_pools.harness import counts, pool_spec, template
from tests.delivery.manifests import config_map, definition, deployment, job, named, pod_spec, replace, secret
from tests.delivery.real_clusters import Fleet, Site, index_of, install_chart

INVENTORIES = "/apis/multicluster.x-k8s.io/v1alpha1/appliedworks"
IN_CHARTS_NAMESPACE = [f"--namespace={charts.NAMESPACE}"]


@pytest.fixture(scope="module")
def fleet(new_clusters, tmp_path_factory):
    with ExitStack() as stack:
        registry = stack.enter_context(RegistryProcess(tmp_path_factory.mktemp("delivery")))
        east, west = new_clusters(2)
        sites = []
        for name, kube, kubeconfig, flags, controller in (
            (
                "east",
                east,
                install_chart(east, registry, admin_works=True),
                IN_CHARTS_NAMESPACE,
                "clusterrole-aggregation",
            ),
            ("west", west, west.kubeconfig, [], "job"),
        ):
            kube.start_controllers("deployment", "replicaset", "namespace", controller)
            kube.api.add_node("node", {"cpu": "3"})
            token = registry.join_token(autoApprove=True, labels={"site": name})
            agent = AgentProcess(registry.url, kubeconfig, join_token=token, name=name, enable=["work"], flags=flags)
            sites.append(Site(kube, stack.enter_context(agent)))
        for name in ("east", "west"):
            registry.wait_for_cluster(name, health="Ready")
        yield Fleet(registry, *sites)


def reasons(status):
    return [condition(each, "Applied")["reason"] for each in status["clusters"][0]["manifestConditions"]]


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_a_protected_work_with_values_follows_the_work_that_defines_its_kind(fleet):
    east, works_api, http = fleet.east, fleet.works_api("ordered"), fleet.registry.http
    gauge = named("example.com/v1", "Gauge", "of-${cluster.name}", spec={"rack": "${cluster.labels.rack}: ${HOME}"})
    path = "/apis/example.com/v1/namespaces/ordered/gauges/of-east"

    def label(rack):
        checked(http.patch("/v1/clusters/east", json={"labels": {"rack": rack}}))

    label("7")
    works_api.put(gauge, substitute=True, dependsOn=["kinds"], protect=True)
    works_api.put(definition("Gauge"), name="kinds")
    works_api.until_true("Available")
    made = east.kube.api.get(path)
    assert made["spec"] == {"rack": "7: ${HOME}"}

    label(None)
    [status] = works_api.until_reason("Applied", "AppliedWorkFailed")["clusters"]
    assert "cluster east has no label rack" in condition(status, "Applied")["message"]
    assert east.kube.api.get(path) == made
    label("8")
    east.until(lambda: east.kube.api.get(path)["spec"]["rack"] == "8: ${HOME}", "the new value")

    works_api.delete("kinds"), works_api.delete()
    works_api.until_reason("Progressing", "AwaitingConfirmation")
    assert east.kube.api.get(path)["metadata"]["uid"] == made["metadata"]["uid"]
    checked(http.post(f"{works_api.root}/works/web:confirm-removals"))
    east.until(lambda: http.get(f"{works_api.root}/works/kinds").status_code == 404, "both works to go")
    assert east.find(definition("Gauge"), "") is None


def test_shares_and_overrides_arrive_and_a_move_is_made_before_it_is_broken(fleet):
    east, west, works_api, web = fleet.east, fleet.west, fleet.works_api("shop"), deployment("web")
    works_api.divide(east=2, west=1)
    works_api.put(
        web,
        overrides=[{"labelSelector": "site=west", "images": [{"to": "mirror.example"}]}],
        options=[{"feedback": [{"name": "ready", "jsonPath": ".status.readyReplicas", "type": "Integer"}]}],
    )
    assert not holds(works_api.until_true("Applied"), "Available")
    pods = east.start_pods("shop", 2) + west.start_pods("shop", 1)
    images = [pod["spec"]["containers"][0]["image"] for pod in pods]
    assert images == ["nginx:1.27", "nginx:1.27", "mirror.example/library/nginx:1.27"]
    assert pods[0]["metadata"]["labels"]["cluster-registry/placement"] == "web"
    status = works_api.until_true("Available")
    assert (status["summary"]["readyReplicas"], status["summary"]["replicas"]) == (3, 3)
    [manifest] = status["clusters"][0]["manifestConditions"]
    assert manifest["feedback"] == [{"name": "ready", "type": "Integer", "value": 2}]
    assert manifest["identifier"] == {
        "ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments",
        "namespace": "shop", "name": "web",
    }  # fmt: skip

    works_api.divide(west=3)
    works_api.until(lambda status: status["clusters"][1]["replicas"] == 3 and holds(status["clusters"][1], "Applied"))
    assert east.find(web, "shop")["spec"]["replicas"] == 2
    west.start_pods("shop", 3)
    works_api.until(lambda status: [each["cluster"] for each in status["clusters"]] == ["west"])
    assert east.find(web, "shop") is None and east.kube.api.find(f"{INVENTORIES}/shop.web") is None


def test_a_preempted_job_is_deleted_and_later_made_again_under_its_name(fleet):
    west, http, root = fleet.west, fleet.registry.http, "/v1/namespaces/spot"
    checked(http.put(f"{root}/placements/batch", json={"clusters": ["west"], "preemptible": True}))
    checked(http.put(f"{root}/job-pools/sweep", json=pool_spec(3)))
    before = [each["metadata"] for each in west.running("spot", 3)]

    urgent = {"clusters": ["west"], "replicas": 2, "requests": {"cpu": "1"}, "priority": 1}
    assert checked(http.put(f"{root}/placements/urgent", json=urgent)).json()["status"]["satisfied"]
    west.running("spot", 1)
    checked(http.delete(f"{root}/placements/urgent"))
    after = [each["metadata"] for each in west.running("spot", 3)]

    assert [each["name"] for each in after] == [each["name"] for each in before]
    assert sum(old["uid"] == new["uid"] for old, new in zip(before, after, strict=True)) == 1
    status = fleet.until("spot", lambda status: status["starting"] == 3)
    assert (status["failed"], status["retried"]) == (0, 0)
    checked(http.delete(f"{root}/job-pools/sweep"))
    west.until(lambda: not west.jobs("spot"), "the Jobs to go")


def test_a_custom_kind_that_is_not_ready_is_not_available_and_a_move_waits_for_it(fleet):
    east, west, works_api = fleet.east, fleet.west, fleet.works_api("custom")
    app = named("example.com/v1", "Engine", "web", spec={"replicas": 4})

    def report(site, ready):
        conditions = [{"type": "Ready", "status": str(bool(ready)), "reason": "Warming"}]
        site.until(lambda: site.find(definition("Engine"), None) and site.kube.api.find(path), "the Engine")
        site.kube.api.patch(path, {"status": {"readyReplicas": ready, "conditions": conditions}})

    path = "/apis/example.com/v1/namespaces/custom/engines/web"
    works_api.put(definition("Engine"), app)
    report(east, 0)
    assert not holds(
        works_api.until(lambda status: "0 of 4 ready; Ready is False: Warming" in str(status)), "Available"
    )
    report(east, 4)
    works_api.until_true("Available")

    works_api.place(clusters=["west"])
    report(west, 0)
    status = works_api.until(lambda status: "Ready is False" in str(status))
    assert [each["state"] for each in status["clusters"]] == ["Leaving", "Updated"] and east.kube.api.find(path)
    report(west, 4)
    works_api.until(lambda status: [each["cluster"] for each in status["clusters"]] == ["west"])
    assert east.kube.api.find(path) is None


def test_drift_is_corrected_and_what_others_own_is_left(fleet):
    east, works_api = fleet.east, fleet.works_api("drift")
    web, settings, seed = deployment("web", replicas=2), config_map("settings", k="ours"), config_map("seed", k="first")
    space, once = named("v1", "Namespace", "drift"), job("once")
    options = [
        {"target": {"kind": "Deployment"}, "ignoreFields": ["/spec/replicas", "/spec/paused"]},
        {"target": {"name": "seed"}, "createOnly": True},
    ]
    works_api.put(web, settings, seed, once, space, options=options)
    works_api.until_true("Applied")
    east.kube.kubectl("scale", "deployment/web", "--replicas=7", "--namespace=drift")
    east.kube.api.patch(east.path(space, None), {"metadata": {"labels": {"theirs": "kept"}}})
    east.kube.api.patch(east.path(seed, "drift"), {"data": {"k": "theirs"}})
    east.kube.api.patch(east.path(settings, "drift"), {"data": {"k": "drifted", "extra": "theirs"}})
    east.until(lambda: east.find(settings, "drift")["data"] == {"k": "ours", "extra": "theirs"}, "the correction")
    east.kube.api.delete(east.path(settings, "drift"))
    east.until(lambda: east.find(settings, "drift"), "the object to be made again")

    works_api.put(deployment("web", "nginx:2", replicas=2), settings, seed, once, space, options=options)
    works_api.until_true("Applied")
    spec = east.find(web, "drift")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (7, "nginx:2")
    assert east.find(seed, "drift")["data"] == {"k": "theirs"}
    assert east.find(space, None)["metadata"]["labels"]["theirs"] == "kept"


def test_a_manifest_that_fails_is_named_and_the_rest_proceed(fleet):
    east, works_api = fleet.east, fleet.works_api("errors")
    works_api.put(config_map("taken", k="first"), name="first")
    works_api.put(job("once"))
    works_api.until_true("Applied", "first"), works_api.until_true("Applied")
    uid = east.find(job("once"), "errors")["metadata"]["uid"]
    east.kube.api.create(config_map("theirs", "errors", k="theirs"))
    broken = secret("broken") | {"data": {"password": 31415926}}
    unserved = named("example.com/v1", "Unheard", "x")
    works_api.put(
        job("once", "busybox:2"), config_map("taken"), config_map("theirs"), unserved, broken, config_map("fine")
    )
    status = works_api.until_true("Degraded")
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
    works_api.put(config_map("taken"), config_map("theirs", k="ours"), shared, options=adopt)
    assert reasons(works_api.until_true("Degraded")) == ["OwnedByAnotherWork", *["AppliedManifestComplete"] * 2]
    assert "annotations" not in east.find(shared, None)["metadata"]
    assert east.find(config_map("theirs"), "errors")["data"] == {"k": "ours"}
    works_api.delete()
    east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/errors.web"), "the removal")
    left = east.kube.api.items("/api/v1/namespaces/errors/configmaps")
    assert [(each["metadata"]["name"], each["data"]) for each in left] == [("taken", {"k": "first"})]


def test_what_only_the_cluster_may_set_is_not_fought_over(fleet):
    east, works_api, web = fleet.east, fleet.works_api("printed"), deployment("web", replicas=0)
    web["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": "7"}
    selectors = [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]
    role = named("rbac.authorization.k8s.io/v1", "ClusterRole", "gathered", rules=[])
    works_api.put(web, role | {"aggregationRule": {"clusterRoleSelectors": selectors}})
    works_api.until_true("Available")
    east.until(lambda: east.find(role, None).get("rules"), "the rules to be gathered")
    works_api.put(*works_api.get()["spec"]["manifests"], config_map("marker"))
    works_api.until_true("Applied")
    for manifest, field in ((web, "revision"), (role, "f:rules")):
        managers = east.find(manifest, "printed")["metadata"]["managedFields"]
        assert [each["manager"] for each in managers if field in json.dumps(each["fieldsV1"])] in (
            ["kube-controller-manager"],
            ["clusterrole-aggregation-controller"],
        )


def test_each_way_of_saying_immutable_is_known(fleet):
    def manifests(number):
        return (
            named("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=number),
            named("storage.k8s.io/v1", "StorageClass", "fast", provisioner=f"example.com/v{number}"),
            deployment("db", kind="StatefulSet", podManagementPolicy=("OrderedReady", "Parallel")[number]),
            named("v1", "Pod", "one", spec=pod_spec(hostname=f"host-{number}")),
        )

    works_api = fleet.works_api("fixed")
    works_api.put(*manifests(0))
    works_api.until_true("Applied")
    works_api.put(*manifests(1))
    assert reasons(works_api.until_true("Degraded")) == ["ImmutableField"] * 4


def test_definitions_go_first_and_containers_of_other_peoples_objects_stay(fleet):
    east, works_api = fleet.east, fleet.works_api("kinds")
    widget, spaces = (
        named("example.com/v1", "Widget", "w"),
        [named("v1", "Namespace", each) for each in ("kinds", "own")],
    )
    reader = named("rbac.authorization.k8s.io/v1", "ClusterRole", "reader")
    reader["rules"] = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    works_api.put(widget, config_map("inside", "own"), reader, definition("Widget"), definition("Unused"), *spaces)
    assert holds(works_api.until(lambda status: status["clusters"][0]["manifestConditions"]), "Applied")
    east.kube.api.create(named("example.com/v1", "Widget", "theirs", "kinds"))
    works_api.delete()
    east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/kinds.web"), "the removal")

    def stays(manifest):
        found = east.find(manifest, "kinds")
        return found is not None and "deletionTimestamp" not in found["metadata"]

    everything = widget, reader, definition("Widget"), definition("Unused"), *spaces
    assert [each["metadata"]["name"] for each in everything if stays(each)] == ["widgets.example.com", "kinds"]


def test_a_team_has_only_what_the_members_admin_grants_it(fleet):
    east, works_api = fleet.east, fleet.works_api("team", team=True)
    east.kube.api.add_namespace("team")
    east.kube.api.add_crd(definition("Global", scope="Cluster"))
    works_api.put(config_map("one"))
    status = works_api.until_true("Degraded")
    assert reasons(status) == ["Forbidden"]
    assert "system:serviceaccount:team:default" in condition(status["clusters"][0], "Applied")["message"]

    east.kube.kubectl(
        "create", "rolebinding", "works", "--clusterrole=admin", "--serviceaccount=team:deployer", "-n=team"
    )
    east.kube.kubectl("annotate", "namespace", "team", "cluster-registry/service-account=deployer")
    works_api.until_true("Applied")
    grab = named("rbac.authorization.k8s.io/v1", "RoleBinding", "grab")
    grab["roleRef"] = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    grab["subjects"] = [{"kind": "ServiceAccount", "name": "deployer", "namespace": "team"}]
    works_api.put(config_map("one"), grab, named("example.com/v1", "Global", "g"))
    assert reasons(works_api.until_true("Degraded")) == ["AppliedManifestComplete", "Forbidden", "NeedsAdmin"]
    works_api.delete()
    east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/team.web"), "the removal")
    assert east.find(config_map("one"), "team") is None

    agents = fleet.works_api(charts.NAMESPACE, team=True)
    agents.put(config_map("one"))
    assert condition(agents.until_true("Degraded")["clusters"][0], "Applied")["reason"] == "NeedsAdmin"


def test_any_text_arrives_as_it_was_written(fleet):
    works_api, texts = fleet.works_api("text"), config_map("texts", k="a\x85b \x7f \u2028 \ufeff \uffff \U0001f600")
    works_api.put(texts)
    works_api.until_true("Applied")
    assert fleet.east.find(texts, "text")["data"] == texts["data"]


def test_a_job_that_cleaned_up_after_itself_is_not_run_again(fleet):
    east, works_api = fleet.east, fleet.works_api("batch")
    once = job("once", ttlSecondsAfterFinished=0)
    works_api.put(once)
    assert not holds(works_api.until_true("Applied"), "Available")
    east.end(east.find(once, "batch"))
    east.until(lambda: east.find(once, "batch")["spec"]["ttlSecondsAfterFinished"] == 0, "its own time to live")
    east.kube.api.delete(east.path(once, "batch"))
    works_api.until(lambda status: "cleaned up" in str(status) and holds(status, "Available"))
    assert east.find(once, "batch") is None


def test_the_command_applies_what_helm_prints(fleet, tmp_path):
    fleet.works_api("helm", "east", "west")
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


def test_an_agent_that_was_unavailable_removes_exactly_what_it_is_told_to(fleet):
    west, works_api = fleet.west, fleet.works_api("away", "west")
    maps = {name: config_map(name) for name in ("kept", "dropped", "spared", "replaced", "deleted", "orphaned")}
    spare = [{"target": {"name": "spared"}, "orphan": True}]
    works_api.put(maps["kept"], maps["dropped"], maps["spared"], maps["replaced"], options=spare)
    for name in ("deleted", "orphaned"):
        works_api.put(maps[name], name=name)
    for name in ("web", "deleted", "orphaned"):
        works_api.until_true("Applied", name)
    west.agent.stop()
    works_api.put(maps["kept"], config_map("added"))
    works_api.delete("deleted")
    works_api.delete("orphaned", orphan=True)
    west.kube.api.delete(west.path(maps["replaced"], "away"))
    west.kube.api.create(config_map("replaced", "away"))
    west.agent.start()
    works_api.until_true("Applied")
    west.until(lambda: sum("away." in each["metadata"]["name"] for each in west.kube.api.items(INVENTORIES)) == 1, "it")
    found = west.kube.api.items("/api/v1/namespaces/away/configmaps")
    assert {each["metadata"]["name"]: "labels" in each["metadata"] for each in found} == {
        "kept": True, "added": True, "spared": False, "replaced": False, "orphaned": False,
    }  # fmt: skip


def test_an_admin_runs_watches_and_cancels_pools_from_the_command_line(fleet, tmp_path, capsys, monkeypatch):
    west, command = fleet.west, Command(capsys, monkeypatch)
    for name, value in fleet.registry.cli_env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CLUSTER_REGISTRY_CONTEXTS_FILE", str(tmp_path / "contexts.yaml"))

    def cli(*arguments, **options):
        return command("job-pools", *arguments, "-n", "ops", **options)

    fleet.place("ops", "west")
    printed = west.kube.kubectl("create", "job", "x", "--image=solver:1", "--dry-run=client", "-o", "yaml").stdout
    job = yaml.safe_load(printed)
    job["spec"]["ttlSecondsAfterFinished"] = 3600
    file = tmp_path / "job.yaml"
    file.write_text(yaml.safe_dump(job))
    assert "2 pending" in cli("run", "sweep", "-f", file, "--placement=batch", "--count=2").out
    assert "ttlSecondsAfterFinished" not in west.running("ops", 2)[0]["spec"]
    for pod in west.pods("ops", 2):
        west.end_pod(pod)
    assert cli("wait", "sweep").out == "job pool ops/sweep is Succeeded: 2 succeeded\n"
    wait_until(
        lambda: [each["spec"].get("ttlSecondsAfterFinished") for each in west.jobs("ops")] == [3600] * 2,
        "the finished Jobs to be left to expire",
    )

    cli("run", "more", "-f", "-", stdin=json.dumps(pool_spec(50)))
    west.running("ops", 5)
    cli("cancel", "more")
    assert "Cancelled: 50 cancelled" in cli("wait", "more", code=1).err
    assert len(west.jobs("ops")) == 2


@pytest.fixture(scope="class")
def no_admin_works(fleet):
    fleet.set_admin_works(False)
    yield
    fleet.set_admin_works(True)


@pytest.mark.usefixtures("no_admin_works")
class TestWithOnlyThePermissionsForTeams:
    def test_a_cluster_may_take_only_the_works_of_teams(self, fleet):
        east, team, admin = fleet.east, fleet.works_api("narrow", team=True), fleet.works_api("narrow")
        east.kube.api.add_namespace("narrow")
        east.kube.kubectl(
            "create", "rolebinding", "w", "--clusterrole=edit", "--serviceaccount=narrow:default", "-n=narrow"
        )
        admin.put(config_map("admins"), name="admins")
        team.put(secret("login", user="u", password="p"))
        team.until_true("Applied")
        team.put(secret("login", user="u"))
        team.until_true("Applied")
        assert list(east.find(secret("login"), "narrow")["data"]) == ["user"]
        refused = admin.until_true("Degraded", "admins")
        assert reasons(refused) == ["Forbidden"]
        assert "adminWorks=true" in condition(refused["clusters"][0], "Applied")["message"]
        team.delete()
        east.until(lambda: not east.kube.api.find(f"{INVENTORIES}/narrow.web"), "the removal")

    def test_a_teams_pool_runs_each_index_once_across_a_redirect_and_restarts(self, fleet):
        east, west = fleet.east, fleet.west
        for site in (east, west):
            site.kube.api.add_namespace("lab")
        job = template({"cpu": "1"})
        job["spec"]["template"]["spec"]["initContainers"] = [{"name": "fetch", "image": "fetcher:1"}]
        fleet.place("lab", "east")
        fleet.put_as_team("lab", pool_spec(8, template=job, retries=1))
        refused = fleet.until("lab", lambda status: status["reason"] == "JobsRefused")
        assert "system:serviceaccount:lab:default" in refused["clusters"][0]["problem"]
        assert (counts(refused), east.jobs("lab")) == ((8, 0, 0, 0), [])

        for site in (east, west):
            site.admit_team("lab")
        first, second, third = east.running("lab", 3)
        fleet.place("lab", "west")
        pods = west.pods("lab", 3)
        for pod in pods:
            for container in pod["spec"]["initContainers"] + pod["spec"]["containers"]:
                assert container["env"][0] == {"name": "JOB_INDEX", "value": str(index_of(pod))}

        binding = {"metadata": {"name": pods[0]["metadata"]["name"]}, "target": {"name": "node"}}
        checked(
            west.kube.api.http.post(f"/api/v1/namespaces/lab/pods/{binding['metadata']['name']}/binding", json=binding)
        )
        wait_until(
            lambda: fleet.registry.cluster("west")["resources"]["available"]["cpu"] == "2", "the pod to be reported"
        )
        fleet.until("lab", lambda status: (counts(status), status["starting"]) == ((8, 0, 0, 0), 6))
        for pod in pods:
            west.kube.api.set_status(f"/api/v1/namespaces/lab/pods/{pod['metadata']['name']}", {"phase": "Running"})
        fleet.until("lab", lambda status: counts(status) == (5, 3, 0, 0))

        fleet.registry.kill()
        east.end(first)
        east.end(second, failed=True)
        east.kube.api.delete(east.job_path(third))
        east.agent.stop()
        assert len(east.jobs("lab")) == 2
        east.agent.start()
        fleet.registry.start()
        status = fleet.until("lab", lambda status: counts(status) == (3, 3, 1, 1))
        assert (status["failedIndexes"], status["retried"]) == ("2", 1)

        for pod in pods:
            west.end_pod(pod)
        fleet.until("lab", lambda status: (counts(status), status["starting"]) == ((3, 0, 4, 1), 3))
        for pod in west.pods("lab", 3):
            west.end_pod(pod)
        status = fleet.until("lab", lambda status: status["phase"] == "Failed")
        assert [counts(each) for each in status["clusters"]] == [(0, 0, 1, 1), (0, 0, 6, 0)]
        ran_in_west = west.kube.api.items("/api/v1/namespaces/lab/pods")
        assert Counter(map(index_of, ran_in_west)) == Counter([1, 3, 4, 5, 6, 7])
        wait_until(lambda: not east.jobs("lab") and not west.jobs("lab"), "the finished Jobs to be deleted")

    def test_deleting_a_pool_deletes_its_jobs_and_a_registry_that_forgot_it_deletes_nothing(self, fleet, tmp_path):
        east, registry = fleet.east, fleet.registry
        for namespace in ("gone", "forgotten"):
            east.kube.api.add_namespace(namespace)
            east.admit_team(namespace)
            fleet.place(namespace, "east")
        database, before_any_pool = registry.data_dir / "registry.db", tmp_path / "backup.db"
        copy_database(database, before_any_pool)
        fleet.put_as_team("forgotten", pool_spec(2, template=template()))
        finished, _ = east.running("forgotten", 2)

        registry.stop()
        copy_database(before_any_pool, database)
        east.end(finished)
        registry.start()
        assert registry.http.get("/v1/namespaces/forgotten/job-pools").json()["items"] == []

        fleet.put_as_team("gone", pool_spec(2, template=template()))
        east.running("gone", 2)
        checked(registry.http.delete("/v1/namespaces/gone/job-pools/sweep"))
        east.agent.wait_until(lambda: not east.jobs("gone"), "the deleted pool's Jobs to go")
        assert len(east.jobs("forgotten")) == 2


def test_neither_an_older_registry_nor_leaving_deletes_anything(fleet, tmp_path):
    registry, west, works_api = fleet.registry, fleet.west, fleet.works_api("restore", "west")
    for name in ("web", "again"):
        works_api.put(config_map(f"{name}-old"), name=name)
        works_api.until_true("Applied", name)
    west.agent.stop()
    works_api.delete("again")
    database, older = registry.data_dir / "registry.db", tmp_path / "older.db"
    copy_database(database, older)
    west.agent.start()
    works_api.put(config_map("web-old", v="2"), config_map("web-new"))
    for name in ("again", "unknown"):
        works_api.put(config_map(f"{name}-new"), name=name)
    for name in ("web", "again", "unknown"):
        works_api.until_true("Applied", name)

    registry.kill()
    copy_database(older, database)
    registry.start()
    west.until(lambda: "older than the work" in west.agent.output(), "the old order to remove")
    west.until(lambda: not west.find(config_map("web-old"), "restore").get("data"), "the old spec")
    fleet.works_api("restore", "west").put(config_map("marker"), name="marker")
    west.until(lambda: west.find(config_map("marker"), "restore"), "a later order")
    west.agent.stop()
    west.agent.leave()
    names = [each["metadata"]["name"] for each in west.kube.api.items("/api/v1/namespaces/restore/configmaps")]
    assert names == ["again-new", "marker", "unknown-new", "web-new", "web-old"]


def test_an_empty_registry_deletes_nothing(fleet):
    registry, kube = fleet.registry, fleet.east.kube

    def start_pool(name, job):
        checked(
            works_api.http.put(f"{works_api.root}/job-pools/{name}", json=pool_spec(1, placement="web", template=job))
        )

    def running_jobs(count):
        jobs = fleet.east.running("empty", count)
        return {job["metadata"]["name"].partition("-")[0]: job["metadata"]["uid"] for job in jobs}

    works_api = fleet.works_api("empty")
    works_api.put(config_map("kept"))
    start_pool("nameless", {"spec": template()["spec"]})
    start_pool("usual", template(parallelism=1, completions=1) | {"metadata": {"generateName": "run-"}})
    works_api.until_true("Applied")
    jobs = running_jobs(2)
    registry.kill()
    fleet.east.agent.stop()
    shutil.rmtree(registry.data_dir)
    registry.start()

    options = {"join_token": registry.join_token(autoApprove=True), "enable": ["work"], "flags": IN_CHARTS_NAMESPACE}
    with AgentProcess(registry.url, kube.kubeconfig, name="east", **options) as fleet.east.agent:
        registry.wait_for_cluster("east", health="Ready")
        works_api = fleet.works_api("empty")
        works_api.put(config_map("marker"), named("v1", "Namespace", "empty"), name="marker")
        start_pool("marker", template())
        made, found = works_api.until_true("Applied", "marker")["clusters"][0]["manifestConditions"]
        assert jobs.items() < running_jobs(3).items()
    maps = kube.api.items("/api/v1/namespaces/empty/configmaps")
    assert [each["metadata"]["name"] for each in maps] == ["kept", "marker"]
    assert kube.api.find(f"{INVENTORIES}/empty.web")
    assert not condition(made, "Applied")["message"] and "used as it is" in condition(found, "Applied")["message"]
