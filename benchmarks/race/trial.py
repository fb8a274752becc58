"""One workload on one system, as the workload sees it."""

import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from benchmarks.race import tasks
from benchmarks.race.systems import WORKERS, System
from benchmarks.race.systems.adapter import Adapter
from benchmarks.race.variants import Variant

Readings = dict[str, float]
"""What a workload returns: a value for each row that it fills, by the row's name."""


class WrongResult(Exception):
    pass


def check(actual: object, expected: object) -> None:
    if actual != expected:
        raise WrongResult(f"Expected {expected!r:.200}, but got {actual!r:.200}.")


class Trial:
    def __init__(self, system: System, variant: Variant, size: int) -> None:
        self.size = size
        self.tasks = _define_tasks_in_main() if variant.defined_in_main else tasks
        self._system = system
        self._pure = variant.pure
        self._next_argument = 0

    def fresh_arguments(self, count: int) -> list[int]:
        """Return numbers that this trial has not used, so that no result can come from a cache."""
        first = self._next_argument
        self._next_argument += count
        return list(range(first, first + count))

    @contextmanager
    def start(self) -> Iterator[Adapter]:
        """Import and start the system."""
        adapter = pkgutil.resolve_name(self._system.adapter)(WORKERS, self._pure)
        yield adapter
        # Skipped after an error, when closing could hang and hide it; the launcher cleans up.
        adapter.close()


def _define_tasks_in_main() -> ModuleType:
    main = sys.modules["__main__"]
    exec(compile(Path(tasks.__file__).read_text(), tasks.__file__, "exec"), vars(main))
    return main
