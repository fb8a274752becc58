"""Finding the gap and the start at which a task, and the haste it causes, cost least."""

import math
from typing import NamedTuple

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.drafts import Problem
from tidemill.geo.planners.thrift.gaps import Gaps
from tidemill.geo.planners.thrift.haste import Haste
from tidemill.geo.tariff import JOULES_PER_KWH
from tidemill.model.prices import HOUR

_IMPATIENCE = 0.002  # A second's wait weighs this much of a second's work, to settle near ties.
_MOST_DELAYS = 12


class Choice(NamedTuple):
    gap: int
    start: float
    finish: float


class Placer:
    """For one workflow."""

    def __init__(self, problem: Problem, foresight: float) -> None:
        self.problem = problem
        haste = Haste(problem.system, problem.graph)
        prices = problem.tariff.prices[:, :-1]
        means = np.sort(prices.mean(axis=1))
        joule = max(float(np.abs(means[: -(-len(means) // 2)]).mean()), 1e-6) / JOULES_PER_KWH
        # The least seconds from each task's finish to the workflow's, with every link at its worst.
        self.tails: Floats = haste.seconds[:, -1]
        self._finishes = problem.submission.deadline - haste.seconds
        self._penalties = haste.joules * (foresight * joule)
        self._impatience = _IMPATIENCE * joule * float(problem.system.power.min())
        # The hours that are cheaper somewhere than the hour before, cheapest first.
        hours = 1 + np.flatnonzero((np.diff(prices) < 0).any(axis=0))
        hours = hours[prices[:, hours].min(axis=0).argsort(kind="stable")]
        self._drops: list[float] = (HOUR * (problem.tariff.first_hour + hours)).tolist()

    def choose(
        self, task: int, servers: list[int], gaps: Gaps, ready: float, limit: float
    ) -> Choice:
        """Of the runs that end by `limit`; failing that, the one that ends first."""
        durations = self.problem.durations(task, servers)[gaps.vms]
        starts = np.maximum(gaps.begins, ready)
        latest = np.minimum(gaps.ends, limit) - durations
        (fitting,) = (starts <= latest).nonzero()
        if not len(fitting):
            finishes = starts + durations
            gap = int(np.where(finishes <= gaps.ends, finishes, math.inf).argmin())
            return Choice(gap, starts.item(gap), finishes.item(gap))
        starts, durations, vms = starts[fitting], durations[fitting], gaps.vms[fitting]
        tariff = self.problem.tariff
        if ready // HOUR == limit // HOUR:
            finishes = starts + durations
            scores = durations * tariff.rates[tariff.column(ready)][vms]
        else:
            if drops := [time for time in self._drops if ready < time < limit][:_MOST_DELAYS]:
                # A row for each wish: to start at once, or as near to a drop as the gap allows.
                wishes = np.array([ready, *drops])[:, None]
                starts = np.maximum(starts, np.minimum(wishes, latest[fitting]))
            finishes = starts + durations
            scores = tariff.costs(starts, finishes, vms)
        scores += np.interp(finishes, self._finishes[task], self._penalties[task])
        scores += self._impatience * finishes
        best = int(scores.argmin())
        return Choice(fitting.item(best % len(fitting)), starts.item(best), finishes.item(best))
