"""Which pools may start the tasks of each deadline, and what became of them. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tidemill.model.resources import deadline_of
from tidemill.scheduler.core.entities import QUEUED, WAITING, Task, WorkerState
from tidemill.scheduler.core.stages import Stage

Quota = dict[str, int]  # How many more tasks each pool may start.
# Stages that were planned together share one. None means anywhere; no entry, nowhere yet.
Quotas = dict[Stage, Quota | None]


@dataclass(eq=False)
class Deadline:
    began: float
    ends: float
    quotas: Quotas = field(default_factory=dict)
    # Of its tasks, also those that a nearer deadline took over.
    ended: int = 0
    cancelled: int = 0
    last_was_cancelled: bool = False
    handed_over: int = 0  # Those that are unfinished under a nearer deadline.


class Deadlines:
    def __init__(self) -> None:
        self.of: dict[float, Deadline] = {}
        self.has_progressed = False  # The driver resets this.
        self._former: dict[Task, list[Deadline]] = {}  # Of unfinished tasks that were taken over.

    def forget(self, deadline: Deadline) -> None:
        del self.of[next(number for number, each in self.of.items() if each is deadline)]

    def overtaken(self, number: float, tasks: Iterable[Task]) -> list[Task]:
        """Which of these and their ancestors wait for a later deadline, parents first."""
        urgent, found, stack = self.of.get(number), dict[Task, None](), list(tasks)
        while urgent is not None and stack:
            task = stack.pop()
            if task.state in (WAITING, QUEUED) and task not in found:
                own = self.of.get(deadline_of(task.stage.needs))
                if own is not None and own.ends > urgent.ends:
                    found[task] = None
                    stack += task.dependencies
        return sorted(found, key=lambda task: task.stage.depth)

    def hand_over(self, task: Task) -> None:
        """Call before an overtaken task gets its nearer deadline."""
        own = self.of[deadline_of(task.stage.needs)]
        own.handed_over += 1
        self._former.setdefault(task, []).append(own)

    def count_out(self, task: Task, is_cancelled: bool) -> None:
        """Call before a task leaves its stage for good."""
        former = self._former.pop(task, [])
        for deadline in former:
            deadline.handed_over -= 1
        for each in filter(None, (*former, self.of.get(deadline_of(task.stage.needs)))):
            each.cancelled += is_cancelled
            each.ended += not is_cancelled
            each.last_was_cancelled = is_cancelled
            self.has_progressed = True

    def admit(self, worker: WorkerState, task: Task) -> bool:
        """Whether the task may start there now. If so, it is counted."""
        deadline = self.of.get(deadline_of(task.stage.needs))
        if deadline is None or worker.pool is None or task.options.constraint.workers:
            return True
        quota = deadline.quotas.get(task.stage, {})
        if quota is None:
            return True
        if quota.get(worker.pool, 0) <= 0:
            return False
        quota[worker.pool] -= 1
        return True
