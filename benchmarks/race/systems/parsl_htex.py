"""Parsl's HighThroughputExecutor, with one local block."""

import functools
from typing import Any

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider

from benchmarks.race.systems.adapter import Adapter, Task


class ParslAdapter(Adapter):
    def start(self, workers: int) -> None:
        executor = HighThroughputExecutor(
            address="127.0.0.1",
            max_workers_per_node=workers,
            provider=LocalProvider(init_blocks=1, min_blocks=1, max_blocks=1),
        )
        self.kernel = parsl.load(parsl.Config(executors=[executor], usage_tracking=0))
        self.as_app = functools.cache(parsl.python_app)

    def close(self) -> None:
        self.kernel.cleanup()

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self.as_app(task)(*arguments)
