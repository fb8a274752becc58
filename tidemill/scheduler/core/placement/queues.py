"""Tasks that are ready to run, in the order in which they should. No I/O."""

import heapq
from collections import deque

from tidemill.scheduler.core.entities import Constraint, Node, Task, WorkerState

_STALE_ALLOWANCE = 1000
# Priorities this close only order the tasks of a graph, which may give way to locality or a chain.
NEARLY_EQUAL = 2.0**-4


class ReadyQueue:
    """The queued tasks of one constraint: by priority, then work in progress, then new work.

    Following work in progress first frees intermediate results early. A task that leaves out of
    turn leaves a stale entry in its line, so that every operation takes constant time. Its state
    cannot tell such an entry from a live one, since it may be queued again, here or elsewhere.
    """

    def __init__(self, constraint: Constraint, number: int) -> None:
        self.constraint = constraint
        self.number = number
        self.count = 0
        # The roster's version when no available worker fitted. Only freed ones then need a look.
        self.blocked_at = -1
        self.served = 0  # The dispatch in which it was made, or last had a task placed.
        self.awaits: WorkerState | None = None  # Where room is being saved for its next task.
        self.stale: dict[Task, int] = {}  # How many of a task's entries are to be skipped.
        # For tasks with large inputs: their node or None, and by node those of them that it has
        # been told to fetch for, and a heap of the others. Those two may have stale entries.
        self.homes: dict[Task, Node | None] = {}
        self.fetched: dict[Node, list[Task]] = {}
        self.nearby: dict[Node | None, list[tuple[float, int, Task]]] = {}
        self._lines: dict[float, tuple[deque[Task], deque[Task]]] = {}
        self._priorities: list[float] = []  # Negated, as a heap.

    def push(self, task: Task, *, front: bool = False) -> None:
        priority = task.options.priority + task.stage.urgency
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
        """The line that begins with the next task. Whoever pops from it does as ``take`` does."""
        while True:
            for line in self._lines[-self._priorities[0]]:
                while line:
                    if line[0] not in self.stale:
                        return line
                    _strike(self.stale, line.popleft())
            del self._lines[-heapq.heappop(self._priorities)]

    def take(self, task: Task) -> deque[Task]:
        """Take any task out. Returns the first line, which may have become empty."""
        line = self.line()
        if line[0] is not task:
            self.discard(task)
            return self.line()
        line.popleft()
        self.count -= 1
        self.homes.pop(task, None)
        return line

    def discard(self, task: Task) -> None:
        self.homes.pop(task, None)
        self.count -= 1
        self.stale[task] = self.stale.get(task, 0) + 1
        if len(self.stale) > self.count + _STALE_ALLOWANCE:
            self.reorder()

    def reorder(self) -> None:
        tasks = self.tasks()
        self._lines, self._priorities, self.count, self.stale = {}, [], 0, {}
        for each in tasks:
            self.push(each)

    def tasks(self) -> list[Task]:
        stale, live = self.stale.copy(), []
        for task in (task for lines in self._lines.values() for line in lines for task in line):
            if task in stale:
                _strike(stale, task)
            else:
                live.append(task)
        return live


def _strike(stale: dict[Task, int], task: Task) -> None:
    if left := stale.pop(task) - 1:
        stale[task] = left
