"""Which trials run, and in what order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.race.rows import Row
from benchmarks.race.systems import System


@dataclass(frozen=True)
class PlannedTrial:
    run: int
    system: str
    variant: str
    workload: str
    size: int
    rows: tuple[str, ...]


def plan_trials(rows: Sequence[Row], systems: Sequence[System], runs: int) -> list[PlannedTrial]:
    return [trial for run in range(runs) for trial in _plan_run(rows, systems, run)]


def _plan_run(rows: Sequence[Row], systems: Sequence[System], run: int) -> Iterator[PlannedTrial]:
    # Systems take turns within a row, starting with another one in each run, so that a slow
    # spell of the machine does not fall on one of them.
    first = run % len(systems)
    rows_by_work: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in rows:
        rows_by_work[row.workload, row.size].append(row)
    for (workload, size), sharing in rows_by_work.items():
        for system in [*systems[first:], *systems[:first]]:
            if names := tuple(row.name for row in sharing if system.name in row.systems):
                for variant in system.variants:
                    yield PlannedTrial(run, system.name, variant, workload, size, names)
