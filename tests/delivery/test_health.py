"""The rules of the health model, for states that are slow or impossible to bring about with real pods."""

import math

import pytest

from claims_agent.work.applied_work import AppliedResource
from claims_agent.work.health import problems
from claims_agent.work.health.kinds import check
from claims_agent.work.health.pods import selector_of
from claims_agent.work.health.tracker import HealthTracker
from registry.schema.work_protocol import no
from tests.delivery.manifests import deployment, job, named

WEB = deployment("web", replicas=2)
DB = deployment("db", kind="StatefulSet", replicas=2)
CANARY = deployment("db", kind="StatefulSet", replicas=2, updateStrategy={"rollingUpdate": {"partition": 1}})
DAEMON = deployment("logs", kind="DaemonSet")
LEGACY = named("v1", "ReplicationController", "old", spec={"replicas": 2})
POD = named("v1", "Pod", "p")
CLAIM = named("v1", "PersistentVolumeClaim", "data")
BORN, NOW = 60, 100


def at(second):
    return f"1970-01-01T00:{second // 60:02}:{second % 60:02}Z"


def custom(**spec):
    return named("example.com/v1", "Deployment", "other", spec=spec)


def says(type_, status="True", **fields):
    return {"conditions": [{"type": type_, "status": status, "reason": "Why"} | fields]}


@pytest.mark.parametrize(
    ("manifest", "status", "verdict"),
    [
        (WEB, {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}, "available"),
        (WEB, {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "observedGeneration": 1}, "waiting"),
        (WEB, {"replicas": 4, "updatedReplicas": 2, "availableReplicas": 2}, "waiting"),
        (WEB, says("Progressing", "False"), "failed"),
        (WEB, says("Progressing", "False") | {"observedGeneration": 1}, "waiting"),
        (deployment("web", replicas=2, paused=True), {"replicas": 2, "availableReplicas": 2}, "available"),
        (deployment("web", replicas=0), {}, "available"),
        (DB, {"readyReplicas": 2, "updatedReplicas": 2}, "available"),
        (DB, {"readyReplicas": 2, "updatedReplicas": 1}, "waiting"),
        (CANARY, {"readyReplicas": 2, "updatedReplicas": 1}, "available"),
        (DAEMON, {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 3}, "available"),
        (DAEMON, {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2}, "waiting"),
        (DAEMON, {"observedGeneration": None}, "waiting"),
        (LEGACY, {"readyReplicas": 1}, "waiting"),
        (LEGACY, {"readyReplicas": 2}, "available"),
        (job("j"), {"active": 1}, "waiting"),
        (job("j"), {"active": 1, "ready": 1}, "available"),
        (job("j", suspend=True), {}, "available"),
        (job("j"), says("Complete"), "finished"),
        (job("j"), says("FailureTarget") | {"ready": 1}, "failed"),
        (job("j"), says("Failed"), "failed"),
        (POD, {"phase": "Running"} | says("Ready"), "available"),
        (POD, {"phase": "Succeeded"}, "finished"),
        (POD, {"phase": "Failed", "reason": "Evicted"}, "failed"),
        (CLAIM, {"phase": "Pending"}, "waiting"),
        (CLAIM, {"phase": "Bound"}, "available"),
        (CLAIM, {"phase": "Lost"}, "failed"),
        (named("v1", "Service", "s", spec={"type": "LoadBalancer"}), {}, "available"),
        (custom(), {"conditions": 7}, "available"),
        (custom(replicas="two"), {"conditions": [7, {}], "observedGeneration": "6d5f"}, "available"),
        (custom(), {"observedGeneration": -1}, "waiting"),
        (custom(), {"observedGeneration": "1"}, "waiting"),
        (custom(), says("Ready"), "available"),
        (custom(), says("Ready", observedGeneration=1), "waiting"),
        (custom(), says("Ready", "Unknown"), "waiting"),
        (custom(), says("Available", "False"), "waiting"),
        (custom(), says("Reconciling"), "waiting"),
        (custom(), says("Stalled"), "failed"),
        (custom(), says("Stalled", observedGeneration=1), "waiting"),
        (custom(), says("Progressing", "False"), "available"),
        (custom(), says("Progressing", "False", reason="ProgressDeadlineExceeded"), "failed"),
        (custom(suspend=True), {"observedGeneration": 1} | says("Ready", "False"), "available"),
        (custom(replicas=4), {"readyReplicas": 0} | says("Ready", "False"), "waiting"),
        (custom(replicas=4), {"readyReplicas": 3} | says("Ready"), "waiting"),
        (custom(replicas=4), {"readyReplicas": 4, "updatedReplicas": 1}, "waiting"),
        (custom(replicas=4), {"availableReplicas": 4}, "available"),
        (custom(replicas=4), says("Ready"), "available"),
        (custom(replicas=4), {}, "waiting"),
        (custom(replicas=0), says("Available", "False"), "available"),
    ],
)
def test_what_an_objects_own_status_says(manifest, status, verdict):
    live = manifest | {"metadata": {"generation": 2}, "status": {"observedGeneration": 2} | status}
    health = check(live)
    expected = verdict in ("available", "finished"), verdict == "failed", verdict == "finished"
    assert (health.available, bool(health.failure), health.finished) == expected
    assert not check(live | {"metadata": {"deletionTimestamp": at(0)}}).available


