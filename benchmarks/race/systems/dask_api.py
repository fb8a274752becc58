"""Tidemill and dask.distributed: the same calls, from a different import."""

import importlib
from collections.abc import Sequence
from typing import Any, ClassVar

from benchmarks.race.systems.adapter import Adapter, Task


class DaskApiAdapter(Adapter):
    module: ClassVar[str]

    def start(self, workers: int) -> None:
        api = importlib.import_module(self.module)
        self.cluster = api.LocalCluster(n_workers=workers, threads_per_worker=1)
        self.client = api.Client(self.cluster)

    def close(self) -> None:
        self.client.close()
        self.cluster.close()

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self.client.submit(task, *arguments, pure=self.pure)

    def gather(self, futures: list[Any]) -> list[Any]:
        return self.client.gather(futures)

    def map(self, task: Task, *columns: Sequence[Any]) -> list[Any]:
        return self.gather(self.client.map(task, *columns, pure=self.pure))

    def upload(self, value: Any) -> Any:
        return self.client.scatter(value, hash=self.pure)


class TidemillAdapter(DaskApiAdapter):
    module = "tidemill"


class DaskAdapter(DaskApiAdapter):
    module = "distributed"
