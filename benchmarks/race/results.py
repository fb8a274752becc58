"""Raw samples, and their medians and ranges."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.race.rows import Row
from benchmarks.race.systems import System


@dataclass(frozen=True)
class Sample:
    row: str
    system: str
    variant: str
    run: int
    value: float | None
    error: str | None = None


@dataclass(frozen=True)
class Summary:
    variant: str
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Results:
    rows: Sequence[Row]
    systems: Sequence[System]
    samples: Sequence[Sample]

    def failed(self, row: Row, system: str) -> bool:
        return any(sample.value is None for sample in self._samples(row, system))

    def summary(self, row: Row, system: str, variant: str) -> Summary | None:
        """Return None if nothing was measured, or if any run failed."""
        values = [each.value for each in self._samples(row, system) if each.variant == variant]
        if not values or None in values:
            return None
        return Summary(variant, statistics.median(values), min(values), max(values))

    def worst(self, row: Row, system: str) -> Summary | None:
        """Return the variant with the worst median; None if nothing ran, or anything failed."""
        variants = dict.fromkeys(sample.variant for sample in self._samples(row, system))
        summaries = [self.summary(row, system, variant) for variant in variants]
        if not summaries or None in summaries:
            return None
        pick = min if row.higher_is_better else max
        return pick(summaries, key=lambda summary: summary.median)

    def _samples(self, row: Row, system: str) -> list[Sample]:
        return [each for each in self.samples if (each.row, each.system) == (row.name, system)]
