"""The saved samples as a Markdown table."""

from __future__ import annotations

import statistics
from collections.abc import Mapping

from benchmarks.measuring import Samples
from benchmarks.targets import LINES, Line, Values


def markdown(rows: Mapping[str, Samples]) -> str:
    table = [["Measure", "tfrun", "Beside", "Ratio", "Target", "Verdict"], ["---"] * 6]
    table += [_cells(line, rows[line.row].values if line.row in rows else {}) for line in LINES]
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    if not rows:
        return text + "\n"
    machines = "; ".join(sorted({each.machine for each in rows.values()}))
    began = sorted(each.began for each in rows.values())
    runs = ", ".join(f"{name} {min(map(len, each.values.values()))}" for name, each in rows.items())
    return "\n".join(
        [
            f"{text}\n",
            f"Medians, with the lowest and the highest run. {machines}.",
            f"The rows began between {began[0]} and {began[-1]}. The fewest runs of any figure in each: {runs}.",
            *(note for each in rows.values() for note in each.notes),
            "",
        ]
    )


def figure(values: list[float], unit: str, spread: bool = True) -> str:
    if unit == "s" and max(values) < 1:
        values, unit = [1000 * value for value in values], "ms"
    median = f"{_number(statistics.median(values))}{'' if unit == '%' else ' '}{unit}"
    low, high = _number(min(values)), _number(max(values))
    return f"{median} ({low} to {high})" if spread and low != high else median


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(line: Line, values: Values) -> list[str]:
    verdict = line.verdict(values)
    if line.ours not in values:
        return [line.measure, "", "", "", line.target, verdict]
    ratio = line.ratio(values)
    return [
        line.measure,
        figure(values[line.ours], line.unit),
        "<br>".join(f"{label}: {figure(each, line.unit)}" for label, each in line.others(values).items()),
        "" if ratio is None else f"{ratio:.2f}",
        line.target,
        verdict.replace("missed", "**missed**"),
    ]
