"""Invented results, for testing what is done with them."""

from benchmarks.race.results import Results, Sample
from benchmarks.race.rows import ROWS
from benchmarks.race.systems import SYSTEMS


def made_up(row: str, **runs_by_system: list[float | None]) -> Results:
    """Give every variant of each system the same runs; None is a failed run."""
    samples = [
        Sample(row, system, variant, run, value)
        for system, values in runs_by_system.items()
        for variant in SYSTEMS[system].variants
        for run, value in enumerate(values)
    ]
    return Results([ROWS[row]], [SYSTEMS[name] for name in runs_by_system], samples)


def with_variant(results: Results, variant: str, value: float | None) -> Results:
    """Replace the runs of one of Tidemill's variants with a single one."""
    kept = [s for s in results.samples if (s.system, s.variant) != ("tidemill", variant)]
    changed = Sample(results.rows[0].name, "tidemill", variant, 0, value)
    return Results(results.rows, results.systems, [*kept, changed])
