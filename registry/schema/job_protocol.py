"""How an agent gets the desired jobs of its pools (`PoolOrder`) and reports their status (`PoolReport`).

An offered job is created suspended, and reported. It is unsuspended once the registry has recorded it as started.
So an offer can be withdrawn at any time, and a started job whose Job is missing is never created a second time.
"""

from typing import Annotated, Literal

from pydantic import Field

from registry.schema.base import Count, Model
from registry.schema.job_sets import NO_JOBS, JobSet
from registry.schema.limits import MIB
from registry.schema.work_manifests import Manifest
from registry.schema.work_protocol import MAX_MESSAGE_LENGTH

NEWS_PATH = "/v1/agent/jobs/news"
SYNC_PATH = "/v1/agent/jobs/sync"

MAX_POOLS_REPORTED = 1000
MAX_SYNC_BYTES = 1 * MIB
MAX_TEMPLATES_AT_ONCE = 16
MAX_TERMINATION_MESSAGE_LENGTH = 1024

_Name = Annotated[str, Field(max_length=63)]
_Message = Annotated[str, Field(max_length=MAX_MESSAGE_LENGTH)]


class JobNews(Model):
    """A change cursor, returned by the long poll."""

    cursor: str
    """Changes whenever this cluster's desired jobs do. Empty while it has none."""


class ReportedFailure(Model):
    index: Count
    attempt: Count
    reason: _Name
    message: _Message = ""
    exit_code: Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)] | None = None
    exit_reason: _Name | None = None
    termination_message: Annotated[str, Field(max_length=MAX_TERMINATION_MESSAGE_LENGTH)] | None = None


class PoolReport(Model):
    """All the Jobs that a cluster has of one pool. Sending it twice does no harm."""

    uid: _Name
    job_namespace: _Name
    unfinished: JobSet = NO_JOBS
    starting: JobSet = NO_JOBS
    """Those of `unfinished` of which no pod has run yet."""
    start_problem: _Message | None = None
    """Why a pod does not start. Unlike `problem`, it does not stop offers."""
    succeeded: JobSet = NO_JOBS
    failed: JobSet = NO_JOBS
    vanished: JobSet = NO_JOBS
    """Started according to the last desired state, but confirmed missing from the cluster."""
    failure: ReportedFailure | None = None
    """One of `failed`."""
    problem: _Message | None = None
    """Why the cluster cannot take this pool's jobs. It is offered none until a report comes without one."""
    stopped: bool = False
    """In answer to `Stop`: none of the pool's Jobs is left."""
    has_template: bool = False


class JobSync(Model):
    pools: list[PoolReport] = Field(default_factory=list, max_length=MAX_POOLS_REPORTED)


class PoolOrder(Model):
    """The desired state of one pool on one cluster. The Jobs of a pool that is not listed must be left alone."""

    uid: str
    namespace: str
    name: str
    job_namespace: str
    privileged: bool
    """An admin's pool, whose Jobs are created with the agent's own permissions."""
    action: Literal["Run", "Stop"]
    """`Stop`: the pool was cancelled or deleted, so delete its unfinished Jobs."""
    placement: str = ""
    """What to label the pods of the offered jobs with."""
    offered: JobSet = NO_JOBS
    started: JobSet = NO_JOBS
    discard: JobSet = NO_JOBS
    """Reported jobs to delete: the result is recorded, or the job is not this cluster's."""
    blocked: bool = False
    """The cluster is offered nothing until it reports without a problem."""
    template: Manifest | None = None
    """When it is needed and the report did not say `hasTemplate`. A reply has at most 16; sync again for more."""


class JobOrders(JobNews):
    """The desired state of the pools on one cluster."""

    pools: list[PoolOrder]
