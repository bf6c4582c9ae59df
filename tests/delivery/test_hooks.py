"""Hooks, sync waves and readyWhen, on a real API server. The test plays the Job and Deployment controllers."""

import pytest

from claims_agent import metrics
from claims_agent.work import hooks
from claims_agent.work.applied_work import AppliedWorkStore
from registry.schema.work_protocol import WantedObject
from tests.delivery.cluster_works import ClusterWork
from tests.delivery.manifests import argo, config_map, definition, deployment, helm, job, named, pod_spec, secret
from tests.delivery.real_clusters import THEN, Site

APPLIED_WORKS = "/apis/multicluster.x-k8s.io/v1alpha1/appliedworks"


@pytest.fixture(scope="module")
def cluster(new_clusters):
    return new_clusters(1)[0]


@pytest.fixture
def work(cluster, request):
    namespace = request.node.name.removeprefix("test_").replace("_", "-")[:40].strip("-")
    cluster.api.add_namespace(namespace)
    return ClusterWork(cluster, namespace)


def end(work, manifest, *, failed=False):
    work.api.set_status(work.path(manifest), {"active": 0, "ready": 0})
    Site(work.kube, None).end(work.find(manifest), failed=failed)
    return work.reconcile()


def run_pod(work, manifest):
    work.api.set_status(work.path(manifest), {"startTime": THEN, "active": 1, "ready": 1})


def uid(work, manifest):
    return (found := work.find(manifest)) and found["metadata"]["uid"]


def present(work, *manifests):
    return [each["metadata"]["name"] for each in manifests if work.find(each)]


def version(work):
    return work.find(config_map("page"))["data"]["v"]


def done(status):
    assert (status.applied.reason, status.available.status) == ("AppliedWorkComplete", "True"), status
    return status


