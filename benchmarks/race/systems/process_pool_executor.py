"""The standard library's ProcessPoolExecutor."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.race.systems.adapter import Adapter, Task


class ExecutorAdapter(Adapter):
    def start(self, workers: int) -> None:
        self.executor = ProcessPoolExecutor(workers)

    def close(self) -> None:
        self.executor.shutdown()

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self.executor.submit(task, *arguments)

    def map(self, task: Task, *columns: Sequence[Any]) -> list[Any]:
        return list(self.executor.map(task, *columns))
