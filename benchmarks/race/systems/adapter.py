"""What a workload may ask of a system."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

Task = Callable[..., Any]


class Adapter(ABC):
    """A running system. The defaults suit one with futures and no bulk calls."""

    def __init__(self, workers: int, pure: bool) -> None:
        self.pure = pure
        self.start(workers)

    @abstractmethod
    def start(self, workers: int) -> None:
        """Start this many single-threaded worker processes."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def submit(self, task: Task, *arguments: Any) -> Any:
        """Return the system's own kind of future."""

    def result(self, future: Any) -> Any:
        return future.result()

    def gather(self, futures: list[Any]) -> list[Any]:
        return [self.result(future) for future in futures]

    def map(self, task: Task, *columns: Sequence[Any]) -> list[Any]:
        """Run one task for each row of arguments, and return the results in order."""
        return self.gather([self.submit(task, *row) for row in zip(*columns, strict=True)])

    def upload(self, value: Any) -> Any:
        """Return what the system's documentation says to pass in place of a large argument."""
        return value
