"""Records how a work's Jobs ended, since `ttlSecondsAfterFinished` deletes the only other sign of it.

A Job is applied with a long time to live until its result is in the AppliedWork, and then with the manifest's own.
"""

from claims_agent.kube.api import Object
from claims_agent.work.health import kinds
from claims_agent.work.health.kinds import Health
from registry.schema.work_manifests import dig, group_kind
from registry.schema.work_protocol import COMPLETE, WantedObject, as_text

UNFINISHED = "Unfinished"
VANISHED = "it was deleted before it was seen to end"

_TTL = "ttlSecondsAfterFinished"
_HELD_SECONDS = 24 * 3600
# All results of a work must fit in one annotation.
_RESULT_BYTES = 200


def is_recorded(wanted: WantedObject) -> bool:
    """A create-only Job could not be given its own time to live afterwards."""
    manifest = wanted.manifest
    return (
        group_kind(manifest) == ("batch", "Job") and type(dig(manifest, "spec", _TTL)) is int and not wanted.create_only
    )


def holding_ttl(wanted: WantedObject) -> WantedObject:
    spec = wanted.manifest["spec"]
    return wanted.replace(manifest=wanted.manifest | {"spec": spec | {_TTL: max(spec[_TTL], _HELD_SECONDS)}})


def own_ttl_patch(wanted: WantedObject) -> Object:
    return {"spec": {_TTL: wanted.manifest["spec"][_TTL]}}


def result_of(live: Object, health: Health) -> str:
    """`COMPLETE`, `UNFINISHED`, or why it failed. `health` has more detail, but is degraded by passing problems too."""
    own = kinds.check(live)
    if own.failure:
        return as_text(health.failure or own.failure).encode()[:_RESULT_BYTES].decode(errors="ignore")
    return COMPLETE if own.finished else UNFINISHED


def failure_of(result: str) -> str | None:
    """For a Job that is gone."""
    if result == UNFINISHED:
        return VANISHED
    return None if result == COMPLETE else result
