"""How long our planner takes on the most crowded cells: ``python -m benchmarks.geo.speed``"""

import sys
import time

from tidemill import geo
from tidemill.geo.recipes import RECIPES
from tidemill.geo.study import grid

BAR = 1.0  # CPU seconds for each new workflow, with whatever is planned again beside it.


class Timed:
    def __init__(self, planner):
        self._planner = planner
        self.seconds = []

    def plan(self, batch, now):
        began = time.process_time()
        plans = self._planner.plan(batch, now)
        self.seconds += [(time.process_time() - began) / len(batch)] * len(batch)
        return plans


def main():
    system, purpose, seconds = geo.load_system(), grid.Purpose.EVALUATION, []
    for recipe in RECIPES:
        pool = grid.make_pool((recipe, 200), purpose, 9527)
        for rho in (0.2, 1.0):
            planner = Timed(geo.make_planner("tidemill", system))
            cell = grid.Cell(recipe, 120, 200, rho)
            geo.simulate(system, grid.make_instance(system, pool, cell, purpose, 9527), planner)
            seconds += planner.seconds
    mean, worst = sum(seconds) / len(seconds), max(seconds)
    print(f"A 200-task workflow takes {mean:.3f} s on average, and {worst:.3f} s at worst.")
    return worst >= BAR


if __name__ == "__main__":
    sys.exit(main())
