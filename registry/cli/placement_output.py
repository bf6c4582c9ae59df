"""A placement's answer, for people."""

from collections.abc import Sequence

from registry.cli.output import Columns, Table
from registry.cli.terminal import note, say
from registry.schema.placement import Decision, PlacementAnswer, Verdict

UNSATISFIED = 3
"""The exit code for a valid query that the fleet cannot meet."""

_SHOWN = 4

_DECISION_COLUMNS: Columns[Decision] = {
    "CLUSTER": lambda decision: decision.cluster,
    "REPLICAS": lambda decision: decision.replicas,
    "ENDPOINT": lambda decision: decision.endpoint and decision.endpoint.server,
    "LABELS": lambda decision: decision.labels,
    "CLAIMS": lambda decision: decision.claims,
}

_VERDICT_COLUMNS: Columns[Verdict] = {
    "CLUSTER": lambda verdict: verdict.cluster,
    "CHOSEN": lambda verdict: verdict.selected,
    "REASON": lambda verdict: verdict.reason,
    "MESSAGE": lambda verdict: verdict.message,
}


def summarize(decisions: Sequence[Decision]) -> list[str]:
    """The first few, for one cell of a table."""
    words = [f"{each.cluster}={each.replicas}" if each.replicas else each.cluster for each in decisions[:_SHOWN]]
    return [*words, f"+{len(decisions) - _SHOWN}"] if len(decisions) > _SHOWN else words


def print_answer(answer: PlacementAnswer) -> None:
    """Decisions and verdicts go to stdout; the summary goes to stderr."""
    decisions = answer.decisions
    if decisions:
        given = {name: get for name, get in _DECISION_COLUMNS.items() if any(get(d) is not None for d in decisions)}
        Table(given).print(decisions)
    if answer.explanation:
        if decisions:
            say()
        Table(_VERDICT_COLUMNS).print(sorted(answer.explanation, key=lambda verdict: not verdict.selected))
    for warning in answer.warnings:
        note(f"warning: {warning}")
    if answer.rejected:
        counts = sorted(answer.rejected.items(), key=lambda entry: -entry[1])
        note(f"Not eligible: {', '.join(f'{count} {reason}' for reason, count in counts)}")
    if not answer.satisfied:
        note(f"Not satisfied: {answer.message} ({answer.reason})")
    elif answer.message:
        note(answer.message)
    elif not decisions:
        note("Satisfied with no clusters.")
