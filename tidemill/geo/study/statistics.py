"""Each planner's totals over a study, with 95% intervals across its instances."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.study.records import Row

PUBLISHED = ("ecmws", "ecwsd", "dews")
Totals = dict[str, dict[str, Any]]
_RESAMPLES = 2000


def summarise(rows: Sequence[Row]) -> Totals:
    """`rows` has every planner on every instance, in one order of instances."""
    names = list(dict.fromkeys(row.planner for row in rows))
    runs = {name: [row for row in rows if row.planner == name] for name in names}
    costs = {name: np.array([row.cost for row in runs[name]]) for name in names}
    best = np.min(list(costs.values()), axis=0)
    # A percentage of a bill of nothing, or less, would mislead.
    is_relative = bool((best > 0).all())
    published = [name for name in PUBLISHED if name in costs]
    rival = min(published, key=lambda name: costs[name].sum(), default=None)
    totals: Totals = {}
    for name in names:
        cost, own = costs[name], runs[name]
        excess = 100 * (cost - best) / best if is_relative else cost - best
        totals[name] = {
            "cost": float(cost.sum()),
            "violations": sum(row.violations for row in own),
            "seconds": sum(row.seconds for row in own),
            "runs": len(own),
            "workflows": sum(row.N for row in own),
            "lower_bound": sum(row.lower_bound for row in own),
            "policy_share": sum(row.policy_tasks for row in own) / sum(row.tasks for row in own),
            "rpd" if is_relative else "excess": ratio(excess, np.ones(len(own))),
            "saving": None,
        }
        if rival is not None:
            saving = ratio(100 * (costs[rival] - cost), costs[rival])
            totals[name]["saving"] = saving and {"against": rival, **saving}
    return totals


def ratio(above: Floats, below: Floats) -> dict[str, float] | None:
    """The ratio of two sums, with a percentile bootstrap over instances."""
    random = np.random.default_rng(0)
    draws = (random.integers(len(above), size=len(above)) for _ in range(_RESAMPLES))
    sums = np.array([(above[draw].sum(), abs(below[draw].sum())) for draw in draws])
    if not (below.sum() and sums[:, 1].all()):
        return None
    low, high = np.percentile(sums[:, 0] / sums[:, 1], [2.5, 97.5]).tolist()
    return {"mean": float(above.sum() / abs(below.sum())), "low": low, "high": high}
