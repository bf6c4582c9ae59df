"""Remembers how Jobs ended. A move does not run a finished Job again: the new cluster's desired state leaves it out."""

from collections.abc import Iterable
from typing import Any

import orjson

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, ProgressRecord, assignment_key
from registry.delivery.spec_facts import Job
from registry.schema.work_protocol import COMPLETE, ObjectOutcome, Outcome, no, yes

_FAILED = "it failed"
_CLEANED_UP = "it finished and was cleaned up"
_FINISHED_IN_0_1_0 = ("it is complete", _CLEANED_UP)
"""Those agents say so only in the message."""


def finished_on(indexes: WorkIndexes, work: str, assignments: Iterable[AssignmentRecord]) -> set[str]:
    """The digests of the Jobs that finished on these clusters, or on those that they took over from."""
    finished = set[str]()
    for assignment in assignments:
        finished.update(assignment.skipped_jobs)
        if progress := indexes.progress.get(assignment_key(work, assignment.cluster)):
            finished.update(_finished_in(indexes, work, assignment, progress))
    return finished


def with_finished_jobs(
    indexes: WorkIndexes, work: str, assignment: AssignmentRecord, new: ProgressRecord, old: ProgressRecord | None
) -> ProgressRecord:
    """A new status, with the digests of its finished Jobs. They outlast the spec that it is about."""
    if old and old.finished_jobs:
        new = new.replace(finished_jobs=old.finished_jobs)
    if assignment.action != "Apply" or not indexes.facts(work, assignment.generation).jobs:
        return new
    return new.replace(finished_jobs=tuple(sorted(_finished_in(indexes, work, assignment, new))))


def _finished_in(indexes: WorkIndexes, work: str, assignment: AssignmentRecord, progress: ProgressRecord) -> set[str]:
    jobs, names = indexes.facts(work, assignment.generation).jobs, set()
    if jobs and progress.generation in (None, assignment.generation):
        names = {_name(each) for each in orjson.loads(progress.manifest_conditions) if _is_finished_job(each)}
    return {job.digest for job in jobs if job.digest in progress.finished_jobs or (job.namespace, job.name) in names}


def with_failed_jobs(outcome: Outcome, assignment: AssignmentRecord, old: ProgressRecord | None) -> Outcome:
    """An agent that restarts finds a Job gone after its time to live, and cannot tell that it had failed."""
    if not (old and old.degraded and (old.generation == assignment.generation or old.version == outcome.version)):
        return outcome
    faults = {_name(each): fault for each in orjson.loads(old.manifest_conditions) if (fault := _fault(each))}
    objects: list[ObjectOutcome] = []
    for each in outcome.objects:
        fault = faults.get((each.namespace, each.name))
        if fault and each.available.holds and each.available.message == _CLEANED_UP:
            objects.append(each.replace(available=no("NotAvailable", _CLEANED_UP), degraded=yes("Failing", fault)))
            cause = f"Job {each.name}: {fault}"
            outcome = outcome.replace(available=no("NotAvailable", cause), degraded=yes("Failing", cause))
        else:
            objects.append(each)
    return outcome.replace(objects=objects)


def skipped_jobs(indexes: WorkIndexes, work: str, assignment: AssignmentRecord) -> list[Job]:
    if assignment.action != "Apply" or not assignment.skipped_jobs:
        return []
    return [job for job in indexes.facts(work, assignment.generation).jobs if job.digest in assignment.skipped_jobs]


def _name(manifest: dict[str, Any]) -> tuple[str, str]:
    return manifest["identifier"]["namespace"], manifest["identifier"]["name"]


def _is_finished_job(manifest: dict[str, Any]) -> bool:
    conditions = {each["type"]: each for each in manifest["conditions"]}
    applied, available = conditions["Applied"], conditions["Available"]
    return (
        (manifest["identifier"]["group"], manifest["identifier"]["kind"]) == ("batch", "Job")
        and applied["status"] == available["status"] == "True"
        and (available["reason"] == COMPLETE or available["message"] in _FINISHED_IN_0_1_0)
    )


def _fault(manifest: dict[str, Any]) -> str | None:
    """Why a Job failed for good. One that is degraded while it runs may still succeed."""
    conditions = {each["type"]: each for each in manifest["conditions"]}
    ended = manifest["identifier"]["kind"] == "Job" and conditions["Available"]["message"].startswith(
        (_FAILED, _CLEANED_UP)
    )
    return str(conditions["Degraded"]["message"]) if ended and conditions["Degraded"]["status"] == "True" else None
