"""A bill below which no schedule that meets every deadline can go, even with hindsight.

Tasks are freed from each other. Each may take any kind of VM on which it fits between its earliest
start and latest finish, and pays the lowest rate of that window. Against crowding, each kind of VM
charges a toll in each hour, and refunds what a full hour would bring in. Whatever the tolls,
no real schedule pays more of them than is refunded, so the sum is a bound (Lagrangian relaxation).
Subgradient steps then look for the tolls that make it highest.
"""

import math
from collections.abc import Sequence

import numpy as np

from tidemill.geo.arrays import Floats, Indices
from tidemill.geo.drafts import Problem
from tidemill.geo.plans import TOLERANCE
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System, power_share
from tidemill.geo.tariff import Tariff
from tidemill.model.prices import HOUR
from tidemill.model.subdeadlines import earliest_finishes, latest_finishes

_STEPS = 40


def lower_bound(system: System, submissions: Sequence[Submission]) -> float:
    """Return a bill that no schedule can beat while it meets every deadline, even with hindsight.

    The bound ignores crowding within an hour and the fetching of files between tasks, so a planner
    cannot usually reach it.

    Parameters
    ----------
    system
        The data centres, from ``load_system``.
    submissions
        The workflows, with their releases and deadlines.

    Returns
    -------
    float
        The bound, in the currency of the system's prices.
    """
    if not submissions:
        return 0.0
    traits = np.stack([system.centre_of, system.speed, system.power], axis=1)
    _, examples, kind_of, counts = np.unique(
        traits, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    parts = [_relaxed(system, submission, kind_of.ravel()) for submission in submissions]
    windows, shortest, longest = (np.concatenate(each) for each in zip(*parts, strict=True))
    tariff = Tariff(system, windows.min(), windows.max())
    rates = tariff.rates[:, examples]
    hours = (windows // HOUR).astype(np.intp) - tariff.first_hour
    spans, span_of = np.unique(hours[:, 0] * len(rates) + hours[:, 1], return_inverse=True)
    firsts, lasts = np.divmod(spans, len(rates))
    rates = np.minimum(rates, rates * power_share(min(system.frequencies)))
    misfit = np.where(shortest <= np.diff(windows) + 2 * TOLERANCE, 0.0, np.inf)
    misfit[np.isinf(misfit).all(axis=1)] = 0.0  # Then no schedule meets every deadline.
    tolls, capacity, tasks = np.zeros_like(rates), HOUR * counts, np.arange(len(windows))
    best = -math.inf
    for step in range(_STEPS):
        charged = rates + tolls
        cheapest = np.array(
            [a + charged[a : b + 1].argmin(axis=0) for a, b in zip(firsts, lasts, strict=True)]
        )
        lowest = np.take_along_axis(charged, cheapest, axis=0)[span_of]
        seconds = np.where(lowest < 0, longest, shortest)
        costs = lowest * seconds + misfit
        kinds = costs.argmin(axis=1)
        best = max(best, float(costs[tasks, kinds].sum() - (tolls * capacity).sum()))
        load = np.zeros_like(tolls)
        np.add.at(load, (cheapest[span_of, kinds], kinds), seconds[tasks, kinds])
        excess = np.minimum(load / capacity - 1, 1.0)
        if excess.max() <= 0 and not tolls.any():
            break
        tolls = np.maximum(tolls + excess * np.abs(rates).mean(axis=0) * 0.25 * 0.9**step, 0.0)
    return best


def _relaxed(
    system: System, submission: Submission, kind_of: Indices
) -> tuple[Floats, Floats, Floats]:
    """Each task's window, and its least and most seconds on each kind of VM."""
    graph = submission.graph
    seconds = Problem(system, submission).own_seconds
    shortest = np.stack([seconds[:, kind_of == k].min(axis=1) for k in np.unique(kind_of)], axis=1)
    speeds = system.speed[np.unique(kind_of, return_index=True)[1]] * min(system.frequencies)
    longest = np.outer(graph.work, 1 / speeds)
    longest += graph.input_bytes[:, None] * system.seconds_per_byte.max()
    least = shortest.min(axis=1)
    starts = submission.release + (earliest_finishes(least.tolist(), graph.parents) - least)
    ends = latest_finishes(least.tolist(), graph.parents, submission.deadline)
    return np.stack([starts, np.maximum(ends, starts)], axis=1), shortest, longest
