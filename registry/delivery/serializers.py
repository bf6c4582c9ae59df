"""Serializes works for the API. Cluster status is stored as JSON already, and is spliced in without being parsed."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

import orjson
from pydantic import TypeAdapter

from registry.core import Core
from registry.delivery.cluster_listing import ListedCluster, list_clusters, list_works_on
from registry.delivery.cluster_status import describe
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, PastGeneration, WorkRecord, assignment_key, content_key
from registry.delivery.revisions import SpecRevisions
from registry.delivery.strays import clusters_with_copies
from registry.delivery.summary import summarized, to_conditions
from registry.fleet.records import ClusterRecord
from registry.identity.callers import User
from registry.schema.base import time_text, timestamp
from registry.schema.clusters import Condition
from registry.schema.pages import within_page
from registry.schema.rollouts import LAST_STAGE, RolloutStatus, StageStatus, WorkRevision
from registry.schema.work_protocol import Finding
from registry.schema.works import MAX_KEPT_CLUSTERS, KeptObjects, WorkClusterFilter

CONDITIONS = TypeAdapter(list[Condition])
_EVERY_CLUSTER = WorkClusterFilter()


class WorkSerializer:
    def __init__(self, core: Core, indexes: WorkIndexes, revisions: SpecRevisions) -> None:
        self._clock = core.fleet.clock
        self._indexes = indexes
        self._revisions = revisions

    def for_user(self, work: WorkRecord, user: User, *, with_clusters: bool = True) -> bytes:
        """A current work. Secrets are redacted unless the user has the permissions to change it."""
        writable = work.rights.held_by(user)
        spec, now = self._spec(work, work.generation, redacted=not writable), self._clock.now()
        clusters, continue_ = within_page(self.clusters(work, user)) if with_clusters else ([], None)
        kept = list(islice(self._kept(work, user), MAX_KEPT_CLUSTERS)) if with_clusters else []
        strays = list(islice(clusters_with_copies(self._indexes, work, user), MAX_KEPT_CLUSTERS))
        return _encode(summarized(self._indexes, work, now), spec, clusters, continue_, kept, strays, now, writable)

    def revision(self, work: WorkRecord, past: PastGeneration) -> WorkRevision:
        return WorkRevision(
            generation=past.generation,
            author=past.author,
            time=timestamp(past.written_at),
            outcome=past.outcome,
            rolled_out=past.complete,
            restores=past.restores,
            has_spec=content_key(work.key, past.generation) in self._indexes.contents,
        )

    def revision_with_spec(self, work: WorkRecord, past: PastGeneration, *, redacted: bool) -> bytes:
        spec = orjson.Fragment(self._spec(work, past.generation, redacted=redacted))
        return orjson.dumps(self.revision(work, past).model_dump(mode="json") | {"spec": spec})

    def for_watchers(self, work: WorkRecord) -> bytes:
        """Any version of a work, redacted. If its spec is no longer stored, it shows no manifests."""
        content = self._indexes.contents.get(content_key(work.key, work.generation))
        if content is None:
            return _encode(work, orjson.dumps({"placement": work.placement, "manifests": []}), [], None)
        return _encode(work, self._revisions.redacted_spec(work.key, content), [], None)

    def clusters(
        self, work: WorkRecord, user: User, wanted: WorkClusterFilter = _EVERY_CLUSTER, after: str | None = None
    ) -> Iterator[tuple[str, bytes]]:
        for key, listed in list_clusters(self._indexes, work, user, wanted, after):
            yield key, self._encode_cluster(work.key, listed)

    def on_cluster(self, cluster: ClusterRecord, user: User, after: str | None) -> Iterator[tuple[str, bytes]]:
        """Each is a `ClusterWork`."""
        for work, listed in list_works_on(self._indexes, cluster, user, after):
            status = orjson.Fragment(self._encode_cluster(work.key, listed))
            yield work.key, orjson.dumps({"namespace": work.namespace, "name": work.name, "status": status})

    def cluster_note(self, work: str, assignment: AssignmentRecord, user: User) -> str:
        """What the work is waiting for on the assignment's cluster."""
        return describe(self._indexes, work, assignment, user)[1]

    def _spec(self, work: WorkRecord, generation: int, *, redacted: bool) -> bytes:
        content = self._indexes.contents[content_key(work.key, generation)]
        return (self._revisions.redacted_spec if redacted else self._revisions.spec)(work.key, content)

    def _kept(self, work: WorkRecord, user: User) -> Iterator[KeptObjects]:
        for _, kept in self._indexes.kept.scan(prefix=f"{work.key}/"):
            cluster = self._indexes.clusters.get(kept.cluster)
            if cluster and cluster.id == kept.cluster_id and user.sees_set(cluster.cluster_set):
                yield KeptObjects(cluster=kept.cluster, since=kept.since, objects=list(kept.objects))

    def _encode_cluster(self, work: str, listed: ListedCluster) -> bytes:
        cluster, assignment = listed.cluster, listed.assignment
        key = assignment_key(work, cluster.name)
        progress, status = self._indexes.progress.get(key), self._indexes.current_status(key, assignment)
        if status:
            conditions = status.conditions.encode()
        else:
            unknown = Finding(status="Unknown", reason="Pending" if cluster.source == "Agent" else "NoAgent")
            findings = dict.fromkeys(("Applied", "Available", "Degraded"), unknown)
            conditions = CONDITIONS.dump_json(to_conditions(findings, (), assignment.issued_at))
        stale_since = None
        if silence := cluster.condition("Unreachable"):
            stale_since = timestamp(cluster.heard_at) if cluster.heard_at else silence.last_transition_time
            conditions = _with_availability_unknown(conditions, stale_since)
        return orjson.dumps(
            {
                "cluster": assignment.cluster,
                "generation": assignment.generation,
                "replicas": assignment.replicas,
                "readyReplicas": progress.ready_replicas if progress else 0,
                "removing": assignment.action != "Apply",
                "unconfirmed": listed.unconfirmed,
                "state": listed.state,
                "message": listed.message,
                "stage": listed.stage,
                "staleSince": stale_since,
                "conditions": orjson.Fragment(conditions),
                "manifestConditions": orjson.Fragment(status.manifest_conditions) if status else [],
            },
            option=orjson.OPT_UTC_Z,
        )


