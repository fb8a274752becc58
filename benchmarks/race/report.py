"""Results as Markdown."""

import math
from collections.abc import Iterable, Sequence

from benchmarks.race.results import Results, Summary
from benchmarks.race.rows import Ceiling, Row
from benchmarks.race.systems import SUBJECT, SYSTEMS
from benchmarks.race.verdicts import Outcome, Verdict, find_losses, judge


def render_report(results: Results) -> str:
    sections = [
        "## Results",
        "Median (lowest to highest). Tidemill's figure is that of its worst variant.",
        systems_table(results),
    ]
    if SYSTEMS[SUBJECT] in results.systems:
        sections += ["## Tidemill's variants", variants_table(results)]
        sections += ["## Bars", bars_table(results)]
        sections += ["## Rows that Tidemill loses", losses_list(results)]
    return "\n\n".join(sections)


def systems_table(results: Results) -> str:
    def cells(row: Row) -> list[str]:
        return [
            _cell(results.worst(row, system.name), results.failed(row, system.name))
            for system in results.systems
        ]

    header = ["Work", *(system.title for system in results.systems)]
    return _table(header, ([_label(row), *cells(row)] for row in results.rows))


def variants_table(results: Results) -> str:
    variants = SYSTEMS[SUBJECT].variants

    def cells(row: Row) -> list[str]:
        failed = results.failed(row, SUBJECT)
        return [_cell(results.summary(row, SUBJECT, variant), failed) for variant in variants]

    header = ["Work", *(f"`{variant}`" for variant in variants)]
    return _table(header, ([_label(row), *cells(row)] for row in results.rows))


def bars_table(results: Results) -> str:
    if not (verdicts := judge(results)):
        return "None applies to these rows and systems."
    return _table(["Work", "Bar", "Reached", "Verdict"], map(_verdict_cells, verdicts))


def losses_list(results: Results) -> str:
    lines = [
        f"- {loss.row.title}: {SYSTEMS[loss.peer].title} is {number(loss.peer_lead)}x better."
        for loss in find_losses(results)
    ]
    return "\n".join(lines) or "None among those measured."


def number(value: float) -> str:
    """Format to three significant digits, never with an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def _verdict_cells(verdict: Verdict) -> list[str]:
    bar = verdict.bar
    if isinstance(bar, Ceiling):
        suffix = f" {verdict.row.unit}"
        wanted = f"at most {bar.limit:g}{suffix}"
    else:
        suffix = "x"
        margin = "no worse" if bar.factor == 1 else f"{bar.factor:g}x better"
        wanted = f"{margin} than {SYSTEMS[bar.peer].title}"
    reached = "a trial failed" if verdict.reached is None else number(verdict.reached) + suffix
    outcome = verdict.outcome if verdict.outcome is Outcome.MET else f"**{verdict.outcome}**"
    return [verdict.row.title, wanted, reached, outcome]


def _label(row: Row) -> str:
    return f"{row.title}, {row.unit}"


def _cell(summary: Summary | None, failed: bool) -> str:
    if summary is None:
        return "failed" if failed else "n/a"
    if summary.low == summary.high:
        return number(summary.median)
    return f"{number(summary.median)} ({number(summary.low)} to {number(summary.high)})"


def _table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    lines = [header, *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
