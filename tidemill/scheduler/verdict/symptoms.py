"""What was seen to hold a run up, each with the seconds that it is thought to have cost."""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from tidemill.model.resources import MARKS, NOT_USED_UP, PER_RANK, POOL, cores_of
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.entities import Task, WorkerState
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.port import Ceiling
from tidemill.scheduler.reporting.waits import Wait, wait_of

_MOST_SEEN = 200
_ONE_CORE = (0.8, 1.15)
_FULL = 0.75  # Other programs take their share, so a machine that looks this full is full.
_BESIDE_MEMORY = ("memory", "walltime", *MARKS)


class Tally(defaultdict[Any, float]):
    def __init__(self) -> None:
        super().__init__(float)

    def add(self, subject: Hashable, seconds: float) -> None:
        self[subject] += seconds
        if len(self) > _MOST_SEEN:
            del self[min(self, key=self.__getitem__)]

    def largest(self) -> tuple[Any, float]:
        return max(self.items(), key=lambda item: item[1], default=(None, 0.0))


class Symptoms:
    def __init__(self, state: SchedulerState, cores: int) -> None:
        """``cores`` are those of the scheduler's machine, which a local cluster's workers share."""
        self._state = state
        self._cores = cores
        self.tail = Tally()  # By kind: it ran on, while there was nothing for other threads to do.
        self.memory_asked = Tally()  # By kind and amount: threads were idle for lack of that.
        self.named_workers = Tally()  # By their names: others were idle.
        self.scarce = Tally()  # By the name of a resource of the user's own.
        self.paused = 0.0  # Threads took no tasks, because their workers were short of memory.
        self.interpreter_lock = Tally()  # By the threads of a worker.
        self.at_ceiling = self.ceiling_cost = 0.0
        self.ceiling: Ceiling | None = None  # With the most that was wanted.
        self.most_threads = self.peak_memory = self.memory_limit = 0

    def observe(self, seconds: float, ceiling: Ceiling | None) -> None:
        """The state as it is now stands for the last so many seconds."""
        state, roster = self._state, self._state.roster
        if not roster.threads:
            return
        workers = list(itertools.islice(roster.workers.values(), _MOST_SEEN))
        self.most_threads = max(self.most_threads, roster.threads)
        self.peak_memory = max(self.peak_memory, *(each.peak_memory for each in workers))
        self.memory_limit = min(each.memory_limit for each in workers)
        room = self._room_on_machine(workers)
        self._observe_lock(seconds, workers, room)
        if not state.placement.queued:
            stages = list(itertools.islice(state.stages.active, _MOST_SEEN))
            busy = sum(stage.runnable * cores_of(stage.needs) for stage in stages)
            for kind in {stage.kind for stage in stages}:
                self.tail.add(kind.name, seconds * max(0.0, 1 - busy / self.most_threads))
        elif not self._observe_idle_threads(seconds, workers, room) and ceiling is not None:
            gain = min(ceiling.wanted / ceiling.maximum, room)
            self.at_ceiling += seconds
            self.ceiling_cost += _saving(seconds, gain)
            wanted = max(ceiling.wanted, self.ceiling.wanted if self.ceiling else 0)
            self.ceiling = ceiling._replace(wanted=wanted)

    def _room_on_machine(self, workers: list[WorkerState]) -> float:
        """How many times as much the workers could compute, if that depends on one machine."""
        if self._state.roster.remote:
            return float("inf")
        cpu = sum({worker.pid: worker.cpu for worker in workers}.values())
        return _FULL * self._cores / max(cpu, 1e-3)

    def _observe_lock(self, seconds: float, workers: list[WorkerState], room: float) -> None:
        """Python runs one thread of a process at a time, so threads take turns at one core."""
        locked = [w for w in workers if w.contending > 1 and _ONE_CORE[0] < w.cpu < _ONE_CORE[1]]
        tasks = (task for worker in locked for task in worker.tasks_at_work())
        if 2 * len(locked) > len(workers) and not any(task.options.is_program for task in tasks):
            gain = min(room / _FULL, *(worker.contending for worker in locked))
            self.interpreter_lock.add(locked[0].nthreads, _saving(seconds, gain))

    def _observe_idle_threads(
        self, seconds: float, workers: list[WorkerState], room: float
    ) -> bool:
        """Whether something that the user can change keeps threads from the queued tasks."""
        state, roster = self._state, self._state.roster
        if paused := sum(not slot.runs for w in workers if w.is_paused for slot in w.slots):
            others = sum(worker.nthreads for worker in workers) - paused
            gain = 1 + min(paused, state.placement.queued) / max(others, 1e-3)
            self.paused += _saving(seconds, min(gain, room))
            return True
        if not roster.idle_slots:
            return False
        queues = itertools.islice(state.placement.queues.values(), _MOST_SEEN)
        queue = max(queues, key=lambda each: each.count)
        task, busy = queue.line()[0], max(1, roster.threads - roster.idle_slots)
        more = min(roster.idle_slots, queue.count * cores_of(task.options.constraint.needs))
        cost, wait = _saving(seconds, min(1 + more / busy, room)), wait_of(state, task)
        if wait is Wait.NAMED_WORKER_BUSY:
            self.named_workers.add(task.options.constraint.workers, cost)
        elif wait is Wait.RESOURCES_IN_USE and (asked := _asks_only_for_memory(task)):
            self.memory_asked.add(asked, cost)
        elif wait is Wait.RESOURCES_IN_USE and (names := _own_resources(task)):
            self.scarce.add(names, cost)
        else:
            return False
        return True


def _asks_only_for_memory(task: Task) -> tuple[Kind, float] | None:
    needs = dict(task.options.constraint.needs)
    others = (name for name in needs if name not in _BESIDE_MEMORY and not name.startswith(POOL))
    if "memory" not in needs or any(name != "cores" or needs[name] > 1 for name in others):
        return None
    return task.kind, needs["memory"]


def _own_resources(task: Task) -> tuple[str, ...]:
    names = (name for name, _ in task.options.constraint.needs if not name.startswith(POOL))
    return tuple(name for name in names if name not in (*PER_RANK, *NOT_USED_UP))


def _saving(seconds: float, gain: float) -> float:
    return seconds * (1 - 1 / max(1.0, gain))