def test_a_chart_is_installed_and_upgraded_in_helms_order(work):
    account = helm(named("v1", "ServiceAccount", "setup"), "pre-install,pre-upgrade", -5, "hook-succeeded")
    password = helm(secret("password", value="1"), "pre-install", -5)
    test = helm(job("test"), "test")

    def chart(number):
        migrate = helm(job("migrate", f"busybox:{number}"), "pre-install, Pre-Upgrade")
        check = helm(job("check", f"busybox:{number}"), "post-install,post-upgrade", 1, "hook-succeeded")
        return migrate, check, deployment("web", f"nginx:{number}"), config_map(f"page-{number}")

    migrate, check, web, page = first = chart(1)
    everything = account, password, test, *first
    status = work.put(*everything, share=1)
    assert present(work, *everything) == ["setup", "password", "migrate"]
    assert (status.applied.status, status.applied.reason, status.degraded.holds) == ("Unknown", "Pending", False)
    assert status.applied.message.endswith("waiting for the pre-install hook Job migrate")
    assert status.available.message.startswith("Job migrate: the pre-install hook has not finished")
    run_pod(work, migrate)
    started = uid(work, migrate)
    assert not work.restart().available.holds
    assert (uid(work, migrate), work.find(web)) == (started, None)

    end(work, migrate)
    assert present(work, *everything) == ["password", "migrate", "check", "web", "page-1"]
    work.set_ready(web, 1)
    assert not work.reconcile().available.holds
    assert len(done(end(work, check)).objects) == len(everything)

    # None of these is a new generation.
    work.delete(migrate)
    for again in (work.reconcile, work.restart, lambda: work.reshare(2)):
        assert again().applied.holds
        assert present(work, *everything) == ["password", "web", "page-1"]
    work.set_ready(web, 2)

    kept = uid(work, password)
    status = work.put(account, password, test, *chart(2), share=2)
    assert (status.replicas, status.ready_replicas) == (2, 2)
    assert present(work, *everything, chart(2)[3]) == ["setup", "password", "migrate", "web", "page-1"]
    for share, replicas in ((3, 3), (1, 3), (2, 3)):
        work.reshare(share)
        assert work.replicas(web) == replicas
    assert work.find(web)["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx:1"
    assert not any(each.applied.message for each in end(work, migrate).objects)  # It is not taken for drift.
    assert work.replicas(web) == 2
    work.set_ready(web, 2)
    done(end(work, check))
    assert (uid(work, password), work.find(page)) == (kept, None)

    ended = uid(work, migrate)
    work.put(account, password, test, *chart(3), share=2)
    assert uid(work, migrate) != ended
    assert work.find(migrate)["spec"]["template"]["spec"]["containers"][0]["image"] == "busybox:3"
    work.remove()
    assert present(work, *everything) == []


def test_hooks_of_one_weight_go_by_name_and_then_kind(work):
    given = [job("b"), config_map("c"), config_map("b"), job("z"), config_map("a")]
    manifests = [helm(each, "pre-install", -1 if each == job("z") else "heavy") for each in given]
    work.put(*manifests)
    assert present(work, *manifests) == ["z"]
    end(work, job("z"))
    assert [bool(work.find(each)) for each in given] == [True, False, True, True, True]


def test_a_failed_hook_keeps_the_old_version_and_its_cause(work):
    role = helm(config_map("role"), "pre-upgrade", -1, "hook-succeeded")
    migrate = helm(job("migrate", ttlSecondsAfterFinished=0), "pre-upgrade", policy="hook-failed")
    undo = helm(job("undo"), "pre-rollback")
    done(work.put(config_map("page", v="1"), role, migrate, undo))
    good, failures = (
        work.generation,
        metrics.REGISTRY.get_sample_value("claims_agent_hooks_total", {"result": "failed"}),
    )

    work.put(config_map("page", v="2"), role, migrate, undo)
    live = work.find(migrate)
    assert live["spec"]["ttlSecondsAfterFinished"] > 0
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "migrate", "uid": live["metadata"]["uid"]}
    metadata = {"name": "pod", "labels": live["spec"]["selector"]["matchLabels"], "ownerReferences": [owner]}
    work.create(pod := named("v1", "Pod", "pod", spec=pod_spec()) | {"metadata": metadata})
    state = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}}
    container = {"name": "main", "image": "x", "imageID": "", "ready": False, "restartCount": 2} | state
    work.api.set_status(work.path(pod), {"phase": "Running", "containerStatuses": [container]})
    assert not work.reconcile().degraded.holds
    work.delete(pod)  # As the Job controller does when it gives up.

    for status in (end(work, migrate, failed=True), work.restart(), work.reshare(None)):
        assert (status.applied.status, status.degraded.status) == ("False", "True")
        assert status.degraded.message.startswith("Job migrate: the pre-upgrade hook failed: BackoffLimitExceeded")
        assert "exit code 3" in status.degraded.message
        assert (version(work), present(work, role, migrate)) == ("1", [])
    assert metrics.REGISTRY.get_sample_value("claims_agent_hooks_total", {"result": "failed"}) == failures + 1

    work.put(config_map("page", v="1"), role, migrate, undo, restores=good)
    assert present(work, role, migrate, undo) == ["undo"]
    done(end(work, undo))
    ended = uid(work, undo)
    done(work.put(config_map("page", v="1"), role, migrate, undo, restores=good))  # It has nothing to undo.
    assert uid(work, undo) == ended

    work.put(config_map("page", v="3"), role, migrate)
    work.delete(migrate)
    assert "deleted before it was seen to end" in work.reconcile().degraded.message
    assert version(work) == "1"


def test_an_install_that_failed_is_installed_by_the_next_generation(work):
    before, after = helm(job("before", ttlSecondsAfterFinished=5), "pre-install"), helm(job("after"), "post-install")
    work.put(config_map("page", v="1"), before, after)
    end(work, before, failed=True)
    work.put(config_map("page", v="2"), before, after)
    assert present(work, config_map("page"), before, after) == ["before"]
    end(work, before)
    assert work.find(before)["spec"]["ttlSecondsAfterFinished"] == 5
    assert end(work, after, failed=True).degraded.holds
    ran = uid(work, before)

    work.put(config_map("page", v="3"), before, after)

    done(end(work, after))
    assert (version(work), uid(work, before)) == ("3", ran)


