"""Users' notes, as nested dicts. One under a task's key goes when that task does. No I/O."""

import copy
from collections.abc import Sequence
from typing import Any

from tidemill.model.keys import Key
from tidemill.scheduler.core.entities import FORGOTTEN, Task
from tidemill.scheduler.core.graph import TaskGraph


class Metadata:
    def __init__(self, graph: TaskGraph) -> None:
        self._graph = graph
        self._root: dict[Key, Any] = {}
        self._tasks: dict[Key, Task] = {}
        self._sweep_at = 0

    def set(self, path: Sequence[Key], tree: Any) -> None:
        self._follow_task(path[0])
        node = self._root
        for key in path[:-1]:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[path[-1]] = tree
        if len(self._tasks) > self._sweep_at:  # So that forgetting a task costs nothing.
            for key in list(self._tasks):
                self._follow_task(key)
            self._sweep_at = 2 * len(self._tasks)

    def clear(self) -> None:
        self._root.clear()
        self._tasks.clear()

    def get(self, path: Sequence[Key]) -> Any:
        """None if there is nothing."""
        for key in path[:1] or list(self._tasks):
            self._follow_task(key)
        node: Any = self._root
        for key in path:
            node = node.get(key) if isinstance(node, dict) else None
        return copy.deepcopy(node)

    def _follow_task(self, key: Key) -> None:
        if key in self._tasks and self._tasks[key].state is FORGOTTEN:
            del self._tasks[key]
            self._root.pop(key, None)
        if task := self._graph.tasks.get(key):
            self._tasks[key] = task
