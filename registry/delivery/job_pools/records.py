"""How job pools are stored. Kind and field names are part of the stored format. Nothing grows with a pool's `count`.

Every job index is in exactly one place: at or past the pool's cursor, in its queue, in one cluster's
`ClusterJobsRecord`, or counted as ended.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from registry.delivery.authorization import ClusterSets, Permissions, can_access_sets
from registry.fleet.view import Kind, Record
from registry.identity.callers import User
from registry.placement.capacity.demand import Demand, demand_of
from registry.scheduling.records import Preemption, placement_key
from registry.schema.base import Model, is_none
from registry.schema.job_pools import MAX_PARALLELISM, PARALLELISM_WITHOUT_REQUESTS, JobFailure, Phase
from registry.schema.job_sets import NO_JOBS, JobSet
from registry.schema.node_rules import NO_POD_RULES, PodRules
from registry.store.events import EventNote

State = Literal["Active", "Paused", "Cancelled"]


def pool_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def cluster_jobs_key(uid: str, cluster: str) -> str:
    return f"{uid}/{cluster}"


class PoolRef(Model):
    """A pool's immutable fields. Each per-cluster record has a copy, so that it can outlive a deleted pool."""

    uid: str
    namespace: str
    name: str
    job_namespace: str
    rights: Permissions
    requests: dict[str, int]
    """The resource requests of one job, in thousandths of a unit."""
    node_rules: PodRules | None = Field(default=None, exclude_if=is_none)
    """Those of its template. A pool that 0.1.0 stored has none."""

    @property
    def demand(self) -> Demand:
        return demand_of(self.node_rules or NO_POD_RULES, self.requests, self.job_namespace)


class PoolRecord(Record):
    origin: PoolRef
    settings: dict[str, Any]
    """The body that was PUT, less its template."""
    created_at: datetime
    edited: int
    """The revision of the last change of settings or state, which is the ETag."""
    state: State = "Active"
    paused_by: str | None = None
    """How the database went back in time, if that paused the pool and nobody has resumed it."""
    placed_in: ClusterSets = None

    cursor: int = 0
    """The lowest index that was never offered."""
    queue: JobSet = NO_JOBS
    """Jobs withdrawn or to be retried. They are offered first, so there are never more than were once in flight."""
    offered: int = 0
    running: int = 0
    """Jobs that were let run, with those that are `starting`."""
    starting: int = 0
    start_problem: str | None = None
    """That of one of its clusters."""
    succeeded: int = 0
    failed: int = 0
    retried: int = 0
    failed_indexes: JobSet = NO_JOBS
    waiting: tuple[str, str] | None = None
    """Why jobs are not being offered: a reason and a message."""
    preemption: Preemption | None = Field(default=None, exclude_if=is_none)
    """The jobs that it has lost to higher priorities lately."""

    @property
    def key(self) -> str:
        return pool_key(self.origin.namespace, self.origin.name)

    @property
    def placement(self) -> str:
        return str(self.settings["placement"])

    @property
    def placement_key(self) -> str:
        return placement_key(self.origin.namespace, self.placement)

    @property
    def count(self) -> int:
        return int(self.settings["count"])

    @property
    def retries(self) -> int:
        return int(self.settings.get("retries", 0))

    @property
    def parallelism(self) -> int:
        default = MAX_PARALLELISM if self.origin.requests else PARALLELISM_WITHOUT_REQUESTS
        return self.settings.get("parallelism") or default

    @property
    def failover_seconds(self) -> int | None:
        failover = self.settings.get("failover")
        return failover["afterSeconds"] if failover else None

    @property
    def unstarted(self) -> int:
        return self.count - self.running - self.succeeded - self.failed

    @property
    def unsent(self) -> int:
        """How many jobs are waiting to be offered to a cluster."""
        return self.unstarted - self.offered if self.state == "Active" else 0

    @property
    def stalled_by(self) -> tuple[str, str] | None:
        """`waiting`, while no job is in flight. A pool with more jobs than room waits all the time."""
        return self.waiting if self.unsent and not (self.running or self.offered) else None

    @property
    def phase(self) -> Phase:
        if self.succeeded + self.failed == self.count:
            return "Failed" if self.failed else "Succeeded"
        if self.state == "Cancelled":
            return "Cancelling" if self.running else "Cancelled"
        return "Paused" if self.state == "Paused" else "Running"

    def visible_to(self, user: User) -> bool:
        return user.sees_namespace(self.origin.namespace) and can_access_sets(user, self.placed_in)

    def event(self, reason: str, message: str) -> EventNote:
        origin = self.origin
        return EventNote("JobPool", origin.namespace, origin.name, reason, message, cluster_sets=self.placed_in)


class TemplateRecord(Record):
    """The Job template, keyed by the pool's uid. It is separate because the pool's record is rewritten so often."""

    sealed: str


class ClusterJobsRecord(Record):
    """One pool's jobs on one cluster: those in flight, and a count of those that ended."""

    origin: PoolRef
    cluster: str
    cluster_id: str
    cluster_set: str

    offered: JobSet = NO_JOBS
    offered_for: str = ""
    """The placement's name."""
    offered_under: int = 0
    """The revision of the last edit to the pool or its placement. The next edit voids the offer."""
    answer_due_from: float = 0
    """When the timeout for accepting the offer began."""
    started: dict[str, JobSet] = Field(default_factory=dict)
    """Running jobs, by the placement that their pods are labelled with, since a pool can be given another."""
    starting: JobSet = NO_JOBS
    """Those of `started` of which no pod has run yet."""
    start_problem: str | None = None
    succeeded: int = 0
    failed: int = 0
    last_failure: JobFailure | None = None
    """Its termination message is sealed."""
    problem: str | None = None
    stopped: bool = False
    """The cluster has deleted the Jobs of a cancelled pool."""

    @property
    def key(self) -> str:
        return cluster_jobs_key(self.origin.uid, self.cluster)

    @property
    def running(self) -> JobSet:
        jobs = NO_JOBS
        for each in self.started.values():
            jobs |= each
        return jobs

    def held_for(self, placement: str) -> tuple[JobSet, JobSet]:
        """The offered and the running jobs that hold room in this placement's name."""
        return self.offered if self.offered_for == placement else NO_JOBS, self.started.get(placement, NO_JOBS)

    @property
    def busy(self) -> bool:
        return bool(self.offered or self.started)


POOL = Kind("JobPool", PoolRecord)
TEMPLATE = Kind("JobTemplate", TemplateRecord)
CLUSTER_JOBS = Kind("JobLot", ClusterJobsRecord)  # "JobLot" is the stored name.
