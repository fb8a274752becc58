"""Bounds given in workers, cores, memory or jobs, as a number of workers."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from tidemill.model.shape import WorkerShape
from tidemill.model.wording import counted

UNITS = ("cores", "memory", "jobs")


def in_workers(unit: str, amount: Any, shape: Callable[[], WorkerShape], per_job: int) -> float:
    if unit == "memory":
        return shape().workers_for_memory(amount)
    if isinstance(amount, bool) or not isinstance(amount, Real) or not float(amount) >= 0:
        raise ValueError(f"The {unit} must be given as a number, zero or more, not {amount!r}.")
    if unit == "cores":
        return shape().workers_for_cores(float(amount))
    return float(amount) * (per_job if unit == "jobs" else 1)


def tightest(
    bounds: Mapping[str, Any],
    shape: Callable[[], WorkerShape],
    per_job: int,
    fewest_in_job: int | None = None,
) -> tuple[int | None, float | None]:
    """Minimums round up and maximums down, to whole jobs unless jobs may be smaller.

    None where no bound was given.
    """
    step, smallest = (1, fewest_in_job) if fewest_in_job else (per_job, per_job)

    def steps(side: str) -> dict[float, str]:
        """Each bound in steps, with the argument that set it."""
        names = {unit: f"{side}_{unit}" for unit in UNITS} | {"workers": side}
        return {
            round(in_workers(unit, amount, shape, per_job) / step, 9): f"{name}={amount!r}"
            for unit, name in names.items()
            if (amount := bounds.get(name)) is not None
        }

    least, limits = max(steps("minimum"), default=None), steps("maximum")
    most = min(limits, default=None)
    if least == math.inf:
        raise ValueError("A minimum cannot be infinite.")
    if most is not None and 0 < most * step < smallest:
        raise ValueError(
            f"{limits[most]} is less than one job of {counted(smallest, 'worker')}, so nothing "
            "could ever run. Raise it, or make the jobs smaller."
        )
    return (
        None if least is None else math.ceil(least) * step,
        most if most in (None, math.inf) else math.floor(most or 0) * step,
    )
