"""Which pools may start the tasks of each deadline, as its cluster last planned. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tidemill.model.resources import deadline_of
from tidemill.scheduler.durations import Kind
from tidemill.scheduler.entities import QUEUED, WAITING, Task, WorkerState
from tidemill.scheduler.stages import Stage

Quota = dict[str, int]  # How many more tasks each pool may start.


@dataclass(eq=False)
class Deadline:
    began: float
    ends: float
    # Stages that were planned together share one. None means anywhere; no entry, nowhere yet.
    quotas: dict[Stage, Quota | None] = field(default_factory=dict)
    loners: dict[Kind, None] = field(default_factory=dict)  # Recent kinds that had a single task.


class Deadlines:
    def __init__(self) -> None:
        self.of: dict[float, Deadline] = {}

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
