"""Makespan against core-hours, as a picture."""

from collections.abc import Sequence
from typing import Any

from tidemill.config.units import format_duration
from tidemill.model.extras import require
from tidemill.simulation.rehearsal import Comparison

_STYLES = {
    "default": ("#0b6e99", "*", 220),
    "base": ("#c2571a", "s", 50),
    "task-count": ("#7a4fa3", "D", 45),
}
_OTHER = ("#707070", "o", 35)
_COLUMNS = 3


def new_figure() -> Any:
    return require("matplotlib.figure", "plot", "A plot").Figure(layout="constrained")


def draw(figure: Any, title: str, comparisons: Sequence[Comparison]) -> None:
    columns = min(len(comparisons), _COLUMNS)
    rows = -(-len(comparisons) // columns)
    figure.set_size_inches(4.6 * columns + 0.6, 4 * rows)
    figure.suptitle(title, parse_math=False)
    for index, comparison in enumerate(comparisons, start=1):
        _draw_one(figure.add_subplot(rows, columns, index), comparison)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
    )


def _draw_one(axes: Any, comparison: Comparison) -> None:
    longest = max(each.makespan for each in comparison.outcomes)
    unit, seconds = (
        ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 300 else ("s", 1)
    )
    fixed = []
    for each in comparison.outcomes:
        point = (each.makespan / seconds, each.core_seconds / 3600)
        if each.policy.startswith("fixed-"):
            fixed.append(point)
            axes.annotate(
                each.policy[6:], point, xytext=(5, 4), textcoords="offset points", color=_OTHER[0]
            )
        else:
            colour, marker, size = _STYLES.get(each.policy, _OTHER)
            axes.scatter(*point, c=colour, marker=marker, s=size, label=each.policy, zorder=3)
    if fixed:
        axes.plot(
            *zip(*fixed, strict=True), "o-", c=_OTHER[0], lw=0.7, ms=5, label="fixed, by jobs"
        )
    makespan, core_seconds = comparison.lower_bounds
    axes.axvline(makespan / seconds, c="black", ls=":", lw=1, label="lower bounds")
    axes.axhline(core_seconds / 3600, c="black", ls=":", lw=1)
    axes.set(xlabel=f"Makespan, {unit}", ylabel="Core-hours")
    axes.set_title(
        f"Queue wait {format_duration(comparison.partition.queue_wait)}", fontsize="medium"
    )
    axes.margins(0.1)
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