def test_a_custom_kind_that_says_it_is_ready_has_all_its_replicas():
    assert [check(custom(replicas=4) | {"status": says("Ready", each)}).ready for each in ("True", "False")] == [4, 0]


def pod(status, restart="Always", **container):
    spec = {"restartPolicy": restart, "containers": [{"name": "app"} | container]}
    return {"metadata": {"name": "p", "creationTimestamp": at(BORN)}, "spec": spec, "status": status}


def container(field="containerStatuses", restarts=0, last=None, **state):
    status = {"name": "app", "restartCount": restarts, "state": state, "lastState": {"terminated": last}}
    return {field: [status]}


ERROR = {"exitCode": 3, "reason": "Error", "message": "password=hunter2"}
LOOP = {"reason": "CrashLoopBackOff", "message": "back-off 10s"}


@pytest.mark.parametrize(
    ("status", "text", "failing_at"),
    [
        (container(waiting=LOOP, last=ERROR), "pod p, container app: CrashLoopBackOff: exit code 3", 0),
        (container(waiting=LOOP, last={"exitCode": 137, "reason": "OOMKilled"}), ": OOMKilled, exit code 137", 0),
        (
            container("initContainerStatuses", waiting=LOOP, last=ERROR),
            "init container app: CrashLoopBackOff: exit code 3",
            0,
        ),
        (container(terminated=ERROR), "app: Error: exit code 3", math.inf),
        (container(terminated=ERROR, restarts=2), "CrashLoopBackOff: exit code 3", 0),
        (container(terminated={"exitCode": 0, "reason": "Completed"}, restarts=2), "CrashLoopBackOff: exit code 0", 0),
        (container(running={"startedAt": at(NOW - 1)}, last=ERROR, restarts=2), "CrashLoopBackOff: exit code 3", 0),
        (container(terminated={"exitCode": 128, "reason": "StartError", "message": "no sh"}), "128: no sh", math.inf),
        (container(waiting={"reason": "ImagePullBackOff", "message": "x:1"}), "ImagePullBackOff: x:1", BORN + 15),
        (container(waiting={"reason": "ErrImagePull"}) | says("Initialized", lastTransitionTime=at(90)), "Pull", 105),
        (container(waiting={"reason": "CreateContainerConfigError"}), "ConfigError", BORN + 30),
        (container(waiting={"reason": "SomethingNew"}), "SomethingNew", math.inf),
        (says("PodScheduled", "False", reason="Unschedulable", message="0/3"), "p: Unschedulable: 0/3", BORN + 300),
        (says("PodScheduled", "False", reason="SchedulingGated"), "SchedulingGated", math.inf),
        ({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}, "Evicted: low on memory", math.inf),
    ],
)
def test_a_pods_problem_is_named_and_becomes_a_failure_after_its_grace_period(status, text, failing_at):
    problem = problems.of_pod(pod(status), NOW)
    assert (str(problem)[-len(text) :], problem.failing_at) == (text, failing_at)


