"""A cluster's answers. Members are not trusted: one is believed only about its own present orders, within bounds."""

from datetime import datetime
from typing import Any

import orjson

from registry.core import Core
from registry.delivery.indexes import WorkIndexes
from registry.delivery.reconciler import forget
from registry.delivery.records import PROGRESS, ProgressRecord, assignment_key, content_key, work_key
from registry.fleet.transaction import Transaction
from registry.schema.base import timestamp
from registry.schema.work_protocol import Findings, ObjectOutcome, Outcome, Outcomes, OutcomesReceipt

_IDENTIFIER = ("group", "version", "kind", "resource", "namespace", "name")


class StatusReceiver:
    def __init__(self, core: Core, indexes: WorkIndexes) -> None:
        self._fleet = core.fleet
        self._indexes = indexes

    async def accept(self, cluster: str, outcomes: Outcomes) -> OutcomesReceipt:
        latest = {work_key(each.namespace, each.name): each for each in outcomes.items}

        def decide(tx: Transaction) -> int:
            return sum(self._accept(tx, cluster, work, outcome) for work, outcome in latest.items())

        return OutcomesReceipt(accepted=await self._fleet.write(decide))

    def _accept(self, tx: Transaction, cluster: str, work: str, outcome: Outcome) -> bool:
        tables, key = self._indexes, assignment_key(work, cluster)
        assignment, member = tables.assignments.get(key), tables.clusters.get(cluster)
        if not assignment or not member or (assignment.revision, assignment.cluster_id) != (outcome.version, member.id):
            return False
        applying = assignment.action == "Apply"
        if len(outcome.objects) > (
            tables.contents[content_key(work, assignment.generation)].manifests if applying else 0
        ):
            return False
        if not applying and outcome.applied.holds:
            forget(tx, key)
        else:
            tx.put(PROGRESS, key, _progress(outcome, tables.progress.get(key), timestamp(tx.now)))
        return True


def _progress(outcome: Outcome, old: ProgressRecord | None, now: datetime) -> ProgressRecord:
    earlier = (
        {_identity(each["identifier"]): each["conditions"] for each in orjson.loads(old.manifest_conditions)}
        if old
        else {}
    )
    manifests = [_manifest(ordinal, each, earlier, now) for ordinal, each in enumerate(outcome.objects)]
    available = outcome.applied.holds and outcome.available.holds
    return ProgressRecord(
        version=outcome.version,
        applied=outcome.applied.holds,
        available=available,
        degraded=outcome.degraded.holds,
        was_available=available or bool(old and old.version == outcome.version and old.was_available),
        replicas=outcome.replicas,
        ready_replicas=outcome.ready_replicas,
        conditions=_text(_conditions(outcome, orjson.loads(old.conditions) if old else [], now)),
        manifest_conditions=_text(manifests),
    )


def _manifest(ordinal: int, outcome: ObjectOutcome, earlier: dict[object, list[Any]], now: datetime) -> dict[str, Any]:
    identifier = {"ordinal": ordinal} | {field: getattr(outcome, field) for field in _IDENTIFIER}
    return {
        "identifier": identifier,
        "conditions": _conditions(outcome, earlier.get(_identity(identifier), []), now),
        "feedback": [value.model_dump() for value in outcome.feedback],
    }


def _identity(identifier: dict[str, Any]) -> object:
    return identifier["group"], identifier["kind"], identifier["namespace"], identifier["name"]


def _conditions(findings: Findings, earlier: list[Any], now: datetime) -> list[dict[str, Any]]:
    """As plain data: models would take most of the time that the write lock is held."""
    since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in earlier}
    return [
        {"type": type_, **vars(finding), "lastTransitionTime": since.get((type_, finding.status), now)}
        for type_, finding in (
            ("Applied", findings.applied),
            ("Available", findings.available),
            ("Degraded", findings.degraded),
        )
    ]


def _text(document: object) -> str:
    return orjson.dumps(document, option=orjson.OPT_UTC_Z).decode()
