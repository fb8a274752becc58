"""A study's results, as pictures."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidemill.geo.study.records import Row
from tidemill.geo.study.statistics import Totals, ratio
from tidemill.model.extras import require

_BLIND = ("random", "heft")
_COLOURS = {
    "random": "#b0b0b0",
    "heft": "#707070",
    "dews": "#c2571a",
    "ecwsd": "#7a4fa3",
    "ecmws": "#2e8b57",
    "ecmws-reserve": "#8fc9a5",
    "tidemill": "#0b6e99",
}


def draw_totals(totals: Totals) -> Any:
    figure = _figure(7, 1.4 + 0.4 * len(totals))
    axes = figure.add_subplot()
    costs = [total["cost"] for total in totals.values()]
    bars = axes.barh(list(totals), costs, color=[_COLOURS.get(n, "#d4a017") for n in totals])
    labels = [f"{each['cost']:.4g}, {each['violations']:,} late" for each in totals.values()]
    axes.bar_label(bars, labels, padding=4)
    bound = next(iter(totals.values()))["lower_bound"]
    axes.axvline(bound, c="black", ls=":", lw=1, label="lower bound")
    axes.set(xlabel="Total cost")
    axes.margins(x=0.3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


def draw_factors(rows: Sequence[Row]) -> Any:
    """Planners that are blind to prices are left out, since they would flatten the rest."""
    rows = [row for row in rows if row.planner not in _BLIND] or rows
    figure = _figure(12, 3.8)
    panels = figure.subplots(1, 4, sharey=True)
    for axes, factor in zip(panels, ("recipe", "N", "n", "rho"), strict=True):
        _draw_factor(axes, rows, factor)
    panels[0].set_ylabel("Cost over the lower bound, %")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=6, frameon=False)
    return figure


def _figure(width: float, height: float) -> Any:
    module = require("matplotlib.figure", "geo", "A plot")
    return module.Figure((width, height), layout="constrained")


def _draw_factor(axes: Any, rows: Sequence[Row], factor: str) -> None:
    levels = sorted({getattr(row, factor) for row in rows})
    groups: dict[str, dict[Any, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        groups[row.planner][getattr(row, factor)].append(row)
    for number, (name, by_level) in enumerate(groups.items()):
        mean, low, high = np.array([_over_bound(by_level[level]) for level in levels]).T
        places = np.arange(len(levels)) + 0.06 * (number - (len(groups) - 1) / 2)
        colour = _COLOURS.get(name, "#d4a017")
        axes.plot(places, mean, "o" if factor == "recipe" else "o-", c=colour, ms=4, label=name)
        axes.vlines(places, low, high, color=colour, lw=1)
    axes.set_xticks(range(len(levels)), map(str, levels), parse_math=False)
    axes.set(xlabel=factor, xlim=(-0.5, len(levels) - 0.5))
    axes.spines[["top", "right"]].set_visible(False)


def _over_bound(rows: Sequence[Row]) -> list[float]:
    costs, bounds = np.array([(row.cost, row.lower_bound) for row in rows]).T
    found = ratio(100 * (costs - bounds), bounds)
    return [found[part] if found else np.nan for part in ("mean", "low", "high")]
