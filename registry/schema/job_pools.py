"""Job pools: `count` run-once jobs from one template, each sent to a cluster that has free capacity for it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from registry.schema.base import Count, Input, Model, is_none
from registry.schema.job_templates import check_template
from registry.schema.limits import KIB
from registry.schema.names import DnsLabel
from registry.schema.standing import Failover
from registry.schema.work_manifests import Manifest

MAX_POOL_BYTES = 256 * KIB
MAX_POOLS_PER_NAMESPACE = 1000
MAX_PARALLELISM = 10_000
PARALLELISM_WITHOUT_REQUESTS = 1000
MAX_RETRIES = 10
RERUNS_OF_LOST = 3
MAX_FAILED_RANGES = 256

Phase = Literal["Running", "Paused", "Cancelling", "Cancelled", "Succeeded", "Failed"]


def _check_failover(failover: Failover) -> Failover:
    if failover.unschedulable_seconds is not None:
        raise ValueError("unschedulableSeconds is for standing placements; a pool takes only afterSeconds")
    return failover


class JobPoolSettings(Input):
    """All of a pool that may be changed while it runs."""

    placement: DnsLabel
    """A placement in the same namespace, without `replicas`. Only its filters, weights and tiers are used."""
    count: Count
    """How many jobs. Their indexes run from 0."""
    parallelism: Annotated[int, Field(strict=True, ge=1, le=MAX_PARALLELISM)] | None = None
    """The most jobs on all clusters at once. Default: 10,000, or 1,000 for a template that requests nothing."""
    retries: Annotated[int, Field(strict=True, ge=0, le=MAX_RETRIES)] = 0
    """How many more times an index is run after its Job has failed."""
    failover: Annotated[Failover, AfterValidator(_check_failover)] | None = None
    """Run a job again elsewhere when its cluster has been unreachable this long, or is removed or revoked. Such a job
    may then run twice. Default: never."""


class JobPoolSpec(JobPoolSettings):
    template: Annotated[Manifest, AfterValidator(check_template)]
    """A `batch/v1` Job, which needs no name. It cannot be changed."""


class JobCounts(Model):
    pending: int = 0
    """Not running yet. On a cluster: sent there, with capacity reserved."""
    starting: int = 0
    """Those of `pending` that a cluster has taken, but of which no pod has run yet."""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    """Failed permanently. A failure that is retried is not counted here."""


class JobFailure(Model):
    index: int
    attempt: int
    reason: str
    """The Job's own, or `Vanished`, `ClusterSilent`, `ClusterRemoved` or `ClusterRevoked`."""
    message: str = ""
    exit_code: int | None = None
    """Of the container that failed. This and the next two are shown only to those who may write the pool."""
    exit_reason: str | None = None
    """Such as `Error` or `OOMKilled`."""
    termination_message: str | None = None


class ClusterJobs(JobCounts):
    cluster: str
    problem: str | None = None
    """Why it is sent no jobs for now, or why those that it has do not start."""
    last_failure: JobFailure | None = None
    unreachable: bool = False
    """The cluster is not heard from, so its counts may be old."""


class JobPoolStatus(JobCounts):
    """`pending`, `running`, `succeeded`, `failed` and `cancelled` add up to `count`."""

    phase: Phase
    cancelled: int = 0
    retried: int = 0
    """Attempts that failed or were lost, and whose index went back to `pending`."""
    reason: str | None = None
    """A permanent code for why pending jobs are not being sent anywhere, or do not start."""
    message: str | None = None
    failed_indexes: str = ""
    """Such as `3,7-9`. Only the lowest 256 ranges are kept."""
    clusters: list[ClusterJobs] = Field(default_factory=list)
    """Each that was ever sent a job, by name."""
    unreachable_clusters: int | None = Field(default=None, exclude_if=is_none)
    """How many clusters with its unfinished jobs are not heard from. It changes without a revision, and is left out
    of watch events."""

    @property
    def ended(self) -> bool:
        return self.phase in ("Cancelled", "Succeeded", "Failed")


class JobPool(Model):
    name: str
    namespace: str
    uid: str
    """Distinguishes it from an earlier pool of the same name, and is part of its Jobs' names."""
    rights: Literal["Admin", "Team"]
    """Whose permissions its Jobs are created with: the agent's own (`Admin`) or the namespace's (`Team`)."""
    spec: dict[str, Any]
    """The body that was PUT. Watch events and `brief` reads leave out `template`, and `status.clusters`."""
    status: JobPoolStatus
    created_at: datetime
    revision: int
    writable: bool | None = Field(default=None, exclude_if=is_none)
    """Whether the caller may change it. Left out of watch events and `brief` reads."""
