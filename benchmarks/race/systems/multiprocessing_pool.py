"""The standard library's multiprocessing.Pool."""

import multiprocessing
from collections.abc import Sequence
from typing import Any

from benchmarks.race.systems.adapter import Adapter, Task


class PoolAdapter(Adapter):
    def start(self, workers: int) -> None:
        self.pool = multiprocessing.Pool(workers)

    def close(self) -> None:
        self.pool.close()
        self.pool.join()

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self.pool.apply_async(task, arguments)

    def result(self, future: Any) -> Any:
        return future.get()

    def map(self, task: Task, *columns: Sequence[Any]) -> list[Any]:
        # Larger chunks would fuse many calls into one task.
        return self.pool.starmap(task, zip(*columns, strict=True), chunksize=1)
