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
    """One workflow on one system, with the figures that all of its drafts share.

    Parameters
    ----------
    system
        The data centres, from ``load_system``.
    submission
        The workflow to plan.
    """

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
        """Return how long a task would take on each VM, including the fetching of its inputs.

        Parameters
        ----------
        task
            The task's number.
        servers
            The server of each task, by number. Only the entries of this task's parents are read.

        Returns
        -------
        numpy.ndarray
            Seconds for each VM. The array may be shared, so do not change it.
        """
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
    """A plan in the making, for planners that put each task at the end of a VM's queue.

    Take the tasks in order, so that parents come first. For each, call ``consider``, choose a VM
    and call ``place``. Then ``plan`` gives the result, ``cost`` is its bill, and ``free`` says when
    each VM falls idle. ``Planner`` has an example.

    Parameters
    ----------
    problem
        The workflow and the system.
    free
        The time at which each VM falls idle. The draft works on a copy.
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
        """Turn to a task whose parents have been placed.

        This sets ``ready``, the time at which its parents have finished, and the arrays ``starts``
        and ``finishes``, which say when it would run on each VM.

        Parameters
        ----------
        task
            The task's number.
        """
        ready, finishes = self._release, self._finishes
        for parent in self._parents[task]:
            if finishes[parent] > ready:
                ready = finishes[parent]
        self._task, self.ready = task, ready
        self._durations = self.problem.durations(task, self.servers)
        self.starts = np.maximum(self.free, ready)
        self.finishes = self.starts + self._durations

    def costs_until(self, limit: float) -> Floats:
        """Return what the considered task would cost on each VM.

        Parameters
        ----------
        limit
            The time by which it must finish, no later than the workflow's deadline.

        Returns
        -------
        numpy.ndarray
            The cost for each VM, or infinity where the task would finish too late.
        """
        tariff = self.problem.tariff
        if self.ready // HOUR == limit // HOUR:
            costs: Floats = self._durations * tariff.rates[tariff.column(limit)]
        else:
            costs = tariff.costs(self.starts, self.finishes)
            costs += self.problem.tie_breaks
        costs[self.finishes > limit] = np.inf
        return costs

    def earliest(self) -> int:
        """Return the VM on which the considered task would finish first."""
        return int(self.finishes.argmin())

    def cheapest(self, limit: float) -> int:
        """Return the cheapest VM that finishes the considered task in time.

        Parameters
        ----------
        limit
            The time by which it must finish, no later than the workflow's deadline.

        Returns
        -------
        int
            The VM's number. If no VM is in time, it is the one that finishes first.
        """
        costs = self.costs_until(limit)
        vm = int(costs.argmin())
        return vm if costs[vm] < math.inf else self.earliest()

    def finish_at(self, vm: int, frequency: float) -> float:
        """Return when the considered task would finish on a VM that is slowed down.

        Parameters
        ----------
        vm
            The VM's number.
        frequency
            The share of its full speed at which it runs.
        """
        running = self.problem.graph.work[self._task] / float(self.problem.system.speed[vm])
        return float(self.finishes[vm]) + running * (1 / frequency - 1)

    def place(self, vm: int, frequency: float = 1.0) -> float:
        """Put the considered task at the end of a VM's queue.

        Parameters
        ----------
        vm
            The VM's number.
        frequency
            The share of full speed to run at, one of ``system.frequencies``. The default is 1.

        Returns
        -------
        float
            The task's cost.
        """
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
        """The seconds by which a finished draft is late, and its cost. The lower pair is better."""
        lateness = max(self._finishes) - self.problem.submission.deadline
        return lateness if lateness > TOLERANCE else 0.0, self.cost

    def plan(self) -> Plan:
        """Return the ``Plan``, once every task has been placed."""
        return Plan(self.problem.submission, self._vms, self._starts, self._frequencies)
