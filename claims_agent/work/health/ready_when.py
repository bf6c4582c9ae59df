"""A work's own rule for when an object is available, in place of its kind's."""

from dataclasses import replace

import orjson

from claims_agent.kube.api import Object
from claims_agent.work.health.kinds import Health, counts_ready_replicas
from registry.schema.work_feedback import ReadyWhen, compile_path
from registry.schema.work_manifests import is_secret

_SHOWN_LENGTH = 64


def judged(health: Health, live: Object, rule: ReadyWhen) -> Health:
    """`health` is what the kind's rules say. Its failure stands only while the rule is not met."""
    found = [value for value in compile_path(rule.json_path).findall(live) if value is not None]
    others = [value for value in found if not _equals(value, rule.equals)]
    if found and not others:
        ready = health.ready if counts_ready_replicas(live) else health.wanted
        return replace(health, available=True, message="its readyWhen is met", failure=None, ready=ready)
    if is_secret(live):
        message = "its readyWhen is not met"
    else:
        seen = _text(others[0])[:_SHOWN_LENGTH] if others else "not set"
        message = f"{rule.json_path} is {seen}, and readyWhen asks for {_text(rule.equals)[:_SHOWN_LENGTH]}"
    return replace(health, available=False, message=message, finished=False)


def _equals(value: object, wanted: object) -> bool:
    """As text, as `kubectl wait` compares. YAML reads an unquoted `True` as a boolean, but a condition's is text."""
    if isinstance(wanted, bool):
        return _text(value).lower() == _text(wanted)
    return _text(value) == _text(wanted) or (not isinstance(value, bool) and value == wanted)


def _text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
