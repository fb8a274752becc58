"""What a planner is, and what it gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tidemill.geo.submissions import Submission

TOLERANCE = 1e-6  # Seconds.


@dataclass(frozen=True)
class Plan:
    """Where and when each task of one workflow runs.

    Parameters
    ----------
    submission
        The workflow.
    vms
        The number of each task's VM.
    starts
        The time in seconds at which each task starts to fetch its inputs.
    frequencies
        The share of full speed at which each task runs, from ``system.frequencies``. By default all
        run at full speed.
    """

    submission: Submission
    vms: Sequence[int]
    starts: Sequence[float]
    frequencies: Sequence[float] | None = None


class Planner(Protocol):
    """What ``simulate`` needs of a planner: any object with a ``plan`` method will do.

    For ``tidemill geo compare --planner module:Class``, the class is built from the system and a
    seed.

    Examples
    --------
    This planner gives each task the cheapest VM that finishes it by the workflow's deadline.

    >>> import numpy as np
    >>> from tidemill import geo
    >>> class Greedy:
    ...     def __init__(self, system, seed):
    ...         self.system, self.free = system, np.zeros(len(system.speed))
    ...
    ...     def plan(self, batch, now):
    ...         for submission in batch:
    ...             draft = geo.Draft(geo.Problem(self.system, submission), self.free)
    ...             for task in range(len(submission.graph)):
    ...                 draft.consider(task)
    ...                 draft.place(draft.cheapest(submission.deadline))
    ...             self.free = draft.free
    ...             yield draft.plan()
    """

    def plan(self, batch: Sequence[Submission], now: float) -> Iterable[Plan]:
        """Plan the workflows that have just been released.

        Parameters
        ----------
        batch
            The new workflows.
        now
            The time of their release, in seconds.

        Returns
        -------
        iterable of Plan
            One for each workflow of the batch. A further plan for an earlier workflow replaces its
            last one, and may differ from that only in tasks that start from ``now`` on.
        """


@dataclass(frozen=True)
class Outcome:
    history: Sequence[tuple[float, Plan]]  # Every plan, with the time at which it was made.
    cost: float
    violations: int
    seconds: float  # The planner's CPU time.
