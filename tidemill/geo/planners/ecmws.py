"""ECMWS: order the workflows, split the deadline, order the tasks, and let a policy allocate."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tidemill.geo.drafts import Draft, Problem
from tidemill.geo.graphs import Graph
from tidemill.geo.learning.policy import Observer, likeliest, logits
from tidemill.geo.learning.weights import Weights
from tidemill.geo.planners.queued import QueuedPlanner, ascending, descending
from tidemill.geo.submissions import Submission, estimates
from tidemill.geo.system import System
from tidemill.model import subdeadlines

TASK_ORDERS = ("TS1", "TS2", "TS3")


class Ecmws(QueuedPlanner):
    """Without weights, the reserve rule places every task."""

    def __init__(
        self,
        system: System,
        seed: int | Sequence[int],
        weights: Weights | None = None,
        *,
        alphas: Sequence[float] = (0.4, 0.2, 0.4),
        beta: float = 1.0,
        task_order: str = "TS3",
        threshold: float = 0.2,
        deadline_guard: bool = True,
    ) -> None:
        super().__init__(system, seed)
        if task_order not in TASK_ORDERS:
            raise ValueError(f"task_order is {task_order!r}. Use one of {', '.join(TASK_ORDERS)}.")
        if weights and not weights.fit(system):
            raise ValueError(
                f"The weights are for data centres of {weights.about['servers']} servers. "
                "Train some for this system, with tidemill geo train --system FILE."
            )
        self._alphas, self._beta, self._task_order = alphas, beta, task_order
        self._threshold, self._deadline_guard = threshold, deadline_guard
        self.settings = [*alphas, beta / 10, *(float(task_order == each) for each in TASK_ORDERS)]
        self._arrays = weights.arrays if weights else {}
        self._observer = Observer(system, weights.arrays, self.settings) if weights else None
        self._bounds = np.searchsorted(system.centre_of, range(len(system.centres) + 1)).tolist()
        self.placed_by_policy = 0

    def in_order(self, batch: Sequence[Submission]) -> Sequence[Submission]:
        if len(batch) == 1:
            return batch
        traits = np.array([self._traits(submission) for submission in batch])
        largest = traits.max(axis=0)
        scores = traits / np.where(largest > 0, largest, 1.0) @ np.array(self._alphas)
        return [batch[number] for number in ascending(scores.tolist())]

    def limits_and_order(self, submission: Submission) -> tuple[list[float], list[int]]:
        seconds, parents = estimates(self.system, submission.graph), submission.graph.parents
        window = submission.release, submission.deadline
        limits = subdeadlines.split_by_bottlenecks(seconds, parents, *window, self._beta)
        if self._task_order == "TS1":
            return limits, descending(subdeadlines.upward_ranks(seconds, parents))
        if self._task_order == "TS2":
            return limits, ascending(self._intervals(submission.graph)[0])
        return limits, descending(subdeadlines.bottleneck_ranks(seconds, parents, self._beta))

    def draft(self, problem: Problem) -> Draft:
        draft = Draft(problem, self.free)
        limits, order = self.limits_and_order(problem.submission)
        if self._observer:
            self._observer.begin(problem, limits)
        for task in order:
            draft.consider(task)
            vm = self._by_policy(draft, task, limits[task])
            self.placed_by_policy += vm is not None
            draft.place(self._by_reserve_rule(draft, limits[task]) if vm is None else vm)
        return draft

    def _intervals(self, graph: Graph) -> tuple[list[float], list[float]]:
        finishes = subdeadlines.earliest_finishes(estimates(self.system, graph), graph.parents)
        starts = [max([finishes[p] for p in parents], default=0.0) for parents in graph.parents]
        return starts, finishes

    def _traits(self, submission: Submission) -> tuple[float, float, float]:
        """Slack, workload and contention."""
        starts, finishes = self._intervals(submission.graph)
        steps = sorted([(time, 1) for time in starts] + [(time, -1) for time in finishes])
        slack = max(0.0, submission.deadline - submission.release - max(finishes))
        return slack, sum(submission.graph.work), max(itertools.accumulate(s for _, s in steps))

    def _by_policy(self, draft: Draft, task: int, limit: float) -> int | None:
        if self._observer is None:
            return None
        state = self._observer.state(draft, task)
        (centre, sure), (server, also_sure) = map(likeliest, logits(self._arrays, state))
        if sure * also_sure < self._threshold:
            return None
        vm = self._observer.vm(draft, centre, server)
        return None if self._deadline_guard and draft.finishes[vm] > limit else vm

    def _by_reserve_rule(self, draft: Draft, limit: float) -> int:
        costs = draft.costs_until(limit)
        for centre in ascending([centre.prices.at(draft.ready) for centre in self.system.centres]):
            first: int = self._bounds[centre]
            vm = first + int(costs[first : self._bounds[centre + 1]].argmin())
            if costs[vm] < math.inf:
                return vm
        return draft.earliest()
