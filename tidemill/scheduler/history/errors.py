"""Failed tasks, grouped by kind, exception and the line that raised it. No I/O and no clock."""

from typing import Any

from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import Task

_MOST_GROUPS = 100
_LONGEST_MESSAGE = 2000
_LONGEST_KEY = 300


class Errors:
    """Past the limit, the first half of the groups stays, since early errors cause later ones."""

    def __init__(self) -> None:
        self.groups: dict[tuple[str, str, str], dict[str, Any]] = {}
        self.failed = 0  # Tasks, also those that failed with an input.

    def add(self, task: Task, failure: Failure, dependents: int, now: float) -> None:
        self.failed += 1 + dependents
        was_raised = failure.error == "raised"
        name = failure.message[:200].partition(":")[0] if was_raised else failure.error
        place = failure.traceback[failure.traceback.rfind('File "') :].partition("\n")[0]
        group = self.groups.get((task.kind.name, name, place))
        if group is None:
            if len(self.groups) >= _MOST_GROUPS:
                later = list(self.groups)[_MOST_GROUPS // 2 :]
                del self.groups[min(later, key=lambda each: self.groups[each]["last"])]
            message = failure.message if was_raised else f"{name}: {failure.message}"
            group = self.groups[task.kind.name, name, place] = {
                "id": self.failed,
                "kind": task.kind.name,
                "key": str(task.key)[:_LONGEST_KEY],
                "worker": str(task.slot.worker.name) if task.slot else "",
                "message": message[:_LONGEST_MESSAGE],
                "traceback": failure.traceback,
                "first": now,
                "count": 0,
                "dependents": 0,
            }
        group["count"] += 1
        group["dependents"] += dependents
        group["last"] = now
