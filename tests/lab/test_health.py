"""The status names what is wrong with real pods."""

from testbed.lab import workloads
from tests.delivery.harness import condition


def place(lab, namespace, **fields):
    lab.put(f"/v1/namespaces/{namespace}/placements/here", {"clusters": ["cluster-2"], **fields})


def put_work(lab, namespace, *manifests):
    lab.put(f"/v1/namespaces/{namespace}/works/web", {"placement": "here", "manifests": manifests})


def until_said(lab, namespace, type_, *texts):
    """Wait until each manifest's condition holds its text, and return the manifests' statuses."""

    def said():
        clusters = lab.get(f"/v1/namespaces/{namespace}/works/web")["status"]["clusters"]
        found = clusters[0]["manifestConditions"] if clusters else []
        messages = [condition(each, type_)["message"] for each in found]
        return len(found) == len(texts) and all(map(str.__contains__, messages, texts)) and found

    return lab.wait(said, f"{type_} to say {texts}")


def test_a_new_version_that_exits_at_start_is_degraded_with_its_exit_code(lab, namespace):
    place(lab, namespace, replicas=1)
    put_work(lab, namespace, workloads.deployment("web"))
    until_said(lab, namespace, "Available", "1 of 1 ready")

    put_work(lab, namespace, workloads.deployment("web", "exit 3"))

    (web,) = until_said(lab, namespace, "Degraded", "container main: CrashLoopBackOff: exit code 3")
    assert condition(web, "Available")["status"] == "False"


def test_pods_that_cannot_start_are_explained_for_each_kind(lab, namespace):
    large = workloads.deployment("large", resources={"requests": {"cpu": "500"}})
    unready = workloads.deployment("unready", "sleep 600")
    unconfigured = workloads.deployment("unconfigured", envFrom=[{"configMapRef": {"name": "settings"}}])
    unmounted = workloads.job("true", volumeMounts=[{"name": "keys", "mountPath": "/keys"}])
    unmounted["spec"]["template"]["spec"]["volumes"] = [{"name": "keys", "secret": {"secretName": "keys"}}]
    refused = [workloads.deployment(f"refused-{n}") for n in range(2)]
    for each in refused:
        each["spec"]["template"]["spec"]["priorityClassName"] = "missing"
    place(lab, namespace)

    put_work(
        lab,
        namespace,
        large,
        unready | {"kind": "StatefulSet"},
        unconfigured | {"kind": "DaemonSet"},
        unmounted | {"metadata": {"name": "unmounted"}},
        refused[0],
        refused[1] | {"kind": "StatefulSet"},
    )

    causes = ["Insufficient cpu", "Readiness probe failed", 'configmap "settings" not found', 'secret "keys" not found']
    found = until_said(lab, namespace, "Available", *causes, *["no PriorityClass with name missing"] * 2)
    assert [condition(each, "Degraded")["status"] for each in found[:2]] == ["False", "False"]


def test_a_pool_names_a_missing_image_and_keeps_how_a_job_ended(lab, namespace):
    pools = f"/v1/namespaces/{namespace}/job-pools"
    script = r"printf 'no input\033[2J' >/dev/termination-log; exit 3"
    restarted = workloads.job(script)
    restarted["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
    place(lab, namespace)
    lab.put(
        f"{pools}/stuck", {"placement": "here", "count": 2, "template": workloads.job("true", image="localhost/no:1")}
    )
    for name, template in (("once", workloads.job(script)), ("restarted", restarted)):
        lab.put(f"{pools}/{name}", {"placement": "here", "count": 1, "template": template})

    def until(name, test):
        return lab.wait(lambda: test(status := lab.get(f"{pools}/{name}")["status"]) and status, f"pool {name}")

    stuck = until("stuck", lambda status: "localhost/no:1" in (status["message"] or ""))
    assert (stuck["reason"], stuck["running"], stuck["pending"], stuck["starting"]) == ("JobsNotStarting", 0, 2, 2)
    for name in ("once", "restarted"):
        failure = until(name, lambda status: status["phase"] == "Failed")["clusters"][0]["lastFailure"]
        assert (failure["exitCode"], failure["terminationMessage"]) == (3, r"no input\x1b[2J")
