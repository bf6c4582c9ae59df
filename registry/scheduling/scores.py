"""The operations of the scores API, with their permission checks.

No controller follows scores. Like any preference, one counts whenever a placement next chooses, and moves nothing.
"""

from collections.abc import Iterator, Mapping

from registry.core import Core
from registry.fleet.preconditions import check_if_match
from registry.fleet.transaction import Transaction
from registry.identity.callers import User
from registry.scheduling.score_records import SCORE, ScoreRecord
from registry.schema.base import quote, timestamp
from registry.schema.errors import Conflict, Forbidden, NotFound
from registry.schema.scores import MAX_SCORES_PER_NAMESPACE, Score, ScoreSpec


class Scores:
    def __init__(self, core: Core) -> None:
        self._fleet = core.fleet
        self._clusters = core.cluster_index.clusters
        self._table = core.fleet.table(SCORE)

    def read(self, namespace: str, name: str, user: User) -> Score:
        return self._to_wire(self._get(namespace, name, user), user)

    def scan(self, namespace: str | None, after: str | None, user: User) -> Iterator[tuple[str, Score]]:
        if namespace is not None:
            user.require_namespace(namespace)
        found = self._table.scan(prefix="" if namespace is None else f"{namespace}/", after=after)
        return ((key, self._to_wire(record, user)) for key, record in found if user.sees_namespace(record.namespace))

    async def put(self, namespace: str, name: str, spec: ScoreSpec, user: User, if_match: str | None) -> Score:
        user.require_namespace(namespace)
        key = f"{namespace}/{name}"

        def decide(tx: Transaction) -> ScoreRecord:
            tx.apply_staged()
            old = self._table.get(key)
            check_if_match(if_match, old.revision if old else None)
            if old is None:
                self._check_namespace_limit(namespace)
            else:
                self._check_may_replace(old, user, tx.now)
            values = self._visible(spec.values, user)
            new = ScoreRecord(
                namespace=namespace, name=name, values=values, ttl_seconds=spec.ttl_seconds, updated=tx.now
            )
            new = tx.put(SCORE, key, new)
            tx.audit(user.actor, "update" if old else "create", f"{len(values)} values")
            return new

        return self._to_wire(await self._fleet.write(decide), user)

    async def delete(self, namespace: str, name: str, user: User, if_match: str | None) -> None:
        def decide(tx: Transaction) -> None:
            record = self._get(namespace, name, user)
            check_if_match(if_match, record.revision)
            self._check_may_replace(record, user, tx.now)
            tx.delete(SCORE, f"{namespace}/{name}")
            tx.audit(user.actor, "delete")

        await self._fleet.write(decide)

    def _get(self, namespace: str, name: str, user: User) -> ScoreRecord:
        user.require_namespace(namespace)
        if (record := self._table.get(f"{namespace}/{name}")) is None:
            raise NotFound(f"there is no score {quote(name)} in namespace {quote(namespace)}")
        return record

    def _visible(self, values: Mapping[str, float], user: User) -> dict[str, float]:
        """For a limited token, a hidden cluster and an unknown one are left out alike."""
        if user.cluster_sets is None:
            return dict(values)
        clusters = filter(None, map(self._clusters.get, values))
        return {cluster.name: values[cluster.name] for cluster in clusters if user.sees_set(cluster.cluster_set)}

    def _check_may_replace(self, record: ScoreRecord, user: User, now: float) -> None:
        clusters = filter(None, map(self._clusters.get, record.values))
        if not record.has_expired(now) and not all(user.sees_set(cluster.cluster_set) for cluster in clusters):
            raise Forbidden(f"score {record.name} has values in cluster sets that this token does not reach")

    def _check_namespace_limit(self, namespace: str) -> None:
        if sum(1 for _ in self._table.scan(prefix=f"{namespace}/")) >= MAX_SCORES_PER_NAMESPACE:
            raise Conflict(
                f"namespace {namespace} holds {MAX_SCORES_PER_NAMESPACE} scores, which is the limit; delete some",
                code="TooManyScores",
            )

    def _to_wire(self, record: ScoreRecord, user: User) -> Score:
        return Score.model_construct(
            name=record.name,
            namespace=record.namespace,
            values=self._visible(record.values, user),
            ttl_seconds=record.ttl_seconds,
            updated_at=timestamp(record.updated),
            expires_at=timestamp(record.updated + record.ttl_seconds) if record.ttl_seconds else None,
            expired=record.has_expired(self._fleet.clock.now()),
            revision=record.revision,
        )
