"""Tasks that are ready to run, in the order in which they should. No I/O."""

import heapq
from collections import deque

from tidemill.scheduler.entities import QUEUED, Constraint, Task, WorkerState

_STALE_ALLOWANCE = 1000


class ReadyQueue:
    """The queued tasks of one constraint: by priority, then work in progress, then new work.

    Following work in progress first frees intermediate results early. A task that leaves out of
    turn stays in its line and is skipped, so that every operation takes constant time.
    """

    def __init__(self, constraint: Constraint) -> None:
        self.constraint = constraint
        self.count = 0
        # No available worker fitted when last tried, so only newly freed ones need a look.
        self.blocked = False
        self.served = 0  # The dispatch in which it was made, or last had a task placed.
        self.awaits: WorkerState | None = None  # Where room is being saved for its next task.
        self._stale = 0
        self._lines: dict[float, tuple[deque[Task], deque[Task]]] = {}
        self._priorities: list[float] = []  # Negated, as a heap.

    def push(self, task: Task, *, front: bool = False) -> None:
        priority = task.options.priority
        lines = self._lines.get(priority)
        if lines is None:
            lines = self._lines[priority] = (deque(), deque())
            heapq.heappush(self._priorities, -priority)
        if front:
            lines[0].appendleft(task)
        else:
            lines[0 if task.dependencies else 1].append(task)
        self.count += 1

    def line(self) -> deque[Task]:
        """The line that begins with the next task. Whoever pops from it lowers ``count``."""
        while True:
            for line in self._lines[-self._priorities[0]]:
                while line:
                    if line[0].state is QUEUED:
                        return line
                    line.popleft()
                    self._stale -= 1
            del self._lines[-heapq.heappop(self._priorities)]

    def discard(self) -> None:
        """Note that one of its tasks is no longer queued."""
        self.count -= 1
        self._stale += 1
        if self._stale > self.count + _STALE_ALLOWANCE:
            tasks = self.tasks()
            self._lines, self._priorities, self.count, self._stale = {}, [], 0, 0
            for task in tasks:
                self.push(task)

    def purge(self, task: Task) -> None:
        """Drop the entries of a task that has been discarded. It is usually at the front."""
        for line in self._lines.get(task.options.priority, ()):
            while self._stale and task in line:
                line.remove(task)
                self._stale -= 1

    def tasks(self) -> list[Task]:
        entries = (task for lines in self._lines.values() for line in lines for task in line)
        return list(dict.fromkeys(task for task in entries if task.state is QUEUED))
