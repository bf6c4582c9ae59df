"""Sets of jobs, templates, and the Jobs made from them."""

import random

import pytest
from pydantic import ValidationError

from claims_agent.work.jobs.controller import within_one_sync
from claims_agent.work.jobs.manifests import make_job, summarize_job
from registry.schema.base import describe_invalid
from registry.schema.job_pools import JobPoolSpec
from registry.schema.job_protocol import MAX_SYNC_BYTES, JobSync, PoolOrder, PoolReport
from registry.schema.job_sets import JobId, JobSet
from registry.schema.job_templates import job_requests
from registry.schema.names import is_dns_label
from tests.delivery.job_pools.harness import pool_spec, template


def test_job_sets_agree_with_plain_sets():
    chance = random.Random(1)
    every = [JobId(attempt, index) for attempt in (1, 2, 3) for index in range(12)]
    for _ in range(500):
        left, right = (set(chance.sample(every, chance.randint(0, len(every)))) for _ in range(2))
        a, b, some = JobSet.of(left), JobSet.of(right), chance.randint(0, 40)
        assert (a | b, a & b, a - b) == tuple(map(JobSet.of, (left | right, left & right, left - right)))
        assert (len(a), list(a.lowest(some).jobs())) == (len(left), sorted(left)[:some])
        assert [job for job in every if job in a] == sorted(left)


def with_pod(**spec):
    return {"spec": {"template": {"spec": spec}}}


def cpu(amount, kind="requests", **fields):
    return {"name": "c", "resources": {kind: {"cpu": amount}}, **fields}


@pytest.mark.parametrize(
    ("pod", "milli"),
    [
        ({"containers": [cpu("500m"), cpu(0.25)]}, 750),
        ({"containers": [cpu(2, "limits")]}, 2000),
        ({"containers": [cpu(1)], "initContainers": [cpu(3)]}, 3000),
        ({"containers": [cpu(1)], "initContainers": [cpu(1, restartPolicy="Always"), cpu(3)]}, 4000),
        ({"containers": [cpu(1)], "overhead": {"cpu": "100m"}}, 1100),
        ({"containers": [cpu(1)], "resources": {"requests": {"cpu": "5"}}}, 5000),
        ({"containers": [{"resources": None}], "resources": {"limits": {"cpu": "6"}}}, 6000),
        ({"containers": [cpu(0)], "initContainers": None}, None),
    ],
)
def test_requests_are_counted_as_kube_scheduler_does(pod, milli):
    assert job_requests(with_pod(**pod)) == ({"cpu": milli} if milli else {})


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        (template() | {"kind": "CronJob"}, "must be a Job"),
        (template(completionMode="Indexed", completions=100), "read JOB_INDEX"),
        ({}, "spec: Field required"),
        (with_pod(containers=[]), "spec.template.spec.containers"),
        (with_pod(containers=[cpu("lots")]), "containers[0].resources.requests.cpu: 'lots' is not a quantity"),
        (with_pod(containers=[cpu(-1)]), "out of range"),
        (with_pod(containers=[cpu("9P"), cpu("9P")]), "more than any cluster"),
        (with_pod(containers=[{"env": {"A": "b"}}]), "containers[0].env"),
        (template() | {"metadata": {"labels": {"run": 1}}}, "put it in quotes"),
        (template(parallelism=4), "spec.parallelism"),
        (template(suspend=True), "spec.suspend"),
        (template(manualSelector=True), "spec.manualSelector"),
    ],
)
def test_a_bad_template_is_refused_with_the_field_and_the_cause(job, complaint):
    with pytest.raises(ValidationError) as refusal:
        JobPoolSpec.model_validate(pool_spec(1, template=job))
    assert complaint in describe_invalid(refusal.value)


def test_the_longest_job_name_is_valid_and_a_renamed_copy_is_not_the_pools():
    order = PoolOrder(uid="0123456789", namespace="n", name="p" * 63, job_namespace="n", privileged=True, action="Run")
    job = make_job(order, template(), JobId(14, 2**31 - 2))
    job["metadata"]["uid"] = "u"
    assert is_dns_label(job["metadata"]["name"])
    assert summarize_job(job).id == JobId(14, 2**31 - 2)
    job["metadata"]["name"] = "copy"
    assert summarize_job(job) is None


def test_reports_on_any_number_of_stray_jobs_fit_in_one_sync():
    ordered = PoolReport(uid="ordered", job_namespace="lab")
    reports = within_one_sync([ordered, *[PoolReport(uid="stray", job_namespace="lab", problem="界" * 512)] * 2000])
    assert reports[0] == ordered
    assert len(JobSync(pools=reports).encode()) <= MAX_SYNC_BYTES
