"""Serializes works for the API. Cluster status is stored as JSON already, and is spliced in without being parsed."""

from collections.abc import Iterator

import orjson
from pydantic import TypeAdapter

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.records import AssignmentRecord, WorkRecord, assignment_key, content_key
from registry.delivery.revisions import SpecRevisions
from registry.delivery.summary import summarized, to_conditions
from registry.identity.callers import User
from registry.schema.clusters import Condition
from registry.schema.pages import within_page
from registry.schema.work_protocol import Finding

CONDITIONS = TypeAdapter(list[Condition])


class WorkSerializer:
    def __init__(self, core: Core, indexes: WorkIndexes, revisions: SpecRevisions) -> None:
        self._clock = core.fleet.clock
        self._indexes = indexes
        self._revisions = revisions

    def for_user(self, work: WorkRecord, user: User, *, with_clusters: bool = True) -> bytes:
        """A current work. Secrets are redacted unless the user has the permissions to change it."""
        content = self._indexes.contents[content_key(work.key, work.generation)]
        spec = (self._revisions.spec if work.rights.held_by(user) else self._revisions.redacted_spec)(work.key, content)
        clusters, continue_ = within_page(self.clusters(work, user)) if with_clusters else ([], None)
        return _encode(summarized(self._indexes, work, self._clock.now()), spec, clusters, continue_)

    def for_watchers(self, work: WorkRecord) -> bytes:
        """Any version of a work, redacted. If its spec is no longer stored, it shows no manifests."""
        content = self._indexes.contents.get(content_key(work.key, work.generation))
        if content is None:
            return _encode(work, orjson.dumps({"placement": work.placement, "manifests": []}), [], None)
        return _encode(work, self._revisions.redacted_spec(work.key, content), [], None)

    def clusters(self, work: WorkRecord, user: User, after: str | None = None) -> Iterator[tuple[str, bytes]]:
        start = assignment_key(work.key, after) if after else None
        for key, assignment in self._indexes.assignments.scan(prefix=f"{work.key}/", after=start):
            cluster = self._indexes.clusters.get(assignment.cluster)
            if cluster and user.sees_set(cluster.cluster_set):
                yield cluster.name, self._encode_cluster(key, assignment, has_agent=cluster.source == "Agent")

    def _encode_cluster(self, key: str, assignment: AssignmentRecord, *, has_agent: bool) -> bytes:
        progress, status = self._indexes.progress.get(key), self._indexes.current_status(key, assignment)
        if status:
            conditions = status.conditions.encode()
        else:
            unknown = Finding(status="Unknown", reason="Pending" if has_agent else "NoAgent")
            findings = dict.fromkeys(("Applied", "Available", "Degraded"), unknown)
            conditions = CONDITIONS.dump_json(to_conditions(findings, (), assignment.issued_at))
        return orjson.dumps(
            {
                "cluster": assignment.cluster,
                "generation": assignment.generation,
                "replicas": assignment.replicas,
                "readyReplicas": progress.ready_replicas if progress else 0,
                "removing": assignment.action != "Apply",
                "conditions": orjson.Fragment(conditions),
                "manifestConditions": orjson.Fragment(status.manifest_conditions) if status else [],
            }
        )


def _encode(work: WorkRecord, spec: bytes, clusters: list[bytes], continue_: str | None) -> bytes:
    status = {
        "conditions": orjson.Fragment(CONDITIONS.dump_json(list(work.conditions))),
        "summary": orjson.Fragment(work.summary.encode()),
        "clusters": [orjson.Fragment(cluster) for cluster in clusters],
    }
    return orjson.dumps(
        {
            "name": work.name,
            "namespace": work.namespace,
            "generation": work.generation,
            "rights": "Admin" if work.rights.privileged else "Team",
            "createdAt": work.created_at,
            "revision": work.revision,
            "spec": orjson.Fragment(spec),
            "status": status | {"clustersContinue": continue_} if continue_ else status,
        },
        option=orjson.OPT_UTC_Z,
    )
