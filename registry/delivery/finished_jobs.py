"""Keeps a move from running a finished Job again: the new cluster's desired state leaves that Job out."""

from collections.abc import Iterable
from typing import Any

import orjson

from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, assignment_key
from registry.delivery.spec_facts import Job
from registry.schema.work_protocol import COMPLETE

_FINISHED_IN_0_1_0 = ("it is complete", "it finished and was cleaned up")
"""Those agents say so only in the message."""


def finished_on(indexes: WorkIndexes, work: str, assignments: Iterable[AssignmentRecord]) -> set[str]:
    """The digests of the Jobs that finished on these clusters, or on those that they took over from."""
    finished = set[str]()
    for assignment in assignments:
        finished.update(assignment.skipped_jobs)
        jobs = indexes.facts(work, assignment.generation).jobs
        progress = indexes.progress.get(assignment_key(work, assignment.cluster))
        if jobs and progress and progress.generation in (None, assignment.generation):
            names = {_name(each) for each in orjson.loads(progress.manifest_conditions) if _is_finished_job(each)}
            finished.update(job.digest for job in jobs if (job.namespace, job.name) in names)
    return finished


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
