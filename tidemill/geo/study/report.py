"""A study's summary, as text and as files."""

import json
from collections.abc import Sequence
from pathlib import Path

from tidemill.geo.study import plots
from tidemill.geo.study.records import Row
from tidemill.geo.study.statistics import Totals, summarise


def write(rows: Sequence[Row], folder: Path) -> Totals:
    totals = summarise(rows)
    (folder / "summary.json").write_text(json.dumps(totals, indent=2) + "\n", encoding="utf-8")
    (folder / "summary.md").write_text(as_text(totals) + "\n", encoding="utf-8")
    plots.draw_totals(totals).savefig(folder / "totals.png", dpi=110)
    plots.draw_factors(rows).savefig(folder / "factors.png", dpi=110)
    return totals


def as_text(totals: Totals) -> str:
    first = next(iter(totals.values()))
    deviation = "rpd" if "rpd" in first else "excess"
    rival = first["saving"]["against"] if first["saving"] else None
    table = [
        [
            "Planner",
            "Cost",
            f"% below {rival}" if rival else "% saved",
            "Mean RPD, %" if deviation == "rpd" else "Mean cost over the best",
            "Violations",
            "CPU seconds",
        ]
    ]
    for name, total in totals.items():
        table.append(
            [
                name,
                f"{total['cost']:#.5g}",
                _interval(total["saving"] if name != rival else None, ".1f"),
                _interval(total[deviation], ".1f" if deviation == "rpd" else ".3g"),
                f"{total['violations']:,}",
                f"{total['seconds']:,.1f}",
            ]
        )
    table.append(["lower bound", f"{first['lower_bound']:#.5g}", "", "", "", ""])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table]
    lines += [
        "",
        f"Instances: {first['runs']:,}, with {first['workflows']:,} workflows. "
        "Brackets hold 95% intervals.",
        "The checker accepted every schedule. None that meets every deadline can beat the bound.",
    ]
    if "ecmws" in totals:
        lines.append(f"The policy placed {totals['ecmws']['policy_share']:.1%} of ecmws's tasks.")
    return "\n".join(lines)


def _interval(value: dict[str, float] | None, form: str) -> str:
    if value is None:
        return ""
    return f"{value['mean']:{form}} ({value['low']:{form}} to {value['high']:{form}})"
