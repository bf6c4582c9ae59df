"""Remembers which fields were put back, and who had changed them, so that the status can say so."""

from dataclasses import dataclass, field

from claims_agent.work.applied_work import ObjectKey
from claims_agent.work.managed_fields import Path, describe
from registry.schema.work_protocol import Finding, yes

FIELD_CONFLICT = "FieldConflict"

_REMEMBERED_SECONDS = 600
_NAMED_FIELDS = 3


@dataclass
class _Conflict:
    managers: dict[Path, str]
    at: float
    repeated: bool


@dataclass
class FieldConflicts:
    _latest: dict[ObjectKey, _Conflict] = field(default_factory=dict)

    def record(self, key: ObjectKey, managers: dict[Path, str], now: float) -> None:
        if managers:
            earlier = self._recent(key, now)
            repeated = earlier is not None and not earlier.managers.keys().isdisjoint(managers)
            self._latest[key] = _Conflict(managers, now, repeated)

    def noted_in(self, applied: Finding, key: ObjectKey, now: float) -> Finding:
        """Add the object's latest conflict to its Applied condition. Values are never quoted."""
        if not applied.holds or not (conflict := self._recent(key, now)):
            return applied
        fields = ", ".join(map(describe, list(conflict.managers)[:_NAMED_FIELDS]))
        if (more := len(conflict.managers) - _NAMED_FIELDS) > 0:
            fields += f" and {more} more"
        managers = " and ".join(sorted(set(conflict.managers.values())))
        if conflict.repeated:
            advice = "take it out of the manifest, or list it in the option ignoreFields"
            return yes(FIELD_CONFLICT, f"{managers} keeps changing {fields}, which is put back each time; {advice}")
        return yes(applied.reason, f"{managers} changed {fields}, which was put back")

    def _recent(self, key: ObjectKey, now: float) -> _Conflict | None:
        conflict = self._latest.get(key)
        return conflict if conflict and now - conflict.at < _REMEMBERED_SECONDS else None