def test_an_agent_that_stops_just_after_creating_a_hook_does_not_run_it_twice(work, monkeypatch):
    migrate, save = helm(job("migrate"), "pre-install"), AppliedWorkStore.save

    def save_until_created(store, applied_work):
        if work.find(migrate):
            raise SystemExit
        save(store, applied_work)

    monkeypatch.setattr(AppliedWorkStore, "save", save_until_created)
    with pytest.raises(SystemExit):
        work.put(config_map("page"), migrate)
    monkeypatch.undo()
    started = uid(work, migrate)

    work.restart()

    done(end(work, migrate))
    assert uid(work, migrate) == started


def test_a_newer_generation_lets_a_running_hook_finish_for_a_while(work, monkeypatch):
    migrate = helm(job("migrate"), "pre-install,pre-upgrade")
    work.put(config_map("page", v="1"), migrate)
    run_pod(work, migrate)
    started = uid(work, migrate)

    status = work.put(config_map("page", v="2"), migrate)
    assert "waiting for the hook Job migrate of an earlier generation" in status.applied.message
    assert uid(work, migrate) == started
    end(work, migrate)
    assert uid(work, migrate) != started

    run_pod(work, migrate)
    monkeypatch.setattr(hooks, "_PATIENCE_SECONDS", -60)
    done(work.put(config_map("page", v="3")))
    assert not work.find(migrate)


def test_what_an_agent_of_0_1_0_applied_runs_no_hook_until_the_next_generation(work):
    migrate, gone = helm(job("migrate"), "pre-install,pre-upgrade"), helm(job("gone"), "post-upgrade")
    manifests = argo(deployment("web"), wave=-1), config_map("page", v="1"), migrate, gone
    work.put(*manifests)
    end(work, migrate, failed=True)
    # That agent records the generation's time, and nothing about hooks.
    work.api.patch(
        f"{APPLIED_WORKS}/{work.namespace}.web", {"metadata": {"annotations": {"cluster-registry/release": None}}}
    )
    ran = uid(work, migrate)

    for status in (work.restart(), work.reshare(2)):
        assert (uid(work, migrate), work.find(gone), version(work)) == (ran, None, "1")
        assert status.applied.holds
        assert "Job migrate: BackoffLimitExceeded" in status.degraded.message

    # It also records a generation whose hook it could not replace.
    newer = helm(job("migrate", "busybox:2"), "pre-upgrade")
    store = {"cluster-registry/written-at": str(work.next_time)}
    work.api.patch(f"{APPLIED_WORKS}/{work.namespace}.web", {"metadata": {"annotations": store}})
    assert "the hook did not run" in work.put(newer).degraded.message
    assert uid(work, migrate) == ran

    work.put(*manifests)
    assert uid(work, migrate) != ran


def test_a_teams_hook_runs_with_the_teams_permissions_once_it_has_them(work):
    work.privileged, migrate = False, helm(job("migrate"), "pre-install")
    status = work.put(config_map("page"), migrate)
    assert [each.applied.reason for each in status.objects] == ["Pending", "Forbidden"]

    rules = [{"apiGroups": ["", "batch"], "resources": ["*"], "verbs": ["*"]}]
    work.create(named("rbac.authorization.k8s.io/v1", "Role", "all", rules=rules))
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": work.namespace}]
    binding = {"roleRef": {"kind": "Role", "name": "all"}, "subjects": subjects}
    work.create(named("rbac.authorization.k8s.io/v1", "RoleBinding", "all", **binding))
    work.until(lambda status: not status.degraded.holds)
    done(end(work, migrate))


def test_a_registry_of_0_1_0_is_not_told_of_a_failure_while_a_hook_runs(work):
    manifests = config_map("page"), helm(job("migrate"), "pre-install")
    status = work.order("Apply", objects=[WantedObject(manifest=each) for each in manifests], generation=None)
    assert (status.applied.status, status.applied.reason, status.available.status) == ("True", "Pending", "False")
    done(end(work, manifests[1]))


