"""Placing one workflow's tasks, parents first, at the ends of the VMs' queues."""

import math

import numpy as np

from tidemill.geo.arrays import Floats
from tidemill.geo.plans import TOLERANCE, Plan
from tidemill.geo.submissions import Submission
from tidemill.geo.system import System, power_share
from tidemill.geo.tariff import Tariff
from tidemill.model.prices import HOUR

_FEW_PARENTS = 3
_TIE_BREAK = 1e-14  # Money: above the rounding of a cost, and far below any real difference.


class Problem:
    """What does not depend on placements, worked out once for all drafts of a workflow."""

    def __init__(self, system: System, submission: Submission) -> None:
        self.system, self.submission = system, submission
        self.graph = graph = submission.graph
        self.tariff = Tariff(system, submission.release, submission.deadline)
        tasks, files, sizes = graph.external_table
        # External bytes, with a row for each task and a column for each server.
        self.held = np.zeros((len(graph), len(system.servers)))
        np.add.at(self.held, (tasks, np.array(submission.file_servers, np.intp)[files]), sizes)
        # Seconds of each task on each VM, without fetching its parents' files.
        self.own_seconds = np.outer(graph.work, 1 / system.speed)
        self.own_seconds += self.held @ system.seconds_per_byte
        self.server_of: list[int] = system.server_of.tolist()
        self.tie_breaks = _TIE_BREAK * np.arange(len(system.speed))
        self._links = system.seconds_per_byte
        self._link_rows = list(self._links)
        self._own_rows = list(self.own_seconds)

    def durations(self, task: int, servers: list[int]) -> Floats:
        """The task's seconds on each VM, given its parents' servers. Do not change the array."""
        seconds: Floats = self._own_rows[task]
        edges = self.graph.edges[task]
        if len(edges) <= _FEW_PARENTS:
            for parent, size in edges:
                if size:
                    seconds = seconds + size * self._link_rows[servers[parent]]
            return seconds
        held = [0.0] * len(self._link_rows)
        for parent, size in edges:
            held[servers[parent]] += size
        fetching: Floats = np.dot(held, self._links)
        return seconds + fetching


class Draft:
    """A plan in the making, on its own copy of the times at which the VMs fall free.

    `consider` a task, read `ready`, `starts` and `finishes`, then `place` it.
    """

    ready: float
    starts: Floats  # On each VM.
    finishes: Floats
    _task: int
    _durations: Floats

    def __init__(self, problem: Problem, free: Floats) -> None:
        self.problem = problem
        self.free = free.copy()
        self.cost = 0.0
        count = len(problem.graph)
        self.servers = [0] * count
        self._parents = problem.graph.parents
        self._release = problem.submission.release
        self._vms = [0] * count
        self._starts = [math.nan] * count
        self._finishes = [math.inf] * count
        self._frequencies = [1.0] * count

    def consider(self, task: int) -> None:
        ready, finishes = self._release, self._finishes
        for parent in self._parents[task]:
            if finishes[parent] > ready:
                ready = finishes[parent]
        self._task, self.ready = task, ready
        self._durations = self.problem.durations(task, self.servers)
        self.starts = np.maximum(self.free, ready)
        self.finishes = self.starts + self._durations

    def costs_until(self, limit: float) -> Floats:
        """The cost on each VM, or infinity where the task would end after `limit`."""
        tariff = self.problem.tariff
        if self.ready // HOUR == limit // HOUR:
            costs: Floats = self._durations * tariff.rates[tariff.column(limit)]
        else:
            costs = tariff.costs(self.starts, self.finishes)
            costs += self.problem.tie_breaks
        costs[self.finishes > limit] = np.inf
        return costs

    def earliest(self) -> int:
        return int(self.finishes.argmin())

    def cheapest(self, limit: float) -> int:
        """Of the VMs that finish by `limit`; failing that, the one that finishes first."""
        costs = self.costs_until(limit)
        vm = int(costs.argmin())
        return vm if costs[vm] < math.inf else self.earliest()

    def finish_at(self, vm: int, frequency: float) -> float:
        running = self.problem.graph.work[self._task] / float(self.problem.system.speed[vm])
        return float(self.finishes[vm]) + running * (1 / frequency - 1)

    def place(self, vm: int, frequency: float = 1.0) -> float:
        """Return the task's cost."""
        task, start = self._task, self.starts.item(vm)
        if frequency == 1.0:
            finish = self.finishes.item(vm)
            cost = self.problem.tariff.cost(vm, start, finish)
        else:
            finish = self.finish_at(vm, frequency)
            cost = self.problem.tariff.cost(vm, start, finish) * float(power_share(frequency))
            self._frequencies[task] = frequency
        self._vms[task], self.servers[task] = vm, self.problem.server_of[vm]
        self._starts[task] = start
        self._finishes[task] = self.free[vm] = finish
        self.cost += cost
        return cost

    @property
    def score(self) -> tuple[float, float]:
        """Lateness, then cost: less is better."""
        lateness = max(self._finishes) - self.problem.submission.deadline
        return lateness if lateness > TOLERANCE else 0.0, self.cost

    def plan(self) -> Plan:
        return Plan(self.problem.submission, self._vms, self._starts, self._frequencies)
