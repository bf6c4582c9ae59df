"""A pool takes its node rules from its template, and its quota from its jobs' namespace."""

from tests.delivery.job_pools.harness import POOL, pool_spec, template

GPU = "nvidia.com/gpu"


def with_rules(requests, **rules):
    job = template(requests)
    job["spec"]["template"]["spec"] |= rules
    return job


def join(scenario, name, gpus=8, labels=None, **state):
    general = {"nodeRoom": [{"count": 1, "free": {"cpu": "4"}}]}
    tainted = {
        "labels": labels or {},
        "taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}],
        "nodeRoom": [{"count": 1, "free": {"cpu": "16", GPU: str(gpus)}}],
    }
    return scenario.api.join(name, {"resources": {"available": {"cpu": "4"}}, "nodePools": [general, tainted], **state})


def test_gpu_jobs_go_to_the_nodes_that_they_select_and_leave_the_others_free(scenario):
    join(scenario, "a", labels={"model": "t4"})
    scenario.place()
    job = with_rules({"cpu": "1", GPU: "1"}, nodeSelector={"model": "h100"}, tolerations=[{"key": "x", "value": None}])
    scenario.put(20, template=job)
    status = scenario.status()
    assert (status["reason"], status["message"].partition("; ")[2]) == ("NoRoom", "on a, no node matches 'model=h100'")
    join(scenario, "b", labels={"model": "h100"})
    join(scenario, "c", labels={"model": "h100"}, quotaRoom={"lab": {GPU: "3"}})
    assert scenario.in_flight() == {"b": 8, "c": 3}
    assert scenario.free_cpus("b") == 4


def test_jobs_fill_the_nodes_that_exist_before_an_autoscaler_adds_any(scenario):
    scenario.join("a", cpu=4)
    scenario.join("b", cpu=0)
    scenario.api.patch("b", elastic=[{"allocatable": {"cpu": "8"}, "maxNodes": 1}])
    scenario.place()
    for count, expected in ((3, {"a": 3}), (6, {"a": 4, "b": 2}), (50, {"a": 4, "b": 8})):
        scenario.put(count)
        assert scenario.in_flight() == expected


def test_a_template_with_a_node_rule_that_is_not_valid_is_refused(scenario):
    job = with_rules({"cpu": "1"}, tolerations=[{"operator": "Exists", "value": "x"}])
    response = scenario.api.http.put(POOL, json=pool_spec(1, template=job))
    assert response.status_code == 422
    assert "takes no value" in response.text