def test_taking_over_from_helm_is_an_upgrade_and_loses_no_data(work):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    data = helm(named("v1", "PersistentVolumeClaim", "data", spec=spec), "pre-install,pre-upgrade", -1)
    password, migrate = helm(secret("password"), "pre-install"), helm(job("migrate"), "pre-upgrade")
    manifests = deployment("web"), data, password, migrate
    uids = [work.create(each)["metadata"]["uid"] for each in manifests]
    options = [{"target": {"kind": kind}, "adopt": True} for kind in ("Deployment", "PersistentVolumeClaim", "Job")]

    status = work.put(*manifests, options=options[:2])
    assert status.objects[3].applied.reason == "AlreadyExists"
    work.put(*manifests, options=options)

    assert [uid(work, each) == old for each, old in zip(manifests, uids, strict=True)] == [True, True, True, False]
    assert "deletionTimestamp" not in work.find(data)["metadata"]


def test_a_hook_gets_the_works_new_namespace_and_kinds_but_no_changed_ones(work):
    namespace = named("v1", "Namespace", "hooked") | {"metadata": {"name": "hooked", "labels": {"v": "1"}}}
    widget = helm(named("example.com/v1", "Widget", "one"), "pre-install", policy="hook-succeeded")
    migrate = helm(job("migrate") | {"metadata": {"name": "migrate", "namespace": "hooked"}}, "pre-upgrade")
    work.put(widget, migrate, definition("Widget", "Cluster"), namespace)
    done(work.until(lambda status: status.available.holds))
    assert work.api.items("/apis/example.com/v1/widgets") == []

    work.put(migrate, namespace | {"metadata": {"name": "hooked", "labels": {"v": "2"}}})
    assert work.api.get("/api/v1/namespaces/hooked")["metadata"]["labels"]["v"] == "1"


def test_waves_wait_for_each_other_once_and_are_removed_in_reverse(work):
    first = argo(job("first"), "PreSync", policy="HookSucceeded")
    database, seed, middle = argo(deployment("db"), wave=-1), job("seed"), argo(job("middle"), "Sync", 1)
    web, last = argo(deployment("web"), wave=10), helm(argo(job("last"), "PostSync"), "pre-install")
    everything = first, database, seed, middle, web, last, argo(job("alarm"), "SyncFail")
    work.put(*reversed(everything), share=1)
    status = end(work, first)
    assert present(work, *everything) == ["first", "db"]
    assert "waiting for Deployment db of wave -1 to be available" in status.applied.message
    work.set_ready(database, 1)
    work.reconcile()
    run_pod(work, seed)
    assert "waiting for Job seed of wave 0 to finish" in work.restart().applied.message
    end(work, seed)
    end(work, middle)
    assert present(work, *everything) == ["first", "db", "seed", "middle", "web"]
    work.set_ready(web, 1)
    work.reconcile()
    done(end(work, last))
    assert present(work, *everything) == ["db", "seed", "middle", "web", "last"]

    # A failover must not wait for a wave.
    work.set_ready(database, 0)
    assert work.reshare(3).applied.holds
    assert work.replicas(web) == 3

    work.edit(web, {"metadata": {"finalizers": ["example.com/hold"]}})
    assert "Deployment web" in work.order("Remove").applied.message
    assert present(work, database, seed) == ["db", "seed"]


def test_ready_when_decides_for_a_kind_with_no_convention_and_holds_the_next_wave(work):
    gadget = named("example.com/v1", "Gadget", "db", spec={"replicas": 2})
    rule = {"jsonPath": ".status.members[*].up", "equals": True}
    options = [
        {"target": {"kind": "Gadget"}, "readyWhen": rule},
        {"target": {"kind": "Secret"}, "readyWhen": {"jsonPath": ".data.key", "equals": "b3RoZXI="}},
    ]
    status = work.put(definition("Gadget"), gadget, argo(secret("late", key="hidden"), wave=1), options=options)
    assert status.objects[1].available.message == ".status.members[*].up is not set, and readyWhen asks for true"

    work.edit(gadget, {"status": {"members": [{"up": "True"}, {"up": "Soon"}]}})
    assert "is Soon" in work.reconcile().objects[1].available.message
    assert not work.find(secret("late"))

    work.edit(gadget, {"status": {"members": [{"up": "True"}, {"up": True}]}})
    status = work.until(lambda status: status.applied.holds)
    assert (status.objects[1].available.holds, status.ready_replicas) == (True, 2)
    assert status.available.message == "Secret late: its readyWhen is not met"