@pytest.mark.parametrize(
    "status",
    [
        {},
        container(waiting={"reason": "ContainerCreating"}),
        container("initContainerStatuses", terminated={"exitCode": 0}, last=ERROR, restarts=3),
        container(running={"startedAt": at(BORN)}, last=ERROR, restarts=5),
    ],
)
def test_a_pod_that_is_starting_or_has_recovered_has_no_problem(status):
    assert problems.of_pod(pod(status), NOW) is None


def test_events_explain_only_the_step_that_a_pod_is_at():
    events = [{"reason": "Unhealthy", "message": "Readiness probe failed: 503"}, {"reason": "FailedMount"}]
    running, creating = container(running={}), container(waiting={"reason": "ContainerCreating"})
    assert str(problems.of_events(pod(creating), events)) == "pod p: FailedMount"
    assert str(problems.of_events(pod(running), events)) == "pod p: Unhealthy: Readiness probe failed: 503"
    assert problems.of_events(pod(running), []).reason == "NotReady"
    with_command = pod(running, readinessProbe={"exec": {"command": ["check"]}})
    assert problems.of_events(with_command, events).detail == "Readiness probe failed"


@pytest.mark.parametrize(
    ("uptime", "restarts", "fields", "too_early"),
    [
        (1, 0, {}, True),
        (5, 0, {}, False),
        (1, 0, {"readinessProbe": {"tcpSocket": {}}}, False),
        (1, 0, {"restart": "Never"}, True),
        (9, 1, {}, True),
        (10, 1, {}, False),
    ],
)
def test_a_container_has_to_stay_up_for_a_moment(uptime, restarts, fields, too_early):
    status = container(running={"startedAt": at(NOW - uptime)}, restarts=restarts)
    assert problems.started_just_now(pod(status, **fields), NOW) == too_early


def test_a_container_that_has_just_ended_is_not_trusted_though_its_workload_still_counts_it():
    ended = [pod(container(terminated=ERROR | {"finishedAt": at(NOW - ago)})) for ago in (1, 10)]
    assert [problems.started_just_now(each, NOW) for each in ended] == [True, False]


def test_a_refusal_lasts_from_the_first_failed_attempt_until_a_pod_is_created():
    reasons = "FailedCreate", "SuccessfulCreate", "FailedCreate", "Other", "FailedCreate"
    events = [{"reason": reason, "message": f"try {n}", "firstTimestamp": at(n)} for n, reason in enumerate(reasons)]
    refusal = problems.of_creation_events(events)
    assert (str(refusal), refusal.failing_at) == ("FailedCreate: try 4", 2 + 15)
    assert problems.of_creation_events(events[:2]) is None


@pytest.mark.parametrize(
    ("live", "selector"),
    [
        (WEB, "app=web"),
        (custom(replicas=1, selector={"a": "b"}), "a=b"),
        (custom(replicas=1, selector={"matchExpressions": [{"key": "a", "operator": "Exists"}]}), "a"),
        (custom() | {"status": {"selector": "a=b"}}, "a=b"),
        (custom(selector={"a": "b"}), ""),
        (custom(replicas=1, selector={}), ""),
        (custom(replicas=1, selector={"a": [7]}), ""),
    ],
)
def test_only_a_workloads_selector_finds_pods(live, selector):
    assert selector_of(live) == selector


def test_an_object_that_stays_unavailable_is_polled_ever_less_often_and_becomes_degraded():
    now, entry = 0, AppliedResource(ordinal=0)
    tracker, seen = HealthTracker(lambda: now), []
    for now in (0, 50, 599, 600):  # noqa: B007
        seen.append((bool(tracker.assess(None, entry, custom(replicas=1)).failure), tracker.recheck_seconds()))
    assert seen == [(False, 2), (False, 5), (False, 15), (True, 15)]
    assert (tracker.assess(None, entry, custom()).failure, tracker.recheck_seconds()) == (None, math.inf)


def test_a_clusters_message_is_one_bounded_line_of_text():
    message = no("Why", "a\n\tb\x1b[2J\u202e\x00" * 200).message
    assert (message[:22], len(message)) == (r"a b\x1b[2J\u202e\x00a ", 512)
