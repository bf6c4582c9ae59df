"""Corrects the status from an agent of 0.1.0, which knows nothing of hooks, sync waves or `readyWhen`."""

from registry.delivery.spec_facts import SpecFacts
from registry.schema.work_protocol import Finding, Outcome, as_text

_UNORDERED = "the agent is 0.1.0, which applies hooks as ordinary objects and all sync waves at once; upgrade it"
_UNCHECKED = Finding(
    status="Unknown", reason="AgentTooOld", message="the agent is 0.1.0, which cannot check readyWhen; upgrade it"
)


def corrected(outcome: Outcome, facts: SpecFacts, ordinals: list[int]) -> Outcome:
    """`ordinals` are those of the outcome's objects. Works with hooks ran on such agents before, and must go on."""
    if facts.is_ordered:
        message = "; ".join(filter(None, (_UNORDERED, outcome.applied.message)))
        outcome = outcome.replace(applied=outcome.applied.replace(message=as_text(message)))
    if facts.ready_when and outcome.applied.holds:
        objects = [
            each.replace(available=_UNCHECKED) if ordinal in facts.ready_when else each
            for ordinal, each in zip(ordinals, outcome.objects, strict=True)
        ]
        outcome = outcome.replace(available=_UNCHECKED, objects=objects)
    return outcome
