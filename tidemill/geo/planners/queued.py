"""What the published planners share: one workflow after another, appended to the VMs' queues."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.plans import Plan
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System


class QueuedPlanner(ABC):
    def __init__(self, system: System, seed: int | Sequence[int]) -> None:
        self.system = system
        self.random = np.random.default_rng(seed)
        self.free: Floats = np.zeros(len(system.speed))

    def plan(self, batch: Sequence[Submission], now: float) -> Iterator[Plan]:
        for submission in self.in_order(batch):
            draft = self.draft(Problem(self.system, submission))
            self.free = draft.free
            yield draft.plan()

    def in_order(self, batch: Sequence[Submission]) -> Sequence[Submission]:
        return batch

    @abstractmethod
    def draft(self, problem: Problem) -> Draft: ...


def descending(priorities: Sequence[float]) -> list[int]:
    """Tasks by priority. Ties keep their order, which has parents first."""
    return sorted(range(len(priorities)), key=priorities.__getitem__, reverse=True)


def ascending(priorities: Sequence[float]) -> list[int]:
    return sorted(range(len(priorities)), key=priorities.__getitem__)


def swept(order: Sequence[int], parents: Sequence[Sequence[int]]) -> list[int]:
    """The order in which sweep after sweep over a list finds tasks whose parents are placed."""
    count = len(order)
    turns = [0] * count  # The sweep's number times the list's length, plus the place in it.
    for place, task in enumerate(order):
        turns[task] = place
    for task, before in enumerate(parents):
        for parent in before:
            if turns[parent] > turns[task]:
                turns[task] += ((turns[parent] - turns[task]) // count + 1) * count
    return ascending(turns)
