"""What a planner is, and what it gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from tidemill.geo.submissions import Submission

TOLERANCE = 1e-6  # Seconds.


@dataclass(frozen=True)
class Plan:
    """For each task of a workflow, its VM and the time at which it starts to fetch its inputs."""

    submission: Submission
    vms: Sequence[int]
    starts: Sequence[float]
    frequencies: Sequence[float] | None = None  # By default, full speed.


class Planner(Protocol):
    def plan(self, batch: Sequence[Submission], now: float) -> Iterable[Plan]:
        """Give a plan for each workflow that is released now.

        A further plan for an earlier workflow replaces its last one, and may differ from that
        only in tasks that start from now on.
        """


@dataclass(frozen=True)
class Outcome:
    history: Sequence[tuple[float, Plan]]  # Every plan, with the time at which it was made.
    cost: float
    violations: int
    seconds: float  # The planner's CPU time.
