"""What the pods of the pools' Jobs show: which Jobs have started, why others have not, and how a failed one ended.

The informer selects only the pools' pods and keeps a few fields of each, so memory follows the number of Jobs.
"""

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from claims_agent.errors import KubeError
from claims_agent.kube.api import PODS, KubeApi, Object
from claims_agent.kube.informer import Informer
from claims_agent.work.health import problems
from claims_agent.work.health.inspector import Inspector
from claims_agent.work.health.pods import PresentPods
from claims_agent.work.health.problems import Exit, Problem
from claims_agent.work.health.status import created_at, entries
from claims_agent.work.jobs.manifests import JOBS, UID_LABEL, Job
from registry.schema.job_protocol import MAX_TERMINATION_MESSAGE_LENGTH
from registry.schema.work_manifests import dig
from registry.schema.work_protocol import as_text

_INSPECT_SECONDS = 3.0


class _Pod(NamedTuple):
    job_uid: str
    created_at: float
    started: bool
    problem: str | None
    exit: Exit | None


class _Inspection(NamedTuple):
    at: float
    problem: str | None = None


class JobPods:
    """Not thread-safe. Call `refresh` before each round of questions."""

    def __init__(self, kube: KubeApi, on_change: Callable[[], object]) -> None:
        self.informer = Informer(
            kube,
            PODS,
            _summarize,
            on_change,
            label_selector=UID_LABEL,
            field_selector="status.phase!=Succeeded",
            optional=True,
        )
        self._kube = kube
        # Each is keyed by the Job's uid.
        self._started: set[str] = set()
        self._problems: dict[str, str | None] = {}
        self._exits: dict[str, Exit] = {}
        """Outlives the pod, which Kubernetes deletes when a Job with `restartPolicy: OnFailure` fails."""
        self._final_exits: dict[str, Exit | None] = {}
        self._inspections: dict[str, _Inspection] = {}

    def refresh(self, jobs: Iterable[Job]) -> None:
        uids = {job.uid: job.has_run for job in jobs}
        pods = sorted(
            (pod for pod in self.informer.snapshot().values() if pod.job_uid in uids), key=lambda pod: pod.created_at
        )
        self._started &= uids.keys()
        self._started |= {uid for uid, has_run in uids.items() if has_run} | {
            pod.job_uid for pod in pods if pod.started
        }
        self._problems = {pod.job_uid: pod.problem for pod in pods}
        self._exits = {uid: each for uid, each in self._exits.items() if uid in uids}
        self._exits |= {pod.job_uid: pod.exit for pod in pods if pod.exit}
        self._final_exits = {uid: each for uid, each in self._final_exits.items() if uid in uids}
        self._inspections = {uid: each for uid, each in self._inspections.items() if uid in uids}

    def has_started(self, job: Job) -> bool:
        return job.uid in self._started

    def start_problem(self, unfinished: list[Job]) -> str | None:
        """Why some of one pool's Jobs do not start. Events are read for only the first that waits."""
        jobs = sorted((job for job in unfinished if not job.held), key=lambda job: job.id)
        if problem := next(filter(None, (self._problems.get(job.uid) for job in jobs)), None):
            return problem
        if not (first := next((job for job in jobs if not self.has_started(job)), None)):
            return None
        now = time.monotonic()
        # Most Jobs start before the first inspection is due, and so cost no request.
        if now - self._inspections.setdefault(first.uid, _Inspection(now)).at >= _INSPECT_SECONDS:
            self._inspections[first.uid] = _Inspection(now, self._inspect(first))
        return self._inspections[first.uid].problem

    def exit_of(self, failed: Job) -> Exit | None:
        """The pods are listed once more, since the informer may not show their end yet."""
        if failed.uid not in self._final_exits:
            self._final_exits[failed.uid] = self._exits.get(failed.uid)
            with suppress(KubeError):
                listed = self._kube.list(PODS, failed.namespace, labelSelector=f"job-name={failed.name}")
                ended = [pod for pod in map(_summarize, listed) if pod and pod.job_uid == failed.uid and pod.exit]
                if ended:
                    self._final_exits[failed.uid] = max(ended, key=lambda pod: pod.created_at).exit
        return self._final_exits[failed.uid]

    def _inspect(self, job: Job) -> str | None:
        with suppress(KubeError):
            # The agent may list Jobs, but not get them.
            for found in self._kube.list(JOBS, job.namespace, fieldSelector=f"metadata.name={job.name}"):
                live = JOBS.new(job.name) | found
                return _describe(Inspector(self._kube, time.time()).survey(live, PresentPods(self._kube, live)).problem)
        return None


def _summarize(pod: Object) -> _Pod | None:
    owner = next((each for each in entries(pod, "metadata", "ownerReferences") if each["kind"] == "Job"), None)
    if owner is None:
        return None
    phase, ended = dig(pod, "status", "phase"), problems.last_exit(pod)
    if ended:
        # The message may be the tail of a log, whose last lines say the most.
        message = as_text(ended.message, sys.maxsize)[-MAX_TERMINATION_MESSAGE_LENGTH:]
        ended = ended._replace(reason=as_text(ended.reason, 63), message=message)
    started = phase == "Running" or (phase == "Failed" and ended is not None)
    problem = _describe(problems.of_pod(pod, time.time())) if phase == "Pending" else None
    return _Pod(owner["uid"], created_at(pod), started, problem, ended)


def _describe(problem: Problem | None) -> str | None:
    """Without the exit code, since viewers can read it. A container that runs has no problem with starting."""
    return as_text(str(replace(problem, exit=""))) if problem and problem.reason != "NotReady" else None
