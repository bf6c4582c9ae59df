"""What a benchmark reports."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    target: str = ""
    """In words, such as "at least 20"."""


def table(figures: Sequence[Figure], baseline: Mapping[str, float] | None = None) -> str:
    """`baseline` holds the same figures, by name, as an earlier commit measured them."""
    compared = ["Baseline", "To the baseline"] if baseline is not None else []
    rows = [["Work", "Measured", *compared, "Target"]]
    for figure in figures:
        cells = [figure.name, _amount(figure.value, figure.unit)]
        if baseline is not None:
            old = baseline.get(figure.name)
            cells += [_amount(old, figure.unit), _amount(figure.value / old, "x")] if old else ["", ""]
        rows.append([*cells, figure.target])
    header, *body = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def _amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def percentile(samples: Sequence[float], share: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[share - 1]
