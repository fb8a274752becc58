"""Ray's remote functions, on a new local instance."""

import functools
from typing import Any

import ray

from benchmarks.race.systems.adapter import Adapter, Task


class RayAdapter(Adapter):
    def start(self, workers: int) -> None:
        ray.init(address="local", num_cpus=workers, include_dashboard=False)
        self.as_remote = functools.cache(ray.remote)

    def close(self) -> None:
        ray.shutdown()

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self.as_remote(task).remote(*arguments)

    def result(self, future: Any) -> Any:
        return ray.get(future)

    def gather(self, futures: list[Any]) -> list[Any]:
        return ray.get(futures)

    def upload(self, value: Any) -> Any:
        return ray.put(value)