def _with_availability_unknown(reported: bytes, since: datetime) -> bytes:
    conditions = CONDITIONS.validate_json(reported)
    for number, each in enumerate(conditions):
        if each.type == "Available":
            message = f"the cluster was last heard at {time_text(since)}, when this was {each.status}"
            conditions[number] = each.replace(
                status="Unknown", reason="Stale", message=message, last_transition_time=since
            )
    return CONDITIONS.dump_json(conditions)


def _rollout(work: WorkRecord, now: float | None) -> RolloutStatus:
    def with_time_left(stage: StageStatus) -> StageStatus:
        if now is None or stage.soak_until is None:
            return stage
        left = math.floor(stage.soak_until.timestamp() - now)
        return stage.replace(soak_seconds_left=min(max(left, 0), stage.soak_seconds))

    return RolloutStatus(
        outcome=work.outcome,
        paused_by=work.paused_by,
        stage=work.present_stage.name if work.present_stage else None,
        stages=[with_time_left(stage) for stage in work.stages if stage.clusters or stage.name != LAST_STAGE],
        failures=list(work.failure_notes),
        rollback=work.rollback,
    )


def _encode(
    work: WorkRecord,
    spec: bytes,
    clusters: list[bytes],
    continue_: str | None,
    kept: Sequence[KeptObjects] = (),
    strays: Sequence[str] = (),
    now: float | None = None,
    writable: bool | None = None,
) -> bytes:
    status = {
        "conditions": orjson.Fragment(CONDITIONS.dump_json(list(work.conditions))),
        "summary": orjson.Fragment(work.summary.encode()),
        "rollout": orjson.Fragment(_rollout(work, now).encode()),
        "clusters": [orjson.Fragment(cluster) for cluster in clusters],
        "kept": [orjson.Fragment(each.encode()) for each in kept],
        "strayClusters": strays,
    }
    return orjson.dumps(
        {
            "name": work.name,
            "namespace": work.namespace,
            "generation": work.generation,
            "rights": "Admin" if work.rights.privileged else "Team",
            "createdAt": work.created_at,
            "deletedAt": work.deleted_at,
            "revision": work.revision,
            "spec": orjson.Fragment(spec),
            "status": status | {"clustersContinue": continue_} if continue_ else status,
        }
        | ({} if writable is None else {"writable": writable}),
        option=orjson.OPT_UTC_Z,
    )
