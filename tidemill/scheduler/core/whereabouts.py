"""Which workers answer for each value, as users and libraries are told. No I/O.

A node's workers share its store, and small values are in the scheduler, so any worker could be
named. But libraries such as xgboost send work to the workers that they are told of. So those should
be spread out, and be there when the work comes.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from tidemill.scheduler.core.entities import MEMORY, Blob, Held, Node, Task, WorkerState
from tidemill.scheduler.core.placement.roster import Roster
from tidemill.scheduler.core.replicas import Replicas
from tidemill.scheduler.core.residents import Residents


class Whereabouts:
    def __init__(self, roster: Roster, replicas: Replicas, residents: Residents) -> None:
        self._roster = roster
        self._replicas = replicas
        self._residents = residents
        self._homes: dict[Task, list[WorkerState]] = {}
        self._promised: dict[Task, WorkerState] = {}
        self.promises = Counter[WorkerState]()
        self._turns = itertools.count()

    def at_hand(self, task: Task) -> list[WorkerState]:
        """All the workers that have it without fetching it, those that answer for it first."""
        workers = self._known_homes(task)
        if isinstance(task.value, Blob):
            nodes = task.value.holders
            workers = [w for w in workers if w.node in nodes]
            workers += (w for node in nodes for w in node.workers)
        return list(dict.fromkeys(workers))

    def homes(self, task: Task) -> list[WorkerState]:
        """One worker for each copy, as with dask. A value that none has is given one."""
        workers = self._known_homes(task)
        for node in task.value.holders if isinstance(task.value, Blob) else ():
            if node.workers and all(worker.node is not node for worker in workers):
                workers.append(self._take_turn(list(node.workers)))
        if not workers and (able := [w for w in self._roster.workers.values() if w.accepting]):
            workers = [self._take_turn(able)]
        if workers != self._known_homes(task):
            self._settle(task, workers)
        return workers

    def promise(self, task: Task, worker: WorkerState) -> None:
        """Keep the worker from being scaled away while the value lasts."""
        if task in self._promised:
            self._break_promise(task)
        else:
            self._residents.watch(task, lambda: self._break_promise(task))
        self._promised[task] = worker
        self.promises[worker] += 1

    def replicate(self, tasks: Iterable[Task], workers: Sequence[WorkerState], count: int) -> None:
        load = Counter[WorkerState]()
        for task in filter(_can_move, tasks):
            present = set(self.homes(task))
            chosen = sorted(workers, key=lambda w: (w not in present, load[w]))[:count]
            load.update(chosen)
            self._move(task, [*chosen, *present.difference(workers)])

    def rebalance(self, tasks: Iterable[Task], workers: Sequence[WorkerState]) -> None:
        """Move values from workers with more than their share of bytes to the emptiest."""
        load = dict.fromkeys(workers, 0)
        placed = [(task, self.homes(task)) for task in filter(_can_move, tasks)]
        for task, homes in placed:
            for worker in load.keys() & homes:
                load[worker] += nbytes_of(task)
        for task, homes in sorted(placed, key=lambda pair: -nbytes_of(pair[0])):
            givers, takers = load.keys() & homes, [w for w in workers if w not in homes]
            if givers and takers:
                giver, taker = max(givers, key=load.__getitem__), min(takers, key=load.__getitem__)
                if load[giver] - load[taker] > nbytes_of(task):
                    load[giver] -= nbytes_of(task)
                    load[taker] += nbytes_of(task)
                    self._move(task, [taker, *(each for each in homes if each is not giver)])

    def trim(self, tasks: Iterable[Task]) -> list[Task]:
        """Once their copies are made, delete the others. Returns those that lack a copy."""
        lacking = []
        for task in tasks:
            if isinstance(blob := task.value, Blob) and task in self._homes:
                nodes: set[Node] = {worker.node for worker in self._known_homes(task)}
                if not nodes or not nodes <= blob.holders.keys():
                    lacking.append(task)
                    continue
                for node in blob.holders.keys() - nodes - {self._replicas.spill}:
                    self._replicas.remove(blob, node)
        return lacking

    def _known_homes(self, task: Task) -> list[WorkerState]:
        live, placed = self._roster.workers, task.options.constraint
        if task.state is not MEMORY:
            return []
        if isinstance(task.value, Held):
            return [task.value.worker]
        if task in self._homes:
            workers = self._homes[task]
        elif task.slot is not None:
            workers = [task.slot.worker]
        elif placed.loose or placed.workers:  # It was scattered to these.
            workers = [w for w in live.values() if placed.loose or w.answers_to(placed.workers)]
        else:
            workers = []
        return [worker for worker in workers if worker.address in live]

    def _take_turn(self, workers: Sequence[WorkerState]) -> WorkerState:
        return workers[next(self._turns) % len(workers)]

    def _settle(self, task: Task, workers: list[WorkerState]) -> None:
        if task not in self._homes:
            self._residents.watch(task, lambda: self._homes.pop(task))
        self._homes[task] = workers

    def _move(self, task: Task, workers: list[WorkerState]) -> None:
        self._settle(task, workers)
        if isinstance(task.value, Blob):
            for node in dict.fromkeys(worker.node for worker in workers):
                self._replicas.copy(task.value, node)

    def _break_promise(self, task: Task) -> None:
        self.promises -= Counter([self._promised.pop(task)])


def nbytes_of(task: Task) -> int:
    """Of its pickle."""
    value = task.value
    return value.nbytes if isinstance(value, Blob) else len(value) if type(value) is bytes else 0


def _can_move(task: Task) -> bool:
    return isinstance(task.value, (bytes, Blob))
