"""Results as one panel of bars for each row."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.race.report import number
from benchmarks.race.results import Results
from benchmarks.race.rows import Row
from benchmarks.race.systems import SUBJECT, WORKERS

COLUMNS = 3
SUBJECT_COLOUR, PEER_COLOUR, INK = "#0b7285", "#b8c0c8", "#343a40"


def write_plot(results: Results, path: Path) -> None:
    columns = min(COLUMNS, len(results.rows))
    lines = math.ceil(len(results.rows) / columns)
    height = lines * (1.0 + 0.25 * len(results.systems)) + 0.6
    figure = Figure(figsize=(4.8 * columns, height), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.12)
    figure.suptitle(
        f"{WORKERS} single-threaded workers; median and range of runs.\n"
        "Tidemill is shown in its worst variant.",
        fontsize=10,
    )
    for index, row in enumerate(results.rows, start=1):
        _draw_row(figure.add_subplot(lines, columns, index), results, row)
    figure.savefig(path, dpi=130)


def _draw_row(axes: Axes, results: Results, row: Row) -> None:
    for position, system in enumerate(results.systems):
        if summary := results.worst(row, system.name):
            colour = SUBJECT_COLOUR if system.name == SUBJECT else PEER_COLOUR
            axes.barh(position, summary.median, height=0.7, color=colour)
            axes.hlines(position, summary.low, summary.high, color=INK, linewidth=1)
            label, end = number(summary.median), max(0, summary.high)
        else:
            label, end = "failed" if results.failed(row, system.name) else "n/a", 0
        axes.annotate(
            label, (end, position), (4, 0), textcoords="offset points", va="center", fontsize=9
        )
    direction = "higher" if row.higher_is_better else "lower"
    axes.set_title(row.title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xlabel(f"{row.unit}; {direction} is better", loc="left", fontsize=9, color=INK)
    axes.set_yticks(range(len(results.systems)), [system.title for system in results.systems])
    axes.set_ylim(len(results.systems) - 0.5, -0.5)
    axes.set_xlim(0, axes.get_xlim()[1] * 1.2)  # Leaves room for the longest bar's label.
    axes.set_xticks([])
    axes.tick_params(length=0, labelsize=9)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
