"""Tunes planners on training seeds: ``python -m benchmarks.geo.tuning PLANNER...``

One setting after another takes the value with the fewest violations, then the lowest total cost.
Tune ``ecmws-reserve`` before ``tidemill geo train``, and ``ecmws`` after it.
"""

import functools
import json
import sys

from tidemill.geo.planners.catalogue import TUNED, make_planner
from tidemill.geo.simulation import simulate
from tidemill.geo.study import grid
from tidemill.geo.system_file import load_system

# The search starts from each setting's first value.
CHOICES = {
    "ecmws-reserve": {
        "beta": [1.0, 0.0, 3.0, 10.0],
        "task_order": ["TS3", "TS1", "TS2"],
        "alphas": [[0.4, 0.2, 0.4], [0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]],
    },
    # From 0.5 the policy places nothing, which is ecmws-reserve.
    "ecmws": {"threshold": [0.2, 0.1, 0.3]},
    "ecwsd": {"max_evals": [10, 3], "assume_fastest": [False, True], "reach": [0.6, 0.03]},
    "dews": {"max_evals": [10, 3], "passes": [1, 3], "reach": [0.6, 0.03]},
    "tidemill": {"foresight": [2.0, 1.0]},
}
# One Latin square, thinned so that most of the time goes to Montage, as most of the bill does.
CELLS = [
    cell
    for number, cell in enumerate(grid.full_grid(grid.SOURCES, repeats=1, fifths=1))
    if number % (2 if cell.recipe == "montage" else 6) == 0
]


@functools.cache
def instances():
    system, purpose = load_system(), grid.Purpose.TRAINING
    pools = {source: grid.make_pool(source, purpose, 0) for source in grid.SOURCES}
    return system, [
        grid.make_instance(system, pools[cell.recipe, cell.tasks], cell, purpose, 0)
        for cell in CELLS
    ]


def score(name, settings):
    system, cases = instances()
    outcomes = [simulate(system, case, make_planner(name, system, **settings)) for case in cases]
    violations, cost, seconds = (
        sum(getattr(outcome, field) for outcome in outcomes)
        for field in ("violations", "cost", "seconds")
    )
    print(f"{name} {settings}: {cost:.3f}, {violations} late, {seconds:.0f} s", flush=True)
    return violations, cost


def tune(name):
    best = {setting: values[0] for setting, values in CHOICES[name].items()}
    lowest = score(name, best)
    for setting, values in CHOICES[name].items():
        for value in values[1:]:
            if (found := score(name, best | {setting: value})) < lowest:
                best, lowest = best | {setting: value}, found
    return best


if __name__ == "__main__":
    if not sys.argv[1:] or not CHOICES.keys() >= set(sys.argv[1:]):
        sys.exit(f"Name the planners to tune, of {', '.join(CHOICES)}.")
    for planner in sys.argv[1:]:
        chosen = {planner: tune(planner)}
        TUNED.write_text(json.dumps(json.loads(TUNED.read_text()) | chosen, indent=2) + "\n")
